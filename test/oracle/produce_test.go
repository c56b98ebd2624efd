package oracle

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

var codecs = []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd}

// startOffsetGiven is for the refusals to which Kafka adds no log start offset.
func startOffsetGiven(version int16) rule {
	return differs("refusal-start-offset", `LogStartOffset=0$`).when(version >= 5)
}

func TestProduce(t *testing.T) {
	single.eachVersion(t, kmsg.Produce, func(s *side, version int16) {
		a := s.create(rig.Topic{Name: "a", Partitions: 2, Config: keepForever})
		for _, codec := range codecs {
			s.check(fmt.Sprint("codec ", codec), a.produce(0, encode(batch.NoProducer, codec,
				batch.Record{Timestamp: epoch + 5, Key: []byte("k"), Headers: []batch.Header{{Key: "h", Value: []byte("v")}, {Key: "null"}}},
				batch.Record{Timestamp: epoch, Key: []byte{}, Value: []byte{}})),
				startOffsetGiven(version).when(codec == batch.Zstd && version < 7))
		}
		for _, acks := range []int16{1, 2, -2} {
			s.check(fmt.Sprint("acks ", acks), with(a.produce(0, plain("x")), func(r *kmsg.ProduceRequest) { r.Acks = acks }))
		}
		s.check("unknown topic", missing.produce(0, plain("x")))
		s.check("unknown partition", a.produce(2, plain("x")))
		s.check("negative partition", a.produce(-1, plain("x")))
		s.check("invalid name", topic{name: "a b"}.produce(0, plain("x")))
		s.check("no topics", &kmsg.ProduceRequest{Acks: 1})
		s.check("good and bad together", with(a.produce(1, plain("x")), func(r *kmsg.ProduceRequest) {
			r.Topics[0].Partitions = append(r.Topics[0].Partitions, a.produce(7, plain("x")).Topics[0].Partitions...)
			r.Topics = append(r.Topics, missing.produce(0, plain("x")).Topics...)
		}))
		s.check("stored", a.fetch(0, 0))
	})
}

func TestProduceBadBatches(t *testing.T) {
	single.eachVersion(t, kmsg.Produce, func(s *side, version int16) {
		a := s.create(rig.Topic{Name: "a", Config: map[string]string{"retention.ms": "-1", "max.message.bytes": "1000"}})
		try := func(label string, batches []byte, rules ...rule) { s.check(label, a.produce(0, batches), rules...) }
		edit := func(label string, edit func(*kmsg.RecordBatch), rules ...rule) {
			try(label, edited(plain("x", "y"), edit), rules...)
		}
		good, early := plain("x"), startOffsetGiven(version)
		undecodable := differs("named-errors", `ErrorCode=INVALID_RECORD`)
		try("empty", []byte{}, early)
		try("cut in the length", good[:10], early)
		try("cut in the header", good[:30], early)
		try("cut in the records", good[:len(good)-1], early)
		try("two batches", slices.Concat(good, good), early)
		try("wrong checksum", append(slices.Clone(good[:len(good)-1]), 1), early)
		try("too large", plain(strings.Repeat("x", 1000)), early)
		try("old format", messageV1("x"), early)
		edit("unknown format", func(b *kmsg.RecordBatch) { b.Magic = 3 }, early)
		edit("base offset", func(b *kmsg.RecordBatch) { b.FirstOffset = 5 })
		edit("no records", func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil })
		edit("count too high", func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 })
		edit("count too low", func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 })
		edit("last offset too high", func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 })
		edit("malformed record", func(b *kmsg.RecordBatch) { b.Records[0] = 100 })
		edit("control batch", func(b *kmsg.RecordBatch) { b.Attributes |= 0x20 })
		edit("unknown codec", func(b *kmsg.RecordBatch) { b.Attributes |= 7 }, undecodable, early.when(version < 7))
		edit("producer without a sequence", func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch = 1, 0 })
		for _, codec := range codecs[1:] {
			tooNew := codec == batch.Zstd && version < 7
			edit(fmt.Sprint("not of codec ", codec), func(b *kmsg.RecordBatch) { b.Attributes |= int16(codec) },
				undecodable.when(!tooNew), early.when(tooNew))
		}
		s.check("nothing is stored", a.listOffsets(0, -1))
	})
}

