package batch

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Rules are what a topic and a request demand of a batch.
type Rules struct {
	ProduceVersion int16
	// MaxBytes bounds the batch, both as it was sent and as it is stored.
	MaxBytes int
	// MaxExpandedBytes bounds its records without their compression. Zero means 64 MiB.
	MaxExpandedBytes int64
	// MaxExpandedRecordBytes bounds each record of a compressed batch. Zero means no bound.
	MaxExpandedRecordBytes int
	RequireKeys            bool
	LogAppendTime          bool
	// BeforeMaxMs and AfterMaxMs are how far from now a timestamp may be, unless LogAppendTime is set.
	BeforeMaxMs, AfterMaxMs int64
	// Recompress stores every batch in Codec. A level of zero is the codec's default.
	Recompress                     bool
	Codec                          Codec
	GzipLevel, LZ4Level, ZstdLevel int
}

const defaultMaxExpandedBytes = 64 << 20

// The first versions of Produce that demand format 2, and that allow zstd.
const (
	produceFormat2 = 3
	produceZstd    = 7
)

// Admit checks one partition's bytes of a Produce and returns the batch to store: the same memory, mended
// in place, or new memory if the records had to be encoded again. Versions 0 to 2 may carry a message set
// of format 0 or 1, which becomes one batch. Faults of single records are returned as *RecordErrors.
//
// The checks run in Kafka's order, since a batch with two faults must get the same error from both.
func Admit(records []byte, rules *Rules, nowMs int64) (Batch, error) {
	first, rest, err := cutEntry(records)
	switch {
	case err != nil:
		return nil, err
	case first == nil:
		return nil, invalid("the partition's data holds no whole record batch")
	case first[magicAt] != magicV2 && rules.ProduceVersion < produceFormat2:
		return admitMessageSet(records, rules, nowMs)
	case first[magicAt] != magicV2:
		return nil, invalid("Produce version %d takes record batches of format 2, not %d", rules.ProduceVersion, first[magicAt])
	}
	b := Batch(first)
	if err := rules.checkEnvelope(b, rest); err != nil {
		return nil, err
	}
	if err := checkHeader(b); err != nil {
		return nil, err
	}
	section, s, err := expand(b.Codec(), b[HeaderBytes:], rules.expandedLimit())
	if err != nil {
		return nil, err
	}
	defer s.giveBack()
	if err := rules.checkExpandedRecords(b.Codec(), section); err != nil {
		return nil, err
	}
	return rules.admitRecords(b, section, nowMs)
}

// cutEntry splits off the first batch or message, of any format. A cut-off one counts as none.
func cutEntry(buf []byte) (entry, rest []byte, err error) {
	if len(buf) < prefixBytes {
		return nil, buf, nil
	}
	length := int32(be.Uint32(buf[lengthAt:]))
	if length < minMessageBytes {
		return nil, buf, corrupt("the record batch has the impossible length %d", length)
	}
	if len(buf) > magicAt && buf[magicAt] > magicV2 {
		return nil, buf, corrupt("the record batch has the unknown format %d", int8(buf[magicAt]))
	}
	if int(length) > len(buf)-prefixBytes {
		return nil, buf, nil
	}
	end := prefixBytes + int(length)
	return buf[:end:end], buf[end:], nil
}

// checkEnvelope checks all that can be told before the batch's content is trusted.
func (r *Rules) checkEnvelope(b Batch, rest []byte) error {
	if b.Codec() == Zstd && r.ProduceVersion < produceZstd {
		return protocol.Errorf(kerr.UnsupportedCompressionType, "zstd needs Produce version %d or later, not %d", produceZstd, r.ProduceVersion)
	}
	if second, _, err := cutEntry(rest); err != nil {
		return err
	} else if second != nil {
		return errSeveralBatches()
	}
	if b.BaseOffset() != 0 {
		return invalid("the base offset of a produced batch must be 0, not %d", b.BaseOffset())
	}
	if len(b) > r.MaxBytes {
		return errTooLarge(len(b), r.MaxBytes)
	}
	if len(b) < HeaderBytes {
		return corrupt("the record batch has %d bytes, less than a header", len(b))
	}
	return b.CheckCRC()
}

func checkHeader(b Batch) error {
	switch {
	case b.Count() <= 0:
		return invalid("the batch declares %d records", b.Count())
	case b.LastOffsetDelta() != b.Count()-1:
		return invalid("the batch declares %d records, but a last offset of %d", b.Count(), b.LastOffsetDelta())
	case b.IsControl():
		return invalid("a client may not write a control batch")
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return invalid("the batch of producer %d has the negative sequence %d", b.ProducerID(), b.BaseSequence())
	case b.ProducerID() < 0 && b.IsTransactional():
		return invalid("a transactional batch needs a producer id")
	}
	return nil
}

// checkExpandedRecords leaves a malformed record to admitRecords.
func (r *Rules) checkExpandedRecords(codec Codec, section []byte) error {
	for codec != None && r.exceedsRecordLimit(len(section)) {
		length, at := varint32(section, 0)
		if length < 1 || length > int64(len(section)-at) {
			break
		}
		if r.exceedsRecordLimit(int(length)) {
			return r.errRecordTooLarge(int(length))
		}
		section = section[at+int(length):]
	}
	return nil
}

