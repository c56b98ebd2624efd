package sim

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
)

// ledger is the truth about a partition: what any leader has ever had below its high watermark. What that means for
// transactions and offsets is worked out here, with none of the product's code.
type ledger struct {
	epochs  []int32            // of each offset
	entries []*entry           // the clients' writes, in order
	open    map[int64][]*entry // by producer id, those that await a marker
	latest  map[int64]*write   // by producer id
	// forgotten holds the producers of records that were deleted before some replica could copy them. If that one
	// leads, it cannot know their sequences.
	forgotten    map[int64]bool
	forgottenEnd int64
	// writtenEnd says, by leader epoch, how far that leader has written, committed or not.
	writtenEnd map[int32]int64
	// lastOwned is, for each of the group's partitions, the latest commit that named a member.
	lastOwned [maxInputs]*write
}

func newLedger() ledger {
	return ledger{open: map[int64][]*entry{}, latest: map[int64]*write{}, forgotten: map[int64]bool{}, writtenEnd: map[int32]int64{}}
}

// entry is a write in a log.
type entry struct {
	*write
	offset int64
	// settledAt is the offset after its marker, or after itself outside a transaction. Until then it is 0.
	settledAt int64
	isVisible bool
}

func (l *ledger) end() int64 { return int64(len(l.epochs)) }

func (l *ledger) forgetBelow(offset int64) {
	l.forgottenEnd = max(l.forgottenEnd, offset)
	for _, e := range l.entries {
		if e.offset < offset {
			l.forgotten[e.batch.ProducerID()] = true
		}
	}
}

func (l *ledger) lastStableOffset() int64 {
	stable := l.end()
	for _, entries := range l.open {
		stable = min(stable, entries[0].offset)
	}
	return stable
}

// enter takes the next batch that is committed.
func (w *world) enter(p *partition, b batch.Batch) {
	w.Counts[CommittedBatches]++
	for range b.LastOffsetDelta() + 1 {
		p.epochs = append(p.epochs, b.LeaderEpoch())
	}
	switch marker, isMarker := b.Marker(); {
	case isMarker:
		w.enterMarker(p, marker)
	case p == w.offsets:
		w.must(b.Records(func(record *batch.Record) error { return w.enterOffset(record) }))
	case p != w.transactions:
		w.enterRecords(p, b)
	}
}

func (w *world) writeIn(b batch.Batch) (wr *write) {
	w.must(b.Records(func(record *batch.Record) error {
		wr = w.history.writes[binary.BigEndian.Uint64(record.Value)]
		return nil
	}))
	return wr
}

func (w *world) enterRecords(p *partition, b batch.Batch) {
	wr := w.writeIn(b)
	switch before := p.latest[b.ProducerID()]; {
	case p.forgotten[b.ProducerID()]:
	case wr.entry != nil:
		w.fail("duplicate: %v has write %d at %d and at %d", p, wr.number, wr.entry.offset, b.BaseOffset())
	case b.ProducerID() >= 0 && before != nil && before.number > wr.number:
		w.fail("order: %v has write %d after write %d of the same producer", p, wr.number, before.number)
	}
	p.latest[b.ProducerID()] = wr
	w.enterWrite(p, wr, b.BaseOffset())
}

func (w *world) enterWrite(p *partition, wr *write, offset int64) {
	w.note("%v: write %d is committed at %d", p, wr.number, offset)
	wr.entry = &entry{write: wr, offset: offset}
	p.entries = append(p.entries, wr.entry)
	switch t := wr.transaction; {
	case t == nil:
		wr.entry.settledAt, wr.entry.isVisible = offset+1, true
	case t.isZombie && t.version >= 2:
		w.fail("zombie: %v takes a write of %v, which began after its producer was replaced", p, t)
	default:
		p.open[t.producer.ID] = append(p.open[t.producer.ID], wr.entry)
	}
}

func (w *world) enterMarker(p *partition, marker batch.Marker) {
	w.note("%v: the marker %+v is committed at %d", p, marker, p.end()-1)
	said := aborted
	if marker.Commit {
		said = committed
	}
	for _, e := range p.open[marker.ProducerID] {
		e.settledAt, e.isVisible = p.end(), marker.Commit
		if w.conclude(e.transaction, said); p == w.offsets && marker.Commit {
			w.Counts[TransactionalOffsets]++
		}
	}
	delete(p.open, marker.ProducerID)
}

func (w *world) enterOffset(record *batch.Record) error {
	const offsetKind = 1
	if binary.BigEndian.Uint16(record.Key) != offsetKind {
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
	if wr.owner != nil {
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
