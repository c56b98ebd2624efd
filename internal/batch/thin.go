package batch

import (
	"math"
)

// NoHorizon stands for the delete horizon of a batch that has none.
const NoHorizon = -1

// DeleteHorizon returns the time from which compaction may drop the batch's tombstones, or its marker. A batch
// holds it in the place of the base timestamp.
func (b Batch) DeleteHorizon() int64 {
	if !b.HasDeleteHorizon() {
		return NoHorizon
	}
	return b.BaseTimestamp()
}

// Thin appends to dst a copy of b with only the records whose place in keep is true, and returns that batch alone.
// Its offsets and sequences span what they did. Unless horizonMs is NoHorizon it becomes the delete horizon.
func (b Batch) Thin(dst []byte, keep []bool, horizonMs int64) (Batch, error) {
	section, in, err := expand(b.Codec(), b[HeaderBytes:], math.MaxInt32)
	if err != nil {
		return nil, err
	}
	defer in.giveBack()
	out := borrowScratch()
	defer out.giveBack()
	attributes, baseTimestamp := b.attributes(), b.BaseTimestamp()
	if horizonMs != NoHorizon {
		attributes, baseTimestamp = attributes|deleteHorizonFlag, horizonMs
	}
	kept, count, maxTimestamp := out.section[:0], 0, int64(NoTimestamp)
	var r rawRecord
	for index, isKept := range keep {
		if section = r.cut(section); section == nil {
			return nil, errMalformed(int32(index))
		}
		if isKept {
			timestamp := b.BaseTimestamp() + r.timestampDelta
			r.timestampDelta = timestamp - baseTimestamp
			kept, count, maxTimestamp = r.appendTo(kept), count+1, max(maxTimestamp, timestamp)
		}
	}
	out.section = kept

	grown, err := compress(append(dst, b[:HeaderBytes]...), kept, b.Codec(), defaultLevel)
	if err != nil {
		return nil, err
	}
	thin := Batch(grown[len(dst):])
	be.PutUint16(thin[attributesAt:], attributes)
	be.PutUint64(thin[baseTimestampAt:], uint64(baseTimestamp))
	be.PutUint32(thin[countAt:], uint32(count))
	if !b.IsLogAppendTime() {
		be.PutUint64(thin[maxTimestampAt:], uint64(maxTimestamp))
	}
	thin.seal()
	return thin, nil
}

// Detach takes a committed batch out of its transaction, in place, so that it no longer needs the marker.
func (b Batch) Detach() {
	be.PutUint16(b[attributesAt:], b.attributes()&^transactionalFlag)
	b.seal()
}

// Emptied appends to dst a copy of a data batch without any record, and returns that batch alone.
func (b Batch) Emptied(dst []byte) Batch {
	empty := Batch(append(dst, b[:HeaderBytes]...)[len(dst):])
	be.PutUint16(empty[attributesAt:], b.attributes()&^(codecMask|deleteHorizonFlag))
	be.PutUint64(empty[baseTimestampAt:], math.MaxUint64) // NoTimestamp
	be.PutUint32(empty[countAt:], 0)
	empty.seal()
	return empty
}

// Placeholder returns a batch without records that spans one offset.
func Placeholder(offset int64, leaderEpoch int32) Batch {
	b, _ := Build(nil, NoProducer, None, []Record{{Timestamp: NoTimestamp}}) // only a codec or the size could fail it
	b.Stamp(offset, leaderEpoch)
	return b.Emptied(nil)
}
