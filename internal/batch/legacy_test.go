package batch

import (
	"errors"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func sealMessage(entry []byte) []byte {
	be.PutUint32(entry[lengthAt:], uint32(len(entry)-prefixBytes))
	be.PutUint32(entry[messageCRCAt:], crc32.ChecksumIEEE(entry[magicAt:]))
	return entry
}

// encodeMessage uses another implementation than the one under test.
func encodeMessage(magic int8, codec Codec, r Record) []byte {
	if magic == 0 {
		return sealMessage((&kmsg.MessageV0{Offset: r.Offset, Attributes: int8(codec), Key: r.Key, Value: r.Value}).AppendTo(nil))
	}
	return sealMessage((&kmsg.MessageV1{Offset: r.Offset, Magic: 1, Attributes: int8(codec), Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}).AppendTo(nil))
}

func messageSet(magic int8, records []Record) (set []byte) {
	for _, r := range records {
		set = append(set, encodeMessage(magic, None, r)...)
	}
	return set
}

func wrapped(magic int8, codec Codec, records []Record) []byte {
	value, err := compress(nil, messageSet(magic, records), codec, defaultLevel)
	if err != nil {
		panic(err)
	}
	if at, ok := lz4HeaderChecksumAt(value); ok && magic == 0 {
		value[at] = byte(shortXXH32(value[:at]) >> 8) // as the clients of format 0 do
	}
	return encodeMessage(magic, codec, Record{Value: value})
}

func oldRules() *Rules {
	rules := lenient()
	rules.ProduceVersion = 2
	return rules
}

func TestAdmitConvertsMessageSets(t *testing.T) {
	for magic := range int8(2) {
		want := sample()
		for i := range want {
			if want[i].Headers = nil; magic == 0 {
				want[i].Timestamp = NoTimestamp
			}
		}
		for _, codec := range codecs[:4] {
			set := messageSet(magic, sample())
			if codec != None {
				set = wrapped(magic, codec, sample())
			}
			b, err := Admit(set, oldRules(), testNow)
			if err != nil || b.Codec() != codec {
				t.Fatalf("format %d in %v: %v", magic, codec, err)
			}
			checkRecords(t, b, want)
		}
	}
}

func TestAdmitRefusesBadMessageSets(t *testing.T) {
	flipped := messageSet(1, sample())
	flipped[len(flipped)-5] ^= 1
	nested, _ := compress(nil, wrapped(1, Gzip, sample()), Gzip, defaultLevel)
	for _, c := range []badBatch{
		{name: "bad CRC", data: flipped, want: kerr.CorruptMessage},
		{name: "mixed formats", data: slices.Concat(messageSet(0, sample()), messageSet(1, sample())), want: kerr.InvalidRecord},
		{name: "two wrappers", data: slices.Concat(wrapped(1, Gzip, sample()), wrapped(1, Gzip, sample())), want: kerr.InvalidRecord},
		{name: "empty wrapper", data: wrapped(1, Gzip, nil), want: kerr.InvalidRecord},
		{name: "nested", data: encodeMessage(1, Gzip, Record{Value: nested}), want: kerr.InvalidRecord},
		{name: "zstd", data: wrapped(1, Zstd, sample()), want: kerr.UnsupportedCompressionType},
	} {
		if _, err := Admit(c.data, oldRules(), testNow); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %s", c.name, err, c.want.Message)
		}
	}
}

func TestDownconvert(t *testing.T) {
	first, marker, last := mustBuild(Zstd, sample()), BuildMarker(Marker{}, testNow), mustBuild(None, sample()[:1])
	marker.Stamp(3, 0)
	last.Stamp(4, 0)
	want := append(sample()[1:], sample()[0])
	want[2].Offset = 4
	batches := slices.Concat(first, marker, last, last[:20])
	for magic := range int8(2) {
		if got, err := Downconvert(nil, batches, magic, 1); err != nil || !slices.Equal(got, messageSet(magic, want)) {
			t.Errorf("format %d: got %x, %v", magic, got, err)
		}
	}
	last[len(last)-3] ^= 1
	if _, err := Downconvert(nil, last, 1, 0); !errors.Is(err, kerr.CorruptMessage) {
		t.Errorf("damage got a fresh checksum: %v", err)
	}
	huge := mustBuild(Zstd, slices.Repeat([]Record{{Value: make([]byte, 100_000)}}, 100))
	if got, err := Downconvert(nil, huge, 1, 0); err != nil || len(got) < 1<<20 || len(got) > 2<<20 {
		t.Errorf("10 MB of records became %d bytes, %v", len(got), err)
	}
}
