package sim

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
)

// The kinds of record that the ledger reads.
const (
	offsetKind      = 1
	classicKind     = 2
	targetEpochKind = 6
)

func (l *ledger) enterGeneration(kind uint16, record *batch.Record) {
	if record.Value == nil || kind != classicKind && kind != targetEpochKind {
		return
	}
	value := kbin.Reader{Src: record.Value[2:]} // past its version
	if kind == classicKind {
		value.UnsafeString() // the protocol type
	}
	generation := value.Int32()
	if generation < l.generation {
		l.renumberedAt = record.Offset + 1
	}
	l.generation = generation
}

// enterOffset takes a committed record of the group coordinator. A tombstone is entered as the offset -1.
func (w *world) enterOffset(record *batch.Record) error {
	if kind := binary.BigEndian.Uint16(record.Key); kind != offsetKind {
		w.offsets.enterGeneration(kind, record)
		return nil
	}
	var key kmsg.OffsetCommitKey
	if err := key.UnsafeReadFrom(record.Key); err != nil {
		return err
	}
	if record.Value == nil {
		if !w.plan.forgets {
			w.fail("lost write: the offset of partition %d is deleted", key.Partition)
		}
		w.enterWrite(w.offsets, &write{number: -1, input: key.Partition}, record.Offset)
		return nil
	}
	var value kmsg.OffsetCommitValue
	if err := value.UnsafeReadFrom(record.Value); err != nil {
		return err
	}
	wr := w.history.writes[value.Offset]
	if wr.owner != nil && wr.ownedSince >= w.offsets.renumberedAt {
		if before := w.offsets.lastOwned[wr.input]; before != nil && before.owner != wr.owner && before.ownedSince > wr.ownedSince {
			w.fail("zombie: offset %d of %v overwrites that of %v, a later owner of partition %d", wr.number, wr.owner.client, before.owner.client, wr.input)
		}
		w.offsets.lastOwned[wr.input] = wr
	}
	w.enterWrite(w.offsets, wr, record.Offset)
	return nil
}

// checkPositions holds a coordinator's answer to the records below endOffset: the last one that counts wins.
func (w *world) checkPositions(said [maxInputs]position, endOffset int64) {
	for index, got := range said[:w.inputs] {
		want := position{Offset: -1}
		for _, e := range slices.Backward(w.offsets.entries) {
			if e.input != int32(index) || e.offset >= endOffset {
				continue
			}
			if e.settledAt == 0 || e.settledAt > endOffset {
				want.IsPending = true
			} else if e.isVisible {
				want.Offset = e.number
				break
			}
		}
		if got.IsPending {
			w.Counts[UnstableOffsets]++
		}
		if got.Offset != want.Offset || want.IsPending && !got.IsPending {
			w.fail("offset regression: partition %d is said to be at %+v, where the log up to %d has %+v", index, got, endOffset, want)
		}
	}
}