func messageV1(value string) []byte {
	out := (&kmsg.MessageV1{Magic: 1, Timestamp: epoch, Value: []byte(value)}).AppendTo(nil)
	binary.BigEndian.PutUint32(out[8:], uint32(len(out)-12))
	binary.BigEndian.PutUint32(out[12:], crc32.ChecksumIEEE(out[16:]))
	return out
}

func TestProduceOddBatches(t *testing.T) {
	single.compare(t, func(s *side) {
		try := func(label string, batches []byte, rules ...rule) {
			a := s.create(rig.Topic{Name: strings.ReplaceAll(label, " ", "-"), Config: keepForever})
			s.check(label, a.produce(0, batches))
			s.check(label+", stored", a.fetch(0), rules...)
		}
		edit := func(label string, edit func(*kmsg.RecordBatch), rules ...rule) {
			try(label, edited(plain("x", "y"), edit), rules...)
		}
		edit("leader epoch", func(b *kmsg.RecordBatch) { b.PartitionLeaderEpoch = 9 })
		edit("no largest timestamp", func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 })
		edit("largest timestamp too high", func(b *kmsg.RecordBatch) { b.MaxTimestamp += 100 })
		edit("log append time", func(b *kmsg.RecordBatch) { b.Attributes |= 0x08 })
		edit("wrong offset deltas", func(b *kmsg.RecordBatch) { b.Records[3] = 10 }, differs("offset-deltas", `Records\[0\].Offset=0`))
		try("no timestamp", encode(batch.NoProducer, batch.None, batch.Record{Timestamp: -1}))
		try("trailing bytes", append(plain("x"), 1, 2, 3))

		bounded := s.create(rig.Topic{Name: "bounded"})
		if !s.isKafka() {
			const bound = "max.batch.expanded.bytes"
			s.ask(alterIncrementally(ofBroker, "", setting(bound, "1048576")))
			defer s.ask(alterIncrementally(ofBroker, "", configOp{Name: bound, Op: kmsg.IncrementalAlterConfigOpDelete}))
		}
		s.check("past the bound once expanded", bounded.produce(0, encode(batch.NoProducer, batch.Zstd, batch.Record{Value: make([]byte, 2<<20)})),
			differs("expansion-bound", `ErrorCode=MESSAGE_TOO_LARGE|BaseOffset=-1`))
	})
}

func TestProduceUnderTopicSettings(t *testing.T) {
	single.eachVersion(t, kmsg.Produce, func(s *side, version int16) {
		try := func(name string, config map[string]string, batches ...[]byte) {
			config["retention.ms"] = "-1"
			a := s.create(rig.Topic{Name: name, Config: config})
			for i, b := range batches {
				s.check(fmt.Sprint(name, " ", i), a.produce(0, b))
			}
			s.check(name+", stored", a.fetch(0))
		}
		at := func(offset time.Duration) []byte {
			now := time.Now()
			return encode(batch.NoProducer, batch.None, batch.Record{Timestamp: now.UnixMilli()}, batch.Record{Timestamp: now.Add(offset).UnixMilli()})
		}
		keyed := batch.Record{Timestamp: epoch, Key: []byte("k")}
		gzipped := encode(batch.NoProducer, batch.Gzip, records("x", "y")...)
		try("compacted", map[string]string{"cleanup.policy": "compact"},
			encode(batch.NoProducer, batch.None, keyed, batch.Record{}, batch.Record{}), gzipped, encode(batch.NoProducer, batch.None, keyed))
		try("append-time", map[string]string{"message.timestamp.type": "LogAppendTime"}, plain("x", "y"), gzipped)
		try("bounded-time", map[string]string{"message.timestamp.before.max.ms": "600000"}, at(-time.Hour), at(2*time.Hour), at(time.Minute))
		try("recompressed", map[string]string{"compression.type": "lz4"}, plain("x"), gzipped)
		try("uncompressed", map[string]string{"compression.type": "uncompressed"}, gzipped)
		small := s.create(rig.Topic{Name: "small", Config: map[string]string{"segment.bytes": "1048576", "max.message.bytes": "2000000"}})
		s.check("larger than a segment", small.produce(0, plain(strings.Repeat("x", 1<<20))), startOffsetGiven(version))
		try("minimum-above-factor", map[string]string{"min.insync.replicas": "2"}, plain("x"))
	})
}

