package batch

import (
	"encoding/binary"
	"math"
)

// Record is one record. A nil key or value is null, which differs from empty.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []Header
}

// Header is one of a record's headers.
type Header struct {
	Key   string
	Value []byte
}

// Records calls visit with each record, and stops at its first error. The Record and the bytes that it
// points to are valid only during the call, which must not read the records of another compressed batch.
func (b Batch) Records(visit func(*Record) error) error {
	if b.Count() == 0 {
		return nil
	}
	section, s, err := expand(b.Codec(), b[HeaderBytes:], math.MaxInt32)
	if err != nil {
		return err
	}
	defer s.giveBack()
	var raw rawRecord
	var record Record
	for index := range b.Count() {
		if section = raw.cut(section); section == nil {
			return errMalformed(index)
		}
		record = Record{
			Offset:    b.BaseOffset() + raw.offsetDelta,
			Timestamp: b.BaseTimestamp() + raw.timestampDelta,
			Key:       raw.key,
			Value:     raw.value,
			Headers:   raw.appendHeaders(record.Headers[:0]),
		}
		if b.IsLogAppendTime() {
			record.Timestamp = b.MaxTimestamp()
		}
		if err := visit(&record); err != nil {
			return err
		}
	}
	return checkNothingLeft(b, section)
}

func errMalformed(index int32) error {
	return invalid("record %d of the batch is missing or malformed", index)
}

func checkNothingLeft(b Batch, section []byte) error {
	if len(section) > 0 {
		return invalid("the batch has %d bytes after the %d records that it declares", len(section), b.Count())
	}
	return nil
}

// rawRecord is a record as it is encoded.
type rawRecord struct {
	timestampDelta, offsetDelta int64
	key, value                  []byte
	headers                     []byte // with their count in front
}

// cut reads the first record of section and returns what follows it, or nil if it is malformed.
func (r *rawRecord) cut(section []byte) []byte {
	if rest := r.cutPlain(section); rest != nil {
		return rest
	}
	return r.cutAny(section)
}

// cutPlain is cut for a sound record without headers whose numbers are all small, as most are. It makes no calls,
// which is worth a tenth of the cost of a compressed batch. For any other record it returns nil.
func (r *rawRecord) cutPlain(section []byte) []byte {
	length, at := shortVarint(section, 0)
	end := at + length
	if length < 1 || end > len(section) {
		return nil
	}
	timestampDelta, at := shortVarint(section, at+1)
	offsetDelta, at := shortVarint(section, at)
	keyLength, keyAt := shortVarint(section, at)
	keyEnd := keyAt + max(keyLength, 0)
	valueLength, valueAt := shortVarint(section, keyEnd)
	valueEnd := valueAt + max(valueLength, 0)
	if valueEnd+1 != end || section[valueEnd] != 0 {
		return nil
	}
	r.timestampDelta, r.offsetDelta, r.headers = int64(timestampDelta), int64(offsetDelta), section[valueEnd:end]
	if r.key = nil; keyLength >= 0 {
		r.key = section[keyAt:keyEnd:keyEnd]
	}
	if r.value = nil; valueLength >= 0 {
		r.value = section[valueAt:valueEnd:valueEnd]
	}
	return section[end:]
}

func (r *rawRecord) cutAny(section []byte) []byte {
	length, at := varint32(section, 0)
	if length < 1 || length > int64(len(section)-at) {
		return nil
	}
	end := at + int(length)
	body := section[:end]
	r.timestampDelta, at = varint64(body, at+1) // past the attributes, which are unused
	r.offsetDelta, at = varint32(body, at)
	r.key, at = nullableBytes(body, at)
	r.value, at = nullableBytes(body, at)
	headersAt := at
	count, at := varint32(body, at)
	for ; count > 0 && at < end; count-- {
		var key []byte
		if key, at = nullableBytes(body, at); key == nil {
			return nil
		}
		_, at = nullableBytes(body, at)
	}
	if count != 0 || at != end {
		return nil
	}
	r.headers = body[headersAt:]
	return section[end:]
}

func (r *rawRecord) appendHeaders(dst []Header) []Header {
	count, at := varint32(r.headers, 0)
	for range count {
		var key, value []byte
		key, at = nullableBytes(r.headers, at)
		value, at = nullableBytes(r.headers, at)
		dst = append(dst, Header{Key: string(key), Value: value})
	}
	return dst
}

// The readers below take a position and return the next one. On bad input they return a position past the
// end of buf, from which every further read fails too, so that one check at the end is enough.

// shortVarint takes one or two bytes, and fails on more, or at the last byte of buf.
func shortVarint(buf []byte, at int) (value, next int) {
	if at+1 >= len(buf) {
		return 0, len(buf) + 1
	}
	if value, next = int(buf[at]), at+1; value >= 0x80 {
		if value, next = value&0x7f|int(buf[next])<<7, at+2; value >= 1<<14 {
			next = len(buf) + 1
		}
	}
	return value>>1 ^ -(value & 1), next
}

func varint64(buf []byte, at int) (int64, int) {
	if at >= len(buf) {
		return 0, len(buf) + 1
	}
	if first := int64(buf[at]); first < 0x80 {
		return first>>1 ^ -(first & 1), at + 1
	}
	value, n := binary.Varint(buf[at:])
	if n <= 0 {
		return 0, len(buf) + 1
	}
	return value, at + n
}

func varint32(buf []byte, at int) (int64, int) {
	value, next := varint64(buf, at)
	if next-at > binary.MaxVarintLen32 || value != int64(int32(value)) {
		return 0, len(buf) + 1
	}
	return value, next
}

func nullableBytes(buf []byte, at int) ([]byte, int) {
	length, at := varint32(buf, at)
	if length < 0 {
		return nil, at
	}
	if length > int64(len(buf)-at) {
		return nil, len(buf) + 1
	}
	end := at + int(length)
	return buf[at:end:end], end
}
