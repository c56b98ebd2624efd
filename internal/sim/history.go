package sim

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/txn"
)

// history is what the clients have asked for and been told.
type history struct {
	writes  []*write // by number
	exposed map[txn.Producer]bool
	decided map[batch.Marker]bool // with no coordinator epoch
}

func newHistory() history {
	return history{exposed: map[txn.Producer]bool{}, decided: map[batch.Marker]bool{}}
}

// write is a batch of records, or an offset to commit.
type write struct {
	number      int64
	transaction *transaction // nil outside one
	entry       *entry       // nil until it is committed

	batch batch.Batch
	// metStaleLeader says that it has reached a leader who had been replaced without knowing.
	metStaleLeader bool

	input      int32
	owner      *member // nil if it names no member
	ownedSince int64
}

func (w *world) newWrite(t *transaction) *write {
	wr := &write{number: int64(len(w.history.writes)), transaction: t}
	w.history.writes = append(w.history.writes, wr)
	return wr
}

type outcome string

const (
	committed outcome = "committed"
	aborted   outcome = "aborted"
)

type transaction struct {
	number   uint64
	id       string
	producer txn.Producer
	version  int16
	isZombie bool // it began after its producer was replaced

	// How far its producer has got.
	isEnding, mayCommit, isOver bool
	outcome                     outcome // by its first marker, or by what its producer was told
}

func (t *transaction) String() string { return fmt.Sprintf("transaction %d %v", t.number, t.producer) }

// expose notes that a request has taken effect outside its transaction, mostly after it. The original protocol cannot tell it from one
// of the next transaction in the same epoch, so the transactions of that epoch need no longer be atomic.
func (w *world) expose(producer txn.Producer, version int16) {
	if version < 2 && !w.history.exposed[producer] {
		w.note("producer %v is exposed to a stray request", producer)
		w.Counts[ExposedProducers]++
		w.history.exposed[producer] = true
	}
}

// conclude takes word of a transaction's outcome, from a marker or from its coordinator.
func (w *world) conclude(t *transaction, said outcome) {
	switch {
	case said == committed && t.isZombie:
		w.fail("zombie: %v is committed, though it began after its producer was replaced", t)
	case w.history.exposed[t.producer], said == t.outcome:
	case said == committed && !t.mayCommit:
		w.fail("aborted read: %v is committed, which its producer never asked for", t)
	case t.outcome != "":
		w.fail("torn transaction: %v is both %s and %s", t, t.outcome, said)
	case said == committed:
		w.Counts[Commits]++
		t.outcome = said
	default:
		w.Counts[Aborts]++
		t.outcome = said
	}
}

// checkAcknowledged takes -1 for a write whose reply gives no offset.
func (w *world) checkAcknowledged(p *partition, wr *write, offset int64) {
	switch {
	case wr.entry == nil:
		w.fail("lost write: %v acknowledges write %d, which is not committed", p, wr.number)
	case offset >= 0 && wr.entry.offset != offset && !p.forgotten[wr.batch.ProducerID()]:
		w.fail("inconsistent offset: %v acknowledges write %d at %d, but has it at %d", p, wr.number, offset, wr.entry.offset)
	}
}

// checkRefusal takes a leader's refusal of the batch that follows an acknowledged one, which says that that is lost.
func (w *world) checkRefusal(p *partition, wr *write, err error) {
	if errors.Is(err, kerr.OutOfOrderSequenceNumber) && !wr.metStaleLeader && !p.forgotten[wr.batch.ProducerID()] {
		w.fail("lost write: %v refuses write %d, which follows an acknowledged one: %v", p, wr.number, err)
	}
}
