package sim

import (
	"encoding/binary"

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
	// An empty group that is deleted, or changes protocol, counts its generations anew, as in Kafka. What a member was
	// given before renumberedAt may so pass for current again.
	generation   int32
	renumberedAt int64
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
	case p == w.transactions:
		w.must(b.Records(w.enterDecision))
	default:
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

// enterDecision notes the marker that a prepare record calls for.
func (w *world) enterDecision(record *batch.Record) error {
	if record.Value == nil {
		return nil
	}
	var value kmsg.TxnMetadataValue
	err := value.UnsafeReadFrom(record.Value)
	if commits := value.State == kmsg.TransactionStatePrepareCommit; commits || value.State == kmsg.TransactionStatePrepareAbort {
		w.history.decided[batch.Marker{ProducerID: value.ProducerID, ProducerEpoch: value.ProducerEpoch, Commit: commits}] = true
	}
	return err
}

func (w *world) checkDecided(marker batch.Marker) {
	if marker.CoordinatorEpoch = 0; !w.history.decided[marker] {
		w.fail("torn transaction: the marker %+v is sent, though the next coordinator may decide otherwise", marker)
	}
}