func TestProduceToAnInternalTopic(t *testing.T) {
	single.eachVersion(t, kmsg.Produce, func(s *side, _ int16) {
		s.check("offsets", s.offsetsTopic().produce(0, plain("x")))
	})
}

func (s *side) newProducer() batch.Producer {
	req := kmsg.NewPtrInitProducerIDRequest()
	s.await(req, `^ErrorCode=NONE`)
	return batch.Producer{ID: s.ask(req).(*kmsg.InitProducerIDResponse).ProducerID}
}

func TestIdempotentProduce(t *testing.T) {
	single.eachVersion(t, kmsg.Produce, func(s *side, _ int16) {
		a, producer := s.create(rig.Topic{Name: "a", Partitions: 2, Config: keepForever}), s.newProducer()
		send := func(label string, partition int32, producerEpoch int16, sequence int32, rules ...rule) {
			producer.Epoch, producer.BaseSequence = producerEpoch, sequence
			s.check(label, a.produce(partition, encode(producer, batch.None, records("x", "y")...)), rules...)
		}
		for i := range int32(7) {
			send("in order", 0, 0, 2*i)
		}
		send("the last again", 0, 0, 12)
		send("the fifth last again", 0, 0, 4)
		send("the sixth last again", 0, 0, 2)
		send("overlapping", 0, 0, 13)
		send("after a gap", 0, 0, 15)
		send("a new epoch that does not start at 0", 0, 1, 14)
		send("a new epoch", 0, 1, 0)
		send("the old epoch", 0, 0, 14)
		producer = s.newProducer()
		send("an unknown producer, about to wrap", 0, 0, math.MaxInt32-1)
		send("wrapped", 0, 0, 0)
		s.check("stored", a.fetch(0))
		send("not at 0 on a partition never written", 1, 0, 5, differs("first-sequence", `ErrorCode=OUT_OF_ORDER_SEQUENCE_NUMBER|BaseOffset=-1`))
	})
}

func TestInitProducerID(t *testing.T) {
	single.eachVersion(t, kmsg.InitProducerID, func(s *side, _ int16) {
		known := s.newProducer().ID
		s.check("new", kmsg.NewPtrInitProducerIDRequest())
		s.check("another", kmsg.NewPtrInitProducerIDRequest())
		s.check("with an id and an epoch", &kmsg.InitProducerIDRequest{ProducerID: known})
		s.check("with an id alone", &kmsg.InitProducerIDRequest{ProducerID: known, ProducerEpoch: -1})
		s.check("with an epoch alone", &kmsg.InitProducerIDRequest{ProducerID: -1})
		s.check("an empty transactional id", &kmsg.InitProducerIDRequest{TransactionalID: new(""), ProducerID: -1, ProducerEpoch: -1})
	})
}

func TestMaxDecompressedMessageBytes(t *testing.T) {
	single.compare(t, func(s *side) {
		a := s.create(rig.Topic{Name: "a", Config: map[string]string{"retention.ms": "-1", "max.decompressed.message.bytes": "1000"}})
		for _, codec := range []batch.Codec{batch.None, batch.Gzip} {
			for size := 992; size <= 994; size++ {
				s.check(fmt.Sprint(codec, " ", size), a.produce(0, encode(batch.NoProducer, codec, records("a", strings.Repeat("x", size))...)))
			}
		}
	})
}