func (r *Rules) exceedsRecordLimit(sizeBytes int) bool {
	return r.MaxExpandedRecordBytes > 0 && sizeBytes > r.MaxExpandedRecordBytes
}

func (r *Rules) errRecordTooLarge(sizeBytes int) error {
	return invalid("a record expands to %d bytes, more than the %d of max.decompressed.message.bytes", sizeBytes, r.MaxExpandedRecordBytes)
}

// admitRecords walks b's records, given without compression, and returns the batch to store.
func (r *Rules) admitRecords(b Batch, section []byte, nowMs int64) (Batch, error) {
	var (
		record        rawRecord
		faults        faults
		misnumbered   bool
		maxTimestamp  int64 = NoTimestamp
		baseTimestamp       = b.BaseTimestamp()
		claimsLogTime       = b.IsLogAppendTime()
		rest                = section
	)
	for index := range b.Count() {
		if rest = record.cut(rest); rest == nil {
			return nil, errMalformed(index)
		}
		timestamp := baseTimestamp + record.timestampDelta
		if claimsLogTime || r.objectsTo(record.key, timestamp, nowMs) {
			faults.judge(r, index, suspect{key: record.key, timestamp: timestamp, claimsLogTime: claimsLogTime}, nowMs)
		}
		maxTimestamp = max(maxTimestamp, timestamp)
		misnumbered = misnumbered || record.offsetDelta != int64(index)
	}
	if err := checkNothingLeft(b, rest); err != nil {
		return nil, err
	}
	if err := faults.err(); err != nil {
		return nil, err
	}

	// Kafka accepts wrong offset deltas, so they are mended: stored as they are, they would repeat offsets.
	if misnumbered || claimsLogTime || r.storedCodec(b.Codec()) != b.Codec() {
		if b.Codec() != None && len(section) > r.rewrittenLimit() {
			return nil, errExpandsTooFar(b.Codec(), r.rewrittenLimit())
		}
		return r.encode(reencode(b, section), b.Producer(), b.Codec(), nowMs)
	}
	r.setTimestamp(b, maxTimestamp, nowMs)
	return b, nil
}

// reencode numbers the records of a section that is known to be well formed.
func reencode(b Batch, section []byte) *builder {
	w := &builder{section: section[len(section):]} // the rest of a scratch's memory
	if b.Codec() == None || cap(w.section) < len(section) {
		w.section = make([]byte, 0, len(section))
	}
	var record rawRecord
	for range b.Count() {
		section = record.cut(section)
		w.add(b.BaseTimestamp()+record.timestampDelta, record.key, record.value, record.headers)
	}
	return w
}

// encode returns the batch to store for records that could not be stored as they were sent.
func (r *Rules) encode(w *builder, producer Producer, sent Codec, nowMs int64) (Batch, error) {
	codec := r.storedCodec(sent)
	level := map[Codec]int{Gzip: r.GzipLevel, LZ4: r.LZ4Level, Zstd: r.ZstdLevel}[codec]
	b, err := w.finish(nil, producer, codec, level)
	if err != nil {
		return nil, err
	}
	if len(b) > r.MaxBytes {
		return nil, errTooLarge(len(b), r.MaxBytes)
	}
	r.setTimestamp(b, w.maxTimestamp, nowMs)
	return b, nil
}

// setTimestamp makes the header's timestamp true. The CRC is computed again only if that changes it.
func (r *Rules) setTimestamp(b Batch, maxTimestamp, nowMs int64) {
	attributes := b.attributes()
	if r.LogAppendTime {
		attributes, maxTimestamp = attributes|logAppendTimeFlag, nowMs
	}
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		be.PutUint16(b[attributesAt:], attributes)
		be.PutUint64(b[maxTimestampAt:], uint64(maxTimestamp))
		b.seal()
	}
}

func (r *Rules) storedCodec(sent Codec) Codec {
	if r.Recompress {
		return r.Codec
	}
	return sent
}

func (r *Rules) expandedLimit() int {
	if r.MaxExpandedBytes <= 0 {
		return defaultMaxExpandedBytes
	}
	return int(min(r.MaxExpandedBytes, math.MaxInt32))
}

// rewrittenLimit is expandedLimit for records that must be encoded again, and so are in memory twice.
func (r *Rules) rewrittenLimit() int { return r.expandedLimit() / 2 }

// objectsTo reports whether a record's key or timestamp breaks the rules.
func (r *Rules) objectsTo(key []byte, timestamp, nowMs int64) bool {
	age := nowMs - timestamp
	return r.RequireKeys && key == nil ||
		!r.LogAppendTime && timestamp != NoTimestamp && (age > r.BeforeMaxMs || -age > r.AfterMaxMs)
}

func errSeveralBatches() error {
	return invalid("the partition's data holds more than one record batch")
}

func errTooLarge(sizeBytes, limitBytes int) error {
	return protocol.Errorf(kerr.MessageTooLarge, "the record batch has %d bytes, more than the limit of %d", sizeBytes, limitBytes)
}
