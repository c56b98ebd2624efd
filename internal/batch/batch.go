// Package batch reads, checks and builds Kafka's record batches, in place where it can.
package batch

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Where the fields of a batch's header lie. The CRC covers everything from the attributes on.
const (
	baseOffsetAt      = 0
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	// HeaderBytes is the size of a batch without records.
	HeaderBytes = 61
	// prefixBytes are the offset and the length, which the length does not count.
	prefixBytes = 12
)

const (
	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	deleteHorizonFlag = 0x40
)

const (
	magicV2 = 2
	// NoTimestamp stands for the timestamp of a record that has none.
	NoTimestamp = -1
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// ErrPartial means that the bytes end before the batch does.
var ErrPartial = errors.New("the record batch is cut off")

// Batch is one record batch of format 2. The getters of header fields need only the header.
type Batch []byte

// Peek returns the header at the start of buf, having checked its format and length. The rest of the
// batch need not be there.
func Peek(buf []byte) (Batch, error) {
	if len(buf) > magicAt && buf[magicAt] != magicV2 {
		return nil, corrupt("the record batch has format %d, not 2", int8(buf[magicAt]))
	}
	if len(buf) < HeaderBytes {
		return nil, ErrPartial
	}
	if length := int32(be.Uint32(buf[lengthAt:])); length < HeaderBytes-prefixBytes || length > math.MaxInt32-prefixBytes {
		return nil, corrupt("the record batch has the impossible length %d", length)
	}
	return Batch(buf[:HeaderBytes]), nil
}

// Next splits off the first batch of buf. It does not check the CRC.
func Next(buf []byte) (b Batch, rest []byte, err error) {
	header, err := Peek(buf)
	if err != nil {
		return nil, buf, err
	}
	size := header.Size()
	if size > len(buf) {
		return nil, buf, ErrPartial
	}
	return Batch(buf[:size:size]), buf[size:], nil
}

// Size returns the size in bytes that the header gives the whole batch.
func (b Batch) Size() int { return prefixBytes + int(b.int32At(lengthAt)) }

func (b Batch) BaseOffset() int64      { return b.int64At(baseOffsetAt) }
func (b Batch) LastOffsetDelta() int32 { return b.int32At(lastOffsetDeltaAt) }
func (b Batch) LastOffset() int64      { return b.BaseOffset() + int64(b.LastOffsetDelta()) }
func (b Batch) LeaderEpoch() int32     { return b.int32At(leaderEpochAt) }
func (b Batch) CRC() uint32            { return be.Uint32(b[crcAt:]) }
func (b Batch) BaseTimestamp() int64   { return b.int64At(baseTimestampAt) }
func (b Batch) MaxTimestamp() int64    { return b.int64At(maxTimestampAt) }
func (b Batch) ProducerID() int64      { return b.int64At(producerIDAt) }
func (b Batch) ProducerEpoch() int16   { return int16(be.Uint16(b[producerEpochAt:])) }
func (b Batch) BaseSequence() int32    { return b.int32At(baseSequenceAt) }
func (b Batch) Codec() Codec           { return Codec(b.attributes() & codecMask) }
func (b Batch) IsTransactional() bool  { return b.attributes()&transactionalFlag != 0 }
func (b Batch) IsControl() bool        { return b.attributes()&controlFlag != 0 }

// IsLogAppendTime reports whether MaxTimestamp stands for the timestamp of every record.
func (b Batch) IsLogAppendTime() bool { return b.attributes()&logAppendTimeFlag != 0 }

// HasDeleteHorizon reports whether BaseTimestamp is instead the time when compaction may drop the batch's tombstones.
func (b Batch) HasDeleteHorizon() bool { return b.attributes()&deleteHorizonFlag != 0 }

// Count returns the number of records. After compaction it is less than the span of offsets, and may be 0.
func (b Batch) Count() int32 { return b.int32At(countAt) }

// LastSequence returns the sequence of the last offset, or -1 in a batch without sequences.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return AddSequence(b.BaseSequence(), b.LastOffsetDelta())
}

// Continues reports whether b comes from the same writer as previous, with nothing between them and outside any
// transaction. Whatever lets previous into a log then lets b follow it.
func (b Batch) Continues(previous Batch) bool {
	if b.IsTransactional() || previous.IsTransactional() || b.ProducerID() != previous.ProducerID() {
		return false
	}
	return b.ProducerID() < 0 || b.ProducerEpoch() == previous.ProducerEpoch() && b.BaseSequence() == AddSequence(previous.LastSequence(), 1)
}

// AddSequence counts on from a sequence. After the largest int32 comes 0.
func AddSequence(sequence, delta int32) int32 { return (sequence + delta) & math.MaxInt32 }

// Stamp sets the base offset and the leader epoch, which the CRC does not cover.
func (b Batch) Stamp(baseOffset int64, leaderEpoch int32) {
	be.PutUint64(b[baseOffsetAt:], uint64(baseOffset))
	be.PutUint32(b[leaderEpochAt:], uint32(leaderEpoch))
}

// CheckCRC fails with CORRUPT_MESSAGE unless the batch matches its checksum.
func (b Batch) CheckCRC() error {
	if computed := crc32.Checksum(b[attributesAt:], castagnoli); computed != b.CRC() {
		return corrupt("the record batch has the checksum %08x, but its content gives %08x", b.CRC(), computed)
	}
	return nil
}

// seal sets the length and the CRC from the content.
func (b Batch) seal() {
	be.PutUint32(b[lengthAt:], uint32(len(b)-prefixBytes))
	be.PutUint32(b[crcAt:], crc32.Checksum(b[attributesAt:], castagnoli))
}

func (b Batch) attributes() uint16   { return be.Uint16(b[attributesAt:]) }
func (b Batch) int32At(at int) int32 { return int32(be.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(be.Uint64(b[at:])) }

func corrupt(format string, args ...any) error {
	return protocol.Errorf(kerr.CorruptMessage, format, args...)
}

func invalid(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRecord, format, args...)
}
