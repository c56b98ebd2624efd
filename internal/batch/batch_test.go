package batch

import (
	"bytes"
	"errors"
	"flag"
	"math"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// TestMain fixes the seed. To explore, run with -rapid.seed=0.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

const testNow = 1_700_000_000_000

var codecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

func lenient() *Rules {
	return &Rules{ProduceVersion: 12, MaxBytes: 1 << 20, BeforeMaxMs: math.MaxInt64, AfterMaxMs: math.MaxInt64}
}

func sample() []Record {
	return []Record{
		{Offset: 0, Timestamp: testNow, Key: []byte("k"), Value: bytes.Repeat([]byte("value "), 50)},
		{Offset: 1, Timestamp: testNow + 5, Value: []byte{}, Headers: []Header{{Key: "h", Value: []byte("v")}, {Key: ""}}},
		{Offset: 2, Timestamp: testNow - 5, Key: []byte{}},
	}
}

func mustBuild(codec Codec, records []Record) Batch {
	b, err := Build(nil, NoProducer, codec, records)
	if err != nil {
		panic(err)
	}
	return b
}

// withSection returns a sound batch of the sample's header and other content.
func withSection(codec Codec, section []byte) Batch {
	b := append(mustBuild(codec, sample())[:HeaderBytes], section...)
	b.seal()
	return b
}

func recordsOf(b Batch) (all []Record, err error) {
	err = b.Records(func(r *Record) error {
		copied := Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: slices.Clone(r.Key), Value: slices.Clone(r.Value)}
		for _, h := range r.Headers {
			copied.Headers = append(copied.Headers, Header{h.Key, slices.Clone(h.Value)})
		}
		all = append(all, copied)
		return nil
	})
	return all, err
}

func checkRecords(t interface{ Fatalf(string, ...any) }, b Batch, want []Record) {
	got, err := recordsOf(b)
	if err = errors.Join(err, b.CheckCRC()); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestRecordsSurviveEveryPairOfCodecs(t *testing.T) {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 0, 200), rapid.Just(bytes.Repeat([]byte("ab"), 40_000)))
	rapid.Check(t, func(t *rapid.T) {
		var records []Record
		for i := range rapid.Int64Range(1, 5).Draw(t, "count") {
			r := Record{Offset: i, Timestamp: rapid.Int64Range(-1, 2*testNow).Draw(t, "time"), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
			if rapid.Bool().Draw(t, "header") {
				r.Headers = []Header{{rapid.String().Draw(t, "name"), field.Draw(t, "headerValue")}}
			}
			records = append(records, r)
		}
		b := mustBuild(rapid.SampledFrom(codecs).Draw(t, "sent"), records)
		checkRecords(t, b, records)

		rules := lenient()
		rules.MaxBytes, rules.Recompress, rules.Codec = 2<<20, true, rapid.SampledFrom(codecs).Draw(t, "stored")
		rules.GzipLevel, rules.LZ4Level, rules.ZstdLevel = rapid.IntRange(-1, 9).Draw(t, "gzip"), rapid.IntRange(0, 17).Draw(t, "lz4"), rapid.IntRange(-2, 3).Draw(t, "zstd")
		stored, err := Admit(b, rules, testNow)
		if err != nil || stored.Codec() != rules.Codec {
			t.Fatalf("admit: %v", err)
		}
		checkRecords(t, stored, records)
	})
}

func TestAnotherImplementationReadsABuiltBatch(t *testing.T) {
	b, err := Build([]byte("before"), Producer{ID: 9, Epoch: 2, BaseSequence: math.MaxInt32, Transactional: true}, None, sample())
	if err != nil {
		t.Fatal(err)
	}
	b.Stamp(40, 3)
	var got kmsg.RecordBatch
	if err := got.ReadFrom(b); err != nil {
		t.Fatal(err)
	}
	want := kmsg.RecordBatch{
		FirstOffset: 40, Length: int32(len(b) - 12), PartitionLeaderEpoch: 3, Magic: 2, CRC: int32(b.CRC()), Attributes: 0x10,
		LastOffsetDelta: 2, FirstTimestamp: testNow, MaxTimestamp: testNow + 5, ProducerID: 9, ProducerEpoch: 2,
		FirstSequence: math.MaxInt32, NumRecords: 3, Records: b[HeaderBytes:],
	}
	var first kmsg.Record
	if err := first.ReadFrom(got.Records); err != nil || !reflect.DeepEqual(got, want) || !bytes.Equal(first.Value, sample()[0].Value) {
		t.Fatalf("got %+v and %+v, %v; want %+v", got, first, err, want)
	}
	if b.LastOffset() != 42 || b.LastSequence() != 1 {
		t.Fatalf("last offset %d and sequence %d, want 42 and 1", b.LastOffset(), b.LastSequence())
	}
}

func TestNextTellsACutOffBatchFromABadOne(t *testing.T) {
	b := mustBuild(None, sample())
	for size := range len(b) {
		if _, _, err := Next(b[:size]); !errors.Is(err, ErrPartial) {
			t.Fatalf("%d bytes: %v", size, err)
		}
	}
	if first, rest, err := Next(append(slices.Clone(b), 1, 2)); err != nil || !bytes.Equal(first, b) || len(rest) != 2 {
		t.Fatalf("left %d bytes, %v", len(rest), err)
	}
	if _, _, err := Next(make([]byte, 100)); err == nil || errors.Is(err, ErrPartial) {
		t.Fatalf("zeros: %v", err)
	}
}

func TestMarkers(t *testing.T) {
	for kind, commit := range []bool{false, true} {
		want := Marker{ProducerID: 7, ProducerEpoch: 3, CoordinatorEpoch: 258, Commit: commit}
		b := BuildMarker(want, testNow)
		if got, ok := b.Marker(); !ok || got != want || !b.IsTransactional() {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		checkRecords(t, b, []Record{{Timestamp: testNow, Key: []byte{0, 0, 0, byte(kind)}, Value: []byte{0, 0, 0, 0, 1, 2}}})
	}
	if _, ok := mustBuild(None, sample()).Marker(); ok {
		t.Fatal("a data batch has a marker")
	}
}
