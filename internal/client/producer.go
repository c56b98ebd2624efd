package client

import (
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
)

// DefaultMaxRequestBytes is the default of max.request.size.
const DefaultMaxRequestBytes = 1 << 20

// BatchLimit returns the nearest size that franz-go takes as the limit of a batch.
func BatchLimit(sizeBytes int32) int32 { return min(max(sizeBytes, 512), 1<<29) }

const serialization = "org.apache.kafka.common.serialization."

// serializers are those that leave text as it is.
var serializers = map[string]bool{serialization + "ByteArraySerializer": true, serialization + "StringSerializer": true}

func readProducer(r *Reader) []kgo.Opt {
	Class(r, "key.serializer", serializers, true)
	Class(r, "value.serializer", serializers, true)
	if r.Bool("transaction.two.phase.commit.enable", false) {
		r.Failf("transaction.two.phase.commit.enable", "two-phase commit is not supported")
	}
	timeout := max(r.Millis("delivery.timeout.ms", r.Millis("max.block.ms", 30*time.Second)), time.Second)
	options := []kgo.Opt{
		kgo.RecordPartitioner(readPartitioner(r)),
		kgo.ProducerBatchCompression(readCodec(r)),
		kgo.ProducerLinger(min(r.Millis("linger.ms", 5*time.Millisecond), time.Minute)),
		kgo.ProducerBatchMaxBytes(BatchLimit(r.Int("max.request.size", DefaultMaxRequestBytes))),
		kgo.MaxBufferedBytes(int(r.Int("buffer.memory", 32<<20))),
		kgo.MaxBufferedRecords(1 << 15), // more only give the garbage collector more to mark
		kgo.RecordDeliveryTimeout(timeout),
		kgo.ProduceRequestTimeout(max(r.Millis("request.timeout.ms", 30*time.Second), 100*time.Millisecond)),
		kgo.AllowAutoTopicCreation(),
	}
	if r.Has("retries") {
		options = append(options, kgo.RecordRetries(int(r.Int("retries", 0))))
	}
	if rack, aware := r.String("client.rack", ""), r.Bool("partitioner.rack.aware", false); aware {
		options = append(options, kgo.Rack(rack), kgo.RackAwarePartitioning())
	}
	if id, timeout := r.String("transactional.id", ""), r.Millis("transaction.timeout.ms", time.Minute); id != "" {
		options = append(options, kgo.TransactionalID(id), kgo.TransactionTimeout(timeout))
	} else {
		options = append(options, kgo.AllowIdempotentProduceCancellation()) // or a lost broker would be waited for without end
	}
	return append(options, readAcks(r)...)
}

func readAcks(r *Reader) []kgo.Opt {
	acks := map[string]kgo.Acks{
		"all": kgo.AllISRAcks(), "-1": kgo.AllISRAcks(), "1": kgo.LeaderAck(), "0": kgo.NoAck(),
	}[r.Choice("acks", "all", "-1", "1", "0")]
	switch idempotent := r.Bool("enable.idempotence", acks == kgo.AllISRAcks()); {
	case !idempotent:
		inFlight := r.Int("max.in.flight.requests.per.connection", 1) // more could reorder records on a retry
		return []kgo.Opt{kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(int(inFlight))}
	case acks != kgo.AllISRAcks():
		r.Failf("enable.idempotence", "needs acks=all")
	}
	return nil
}

func readCodec(r *Reader) kgo.CompressionCodec {
	name := r.Choice("compression.type", "none", "gzip", "snappy", "lz4", "zstd")
	codec := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[name]
	for _, leveled := range []string{"gzip", "lz4", "zstd"} {
		if key := "compression." + leveled + ".level"; r.Has(key) && leveled == name && r.String(key, "") != "-1" {
			codec = codec.WithLevel(libraryLevel(name, int(r.Int(key, 0))))
		}
	}
	return codec
}

// libraryLevel turns a codec's own level into the number that its Go library has for it.
func libraryLevel(codec string, level int) int {
	switch codec {
	case "lz4":
		return int(lz4.Level1) << (min(max(level, 1), 9) - 1)
	case "zstd":
		return int(zstd.EncoderLevelFromZstd(level))
	}
	return level
}

func readPartitioner(r *Reader) kgo.Partitioner {
	const producer = "org.apache.kafka.clients.producer."
	runBytes := int(r.Int("batch.size", 16<<10))
	standard := spreading{runBytes: runBytes, ignoreKeys: r.Bool("partitioner.ignore.keys", false)}
	return Class(r, "partitioner.class", map[string]kgo.Partitioner{
		producer + "internals.DefaultPartitioner": spreading{runBytes: runBytes},
		producer + "UniformStickyPartitioner":     spreading{runBytes: runBytes, ignoreKeys: true},
		producer + "RoundRobinPartitioner":        kgo.RoundRobinPartitioner(),
	}, kgo.Partitioner(standard))
}
