package batch

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
)

// Producer is who wrote a batch.
type Producer struct {
	ID            int64
	Epoch         int16
	BaseSequence  int32
	Transactional bool
}

// NoProducer marks a batch that is neither idempotent nor transactional.
var NoProducer = Producer{ID: -1, Epoch: -1, BaseSequence: -1}

// Producer returns who wrote the batch.
func (b Batch) Producer() Producer {
	return Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), BaseSequence: b.BaseSequence(), Transactional: b.IsTransactional()}
}

// Build appends a batch of the records to dst, with offsets from 0 whatever theirs say, and returns that
// batch alone. Pass an earlier batch cut to length 0 to reuse its memory.
func Build(dst []byte, producer Producer, codec Codec, records []Record) (Batch, error) {
	if len(records) == 0 {
		return nil, errors.New("a batch needs at least one record")
	}
	s := borrowScratch()
	defer s.giveBack()
	w := builder{section: s.section[:0]}
	for i := range records {
		r := &records[i]
		s.headers = appendHeaders(s.headers[:0], r.Headers)
		w.add(r.Timestamp, r.Key, r.Value, s.headers)
	}
	s.section = w.section
	return w.finish(dst, producer, codec, defaultLevel)
}

// builder encodes records, numbering them from 0.
type builder struct {
	section                     []byte
	count                       int32
	baseTimestamp, maxTimestamp int64
}

// noHeaders is the encoding of a record's headers when it has none.
var noHeaders = []byte{0}

func (w *builder) add(timestamp int64, key, value, headers []byte) {
	if w.count == 0 {
		w.baseTimestamp, w.maxTimestamp = timestamp, NoTimestamp
	}
	w.maxTimestamp = max(w.maxTimestamp, timestamp)
	r := rawRecord{timestampDelta: timestamp - w.baseTimestamp, offsetDelta: int64(w.count), key: key, value: value, headers: headers}
	w.section = r.appendTo(w.section)
	w.count++
}

// finish appends the batch to dst and returns the batch alone.
func (w *builder) finish(dst []byte, producer Producer, codec Codec, level int) (Batch, error) {
	attributes := uint16(codec)
	if producer.Transactional {
		attributes |= transactionalFlag
	}
	var header [HeaderBytes]byte
	Batch(header[:]).Stamp(0, -1)
	header[magicAt] = magicV2
	be.PutUint16(header[attributesAt:], attributes)
	be.PutUint32(header[lastOffsetDeltaAt:], uint32(w.count-1))
	be.PutUint64(header[baseTimestampAt:], uint64(w.baseTimestamp))
	be.PutUint64(header[maxTimestampAt:], uint64(w.maxTimestamp))
	be.PutUint64(header[producerIDAt:], uint64(producer.ID))
	be.PutUint16(header[producerEpochAt:], uint16(producer.Epoch))
	be.PutUint32(header[baseSequenceAt:], uint32(producer.BaseSequence))
	be.PutUint32(header[countAt:], uint32(w.count))

	out, err := compress(append(dst, header[:]...), w.section, codec, level)
	if err != nil {
		return nil, err
	}
	b := Batch(out[len(dst):])
	if len(b) > math.MaxInt32 {
		return nil, errTooLarge(len(b), math.MaxInt32)
	}
	b.seal()
	return b, nil
}

func (r *rawRecord) appendTo(dst []byte) []byte {
	length := 1 + varintSize(r.timestampDelta) + varintSize(r.offsetDelta) + bytesSize(r.key) + bytesSize(r.value) + len(r.headers)
	dst = append(binary.AppendVarint(dst, int64(length)), 0)
	dst = binary.AppendVarint(binary.AppendVarint(dst, r.timestampDelta), r.offsetDelta)
	return append(appendBytes(appendBytes(dst, r.key), r.value), r.headers...)
}

func appendHeaders(dst []byte, headers []Header) []byte {
	dst = binary.AppendVarint(dst, int64(len(headers)))
	for _, h := range headers {
		dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...)
		dst = appendBytes(dst, h.Value)
	}
	return dst
}

func appendBytes(dst, p []byte) []byte {
	if p == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(p))), p...)
}

// bytesSize is also right for null: -1 and 0 both take one byte.
func bytesSize(p []byte) int { return varintSize(int64(len(p))) + len(p) }

func varintSize(value int64) int {
	zigzag := uint64(value<<1 ^ value>>63)
	return (bits.Len64(zigzag|1) + 6) / 7
}
