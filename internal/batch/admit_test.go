package batch

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kerr"
)

// edited returns the sample with a change and a checksum that fits it.
func edited(codec Codec, change func(Batch)) Batch {
	b := mustBuild(codec, sample())
	change(b)
	b.seal()
	return b
}

func set32(at int, value int32) func(Batch) {
	return func(b Batch) { be.PutUint32(b[at:], uint32(value)) }
}

func setCount(count int32) func(Batch) {
	return func(b Batch) { set32(countAt, count)(b); set32(lastOffsetDeltaAt, count-1)(b) }
}

func setFlag(flag byte) func(Batch) { return func(b Batch) { b[attributesAt+1] |= flag } }

// asS2 returns a batch whose long run makes the encoder use S2's code for a repeated copy.
func asS2() Batch {
	records := sample()
	records[0].Value = bytes.Repeat([]byte("abcdefgh"), 500)
	return withSection(Snappy, s2.Encode(nil, mustBuild(None, records)[HeaderBytes:])) //nolint:staticcheck // S2 is what must be refused
}

type badBatch struct {
	name  string
	data  []byte
	rules func(*Rules)
	want  *kerr.Error
}

func badBatches() []badBatch {
	good := mustBuild(None, sample())
	flipped := slices.Clone(good)
	flipped[len(good)-1] ^= 1
	tiny := slices.Clone(good[:40])
	set32(lengthAt, 28)(tiny)
	all := []badBatch{
		{"no bytes", nil, nil, kerr.InvalidRecord},
		{"cut off", good[:len(good)-1], nil, kerr.InvalidRecord},
		{"two batches", slices.Concat(good, good), nil, kerr.InvalidRecord},
		{"zeros", make([]byte, 100), nil, kerr.CorruptMessage},
		{"shorter than a header", tiny, nil, kerr.CorruptMessage},
		{"format 3", edited(None, func(b Batch) { b[magicAt] = 3 }), nil, kerr.CorruptMessage},
		{"format 1 in a new version", messageSet(1, sample()), nil, kerr.InvalidRecord},
		{"bad CRC", flipped, nil, kerr.CorruptMessage},
		{"too large", good, func(r *Rules) { r.MaxBytes = len(good) - 1 }, kerr.MessageTooLarge},
		{"too large and a bad CRC", flipped, func(r *Rules) { r.MaxBytes = 100 }, kerr.MessageTooLarge},
		{"too large once recompressed", mustBuild(Zstd, sample()), func(r *Rules) { r.MaxBytes, r.Recompress = 200, true }, kerr.MessageTooLarge},
		{"base offset", edited(None, func(b Batch) { b.Stamp(5, 0) }), nil, kerr.InvalidRecord},
		{"no records", edited(None, setCount(0)), nil, kerr.InvalidRecord},
		{"count against last offset", edited(None, set32(lastOffsetDeltaAt, 3)), nil, kerr.InvalidRecord},
		{"control", BuildMarker(Marker{}, testNow), nil, kerr.InvalidRecord},
		{"producer without sequence", edited(None, set32(producerIDAt, 0)), nil, kerr.InvalidRecord},
		{"transaction without producer", edited(None, setFlag(transactionalFlag)), nil, kerr.InvalidRecord},
		{"zstd in version 6", mustBuild(Zstd, sample()), func(r *Rules) { r.ProduceVersion = 6 }, kerr.UnsupportedCompressionType},
		{"unknown codec", edited(None, setFlag(5)), nil, kerr.InvalidRecord},
		{"S2 passed off as snappy", asS2(), nil, kerr.InvalidRecord},
		{"lz4 of dependent blocks", edited(LZ4, func(b Batch) {
			b[HeaderBytes+lz4FlagsAt] &^= lz4IndependentBlocks
			copy(b[HeaderBytes:], mendLZ4Header(b[HeaderBytes:]))
		}), nil, kerr.InvalidRecord},
		{"claims the log's time", edited(None, setFlag(logAppendTimeFlag)), func(r *Rules) { r.LogAppendTime = true }, kerr.InvalidTimestamp},
	}
	for _, codec := range codecs {
		b, in := mustBuild(codec, sample()), " in "+codec.String()
		all = append(all,
			badBatch{"count too high" + in, edited(codec, setCount(4)), nil, kerr.InvalidRecord},
			badBatch{"count too low" + in, edited(codec, setCount(2)), nil, kerr.InvalidRecord},
			badBatch{"garbage" + in, withSection(codec, []byte("\x0anot records at all")), nil, kerr.InvalidRecord},
			badBatch{"content cut off" + in, withSection(codec, b[HeaderBytes:len(b)-2]), nil, kerr.InvalidRecord},
			badBatch{"null key" + in, b, func(r *Rules) { r.RequireKeys = true }, kerr.InvalidRecord},
			badBatch{"too old" + in, b, func(r *Rules) { r.BeforeMaxMs = 4 }, kerr.InvalidTimestamp},
			badBatch{"too new" + in, b, func(r *Rules) { r.AfterMaxMs = 4 }, kerr.InvalidTimestamp},
		)
	}
	return all
}

func TestAdmitRefusesBadBatches(t *testing.T) {
	for _, c := range badBatches() {
		rules, before := lenient(), slices.Clone(c.data)
		if c.rules != nil {
			c.rules(rules)
		}
		if _, err := Admit(c.data, rules, testNow); !errors.Is(err, c.want) || !bytes.Equal(c.data, before) {
			t.Errorf("%s: got %v, want %s and no change", c.name, err, c.want.Message)
		}
	}
}

