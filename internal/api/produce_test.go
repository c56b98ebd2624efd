package api_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// start returns a cluster of one with the topic "t", and a connection to it.
func start(t *testing.T, topic rig.Topic, options ...klammtest.Option) (*klammtest.Cluster, *rig.Conn) {
	t.Helper()
	t.Parallel()
	cluster := klammtest.NewCluster(t, 1, options...)
	c := rig.Dial(t, cluster.Addr(1))
	topic.Name = "t"
	c.Create(topic)
	return cluster, c
}

func expectValues(t *testing.T, c *rig.Conn, want ...string) {
	t.Helper()
	answer := c.Fetch(rig.FetchRequest("t", 0))
	rig.ExpectCode(t, answer.ErrorCode, nil)
	if got := rig.Values(t, answer.RecordBatches); !slices.Equal(got, want) {
		t.Fatalf("the partition holds %q, want %q", got, want)
	}
}

func TestEveryCodecAndAcksRoundTripsKeysHeadersAndTimes(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	consumer := rig.NewClient(t, cluster.Addrs(), kgo.ConsumeTopics("t"))
	at := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for code, codec := range codecs {
		for _, acks := range []kgo.Acks{kgo.NoAck(), kgo.LeaderAck(), kgo.AllISRAcks()} {
			sent := &kgo.Record{
				Topic: "t", Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 100), Timestamp: at,
				Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "null"}},
			}
			producer := rig.NewClient(t, cluster.Addrs(), kgo.ProducerBatchCompression(codec), kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
			if err := producer.ProduceSync(rig.Context(t), sent).FirstErr(); err != nil {
				t.Fatal(err)
			}
			fetches := consumer.PollRecords(rig.Context(t), 1)
			if err := fetches.Err(); err != nil {
				t.Fatal(err)
			}
			got := fetches.Records()[0]
			if string(got.Key) != "key" || !bytes.Equal(got.Value, sent.Value) || !got.Timestamp.Equal(at) || int(got.Attrs.CompressionType()) != code ||
				len(got.Headers) != 2 || string(got.Headers[0].Value) != "1" || got.Headers[1].Value != nil {
				t.Fatalf("codec %d, %v: read %+v", code, acks, got)
			}
		}
	}
	if end := c.ListOffset("t", 0, -1).Offset; end != 15 {
		t.Errorf("the log ends at %d, want 15", end)
	}
}

func TestLogAppendTimeReplacesTheProducersTime(t *testing.T) {
	cluster, _ := start(t, rig.Topic{Config: map[string]string{"message.timestamp.type": "LogAppendTime"}})
	client, before := rig.NewClient(t, cluster.Addrs(), kgo.ConsumeTopics("t")), time.Now().Truncate(time.Millisecond)
	if err := client.ProduceSync(rig.Context(t), &kgo.Record{Topic: "t", Timestamp: time.UnixMilli(1000)}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	if got := client.PollFetches(rig.Context(t)).Records()[0]; got.Timestamp.Before(before) || got.Attrs.TimestampType() != 1 {
		t.Errorf("the record has the time %v of type %d", got.Timestamp, got.Attrs.TimestampType())
	}
}

func TestARetryIsStoredOnceAcrossRestartsToo(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	granted := rig.Ask[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{Version: 1, ProducerID: -1, ProducerEpoch: -1})
	if granted.ProducerID < 1<<32 {
		t.Fatalf("producer id %d has no high bits of this cluster", granted.ProducerID)
	}
	send := func(sequence int32, values ...string) kmsg.ProduceResponseTopicPartition {
		return rig.Dial(t, cluster.Addr(1)).Produce(rig.ProduceRequest("t", 0, -1, rig.Batch(batch.Producer{ID: granted.ProducerID, BaseSequence: sequence}, values...)))
	}
	send(0, "a", "b")
	send(2, "c")
	for _, stop := range []func(int){nil, cluster.Kill, cluster.Stop} {
		if stop != nil {
			stop(1)
			cluster.Start(1)
		}
		if first, second := send(0, "a", "b"), send(2, "c"); first.ErrorCode != 0 || first.BaseOffset != 0 || second.BaseOffset != 2 {
			t.Fatalf("the retries got %+v and %+v, want their first offsets", first, second)
		}
		rig.ExpectCode(t, send(4, "gap").ErrorCode, kerr.OutOfOrderSequenceNumber)
	}
	c = rig.Dial(t, cluster.Addr(1))
	expectValues(t, c, "a", "b", "c")
	if again := rig.Ask[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{Version: 1}); again.ProducerID == granted.ProducerID {
		t.Errorf("producer id %d was given out twice", again.ProducerID)
	}
}

func TestABadBatchGetsItsErrorAndStoresNothing(t *testing.T) {
	_, c := start(t, rig.Topic{Config: map[string]string{"max.message.bytes": "1000"}})
	good := func() []byte { return rig.Batch(batch.NoProducer, "value") }
	flipped := good()
	flipped[len(flipped)-2] ^= 1
	for name, bad := range map[string]struct {
		req  *kmsg.ProduceRequest
		want *kerr.Error
	}{
		"checksum":     {rig.ProduceRequest("t", 0, -1, flipped), kerr.CorruptMessage},
		"two batches":  {rig.ProduceRequest("t", 0, -1, append(good(), good()...)), kerr.InvalidRecord},
		"too large":    {rig.ProduceRequest("t", 0, -1, rig.Batch(batch.NoProducer, strings.Repeat("x", 1000))), kerr.MessageTooLarge},
		"acks":         {rig.ProduceRequest("t", 0, 2, good()), kerr.InvalidRequiredAcks},
		"no partition": {rig.ProduceRequest("t", 1, -1, good()), kerr.UnknownTopicOrPartition},
		"no topic":     {rig.ProduceRequest("u", 0, -1, good()), kerr.UnknownTopicOrPartition},
	} {
		if answer := c.Produce(bad.req); answer.ErrorCode != bad.want.Code || answer.BaseOffset != -1 {
			t.Errorf("%s: got %v at offset %d, want %v", name, kerr.ErrorForCode(answer.ErrorCode), answer.BaseOffset, bad.want)
		}
	}
	expectValues(t, c)
}

func TestAMalformedOrFailedUnansweredProduceClosesItsConnectionOnly(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	encode := func(req kmsg.Request) []byte { return new(kmsg.RequestFormatter).AppendRequest(nil, req, 1) }
	cut := encode(rig.ProduceRequest("t", 0, -1, rig.Batch(batch.NoProducer, "lost")))
	cut = cut[:len(cut)-10]
	binary.BigEndian.PutUint32(cut, uint32(len(cut)-4))
	for name, frame := range map[string][]byte{
		"cut short":       cut,
		"acks=0 refused":  encode(rig.ProduceRequest("u", 0, 0, rig.Batch(batch.NoProducer, "lost"))),
		"unknown version": encode(&kmsg.MetadataRequest{Version: 99}),
	} {
		socket, err := net.Dial("tcp", cluster.Addr(1))
		if err != nil {
			t.Fatal(err)
		}
		_ = socket.SetDeadline(time.Now().Add(rig.Patience))
		_, _ = socket.Write(frame)
		if reply, err := io.ReadAll(socket); len(reply) > 0 || err != nil {
			t.Errorf("%s: got %d bytes and %v, want the connection closed", name, len(reply), err)
		}
		socket.Close()
	}
	c.Write("t", 0, "kept")
	expectValues(t, c, "kept")
}

func TestSegmentsRollBySizeAndByAge(t *testing.T) {
	cluster, c := start(t, rig.Topic{Config: map[string]string{"segment.bytes": "1048576"}})
	c.Create(rig.Topic{Name: "aged", Config: map[string]string{"segment.ms": "1"}})
	for range 3 {
		c.Write("t", 0, strings.Repeat("x", 600_000))
	}
	if n := countSegments(t, cluster, "t-0"); n != 3 {
		t.Errorf("three batches of over half a segment lie in %d segments", n)
	}
	rig.Eventually(t, func() error {
		if c.Write("aged", 0, "x"); countSegments(t, cluster, "aged-0") < 2 {
			return io.ErrNoProgress
		}
		return nil
	})
}