func TestAdmitNamesEachBadRecord(t *testing.T) {
	rules := lenient()
	rules.RequireKeys, rules.BeforeMaxMs, rules.AfterMaxMs = true, 4, 5
	_, err := Admit(mustBuild(Gzip, sample()), rules, testNow)
	found, ok := errors.AsType[*RecordErrors](err)
	if !ok || !errors.Is(err, kerr.InvalidTimestamp) || len(found.Records) != 2 || found.Records[0].Index != 1 || found.Records[1].Index != 2 {
		t.Fatalf("got %v: %+v", err, found)
	}
	_, err = Admit(mustBuild(Zstd, make([]Record, 5*maxRecordErrors)), rules, testNow)
	if found, ok = errors.AsType[*RecordErrors](err); !ok || len(found.Records) != maxRecordErrors {
		t.Fatalf("the list is not bounded: %v", err)
	}
}

func TestAdmitBoundsExpansion(t *testing.T) {
	records := []Record{{Value: make([]byte, tiers[1].mostBytes)}} // with its header, a little more than that
	exact := int64(len(mustBuild(None, records)) - HeaderBytes)
	for _, codec := range codecs[1:] {
		b, rules := mustBuild(codec, records), lenient()
		for _, limit := range []int64{1000, exact - 1, exact, 1000} {
			rules.MaxExpandedBytes = limit
			if _, err := Admit(b, rules, testNow); (limit == exact) != (err == nil) || err != nil && !errors.Is(err, kerr.MessageTooLarge) {
				t.Errorf("%v of %d bytes under a limit of %d: %v", codec, exact, limit, err)
			}
		}
	}
}

func TestAdmitMends(t *testing.T) {
	plain := mustBuild(None, sample())
	for name, b := range map[string]Batch{
		"largest timestamp": edited(Zstd, set32(maxTimestampAt, -1)),
		"offset delta":      edited(None, func(b Batch) { b[HeaderBytes+4] = 14 }),
		"raw snappy":        withSection(Snappy, snappy.Encode(nil, plain[HeaderBytes:])),
		"cut-off second":    slices.Concat(plain, plain[:30]),
	} {
		stored, err := Admit(b, lenient(), testNow)
		if err != nil || stored.MaxTimestamp() != testNow+5 || stored.Size() != len(stored) {
			t.Fatalf("%s: %v", name, err)
		}
		checkRecords(t, stored, sample())
	}
}

func TestAdmitStampsLogAppendTimeInPlace(t *testing.T) {
	b, rules, want := mustBuild(LZ4, sample()), lenient(), sample()
	rules.LogAppendTime, rules.BeforeMaxMs = true, 0
	stored, err := Admit(b, rules, testNow+99)
	if err != nil || &stored[0] != &b[0] {
		t.Fatalf("the batch was copied, or refused: %v", err)
	}
	for i := range want {
		want[i].Timestamp = testNow + 99
	}
	checkRecords(t, stored, want)
}

// FuzzAdmit mends the checksum, so that the fuzzer gets past it.
func FuzzAdmit(f *testing.F) {
	for _, c := range badBatches() {
		f.Add(c.data, uint8(12))
	}
	for _, codec := range codecs[1:4] {
		f.Add(wrapped(0, codec, sample()), uint8(0))
		f.Add(wrapped(1, codec, sample()), uint8(2))
	}
	f.Fuzz(func(t *testing.T, data []byte, version uint8) {
		data = slices.Clone(data)
		if b, _, err := Next(data); err == nil {
			b.seal()
			b.Marker()
		} else if entry, _, _ := cutEntry(data); entry != nil {
			sealMessage(entry)
		}
		rules := lenient()
		rules.ProduceVersion, rules.MaxExpandedBytes = int16(version), 1<<20
		stored, err := Admit(data, rules, testNow)
		if err != nil {
			if _, coded := errors.AsType[*kerr.Error](err); !coded {
				t.Fatalf("no error code: %v", err)
			}
			return
		}
		records, err := recordsOf(stored)
		if err = errors.Join(err, stored.CheckCRC()); err != nil || len(records) != int(stored.LastOffset())+1 {
			t.Fatalf("admitted %d records up to offset %d: %v", len(records), stored.LastOffset(), err)
		}
		for i, r := range records {
			if r.Offset != int64(i) || r.Timestamp > stored.MaxTimestamp() {
				t.Fatalf("record %d is %+v", i, r)
			}
		}
		if _, err := Downconvert(nil, stored, 1, 0); err != nil {
			t.Fatal(err)
		}
	})
}

// FuzzStored gives the readers of a log any batch, as a follower or a mirror may have stored it unseen.
func FuzzStored(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(mustBuild(codec, sample())))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b, _, err := Next(slices.Clone(data))
		if err != nil {
			return
		}
		b.seal()
		_, _ = Downconvert(nil, b, 0, 0)
		records, err := recordsOf(b)
		if err != nil || len(records) == 0 {
			return
		}
		thin, err := b.Thin(nil, slices.Repeat([]bool{true}, len(records)), NoHorizon)
		if err != nil {
			t.Fatal(err)
		}
		checkRecords(t, thin, records)
	})
}
