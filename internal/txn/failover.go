package txn

import (
	"slices"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds what a forced failover makes of transactions. Each partition's copy, those of __transaction_state
// too, ends at another moment, so any of them may be ahead of any other.

// tornWindow is how long before the newest copied record a transaction counts as possibly torn. One that is whole in
// one partition and wholly missing from another leaves no other trace.
const tornWindow = time.Minute

// Outcome is what the copy of __transaction_state knows of a producer's latest transaction.
type Outcome struct {
	ID         string `cbor:"1,keyasint"`
	ProducerID int64  `cbor:"2,keyasint"`
	UpdatedMs  int64  `cbor:"3,keyasint"`
	IsOngoing  bool   `cbor:"4,keyasint"`
	// Commits says that the records of the epoch before MarkerEpoch are of a committed transaction, if they are in one
	// of Partitions or that is nil.
	Commits     bool                      `cbor:"5,keyasint"`
	MarkerEpoch int16                     `cbor:"6,keyasint"`
	Partitions  []protocol.TopicPartition `cbor:"7,keyasint,omitempty"`
}

// Outcomes lists every id's.
func (m *Machine) Outcomes() (all []Outcome) {
	for _, e := range m.sortedEntries() {
		o := Outcome{
			ID: e.id, ProducerID: e.producer.ID, UpdatedMs: e.updatedMs, IsOngoing: len(e.partitions) > 0,
			MarkerEpoch: e.producer.Epoch, Partitions: e.partitions,
		}
		// In version 2 an epoch has one transaction. In version 1 an open one may as well be an earlier or a later one,
		// which was aborted.
		o.Commits = e.version >= 2 && (e.state == prepareCommit || e.state == completeCommit)
		if e.state != empty {
			all = append(all, o)
		}
	}
	return all
}

// Open is a transaction that is open in the copy of a partition.
type Open struct {
	Claim
	Epoch int16
}

// Settle returns a marker for each open transaction, without a coordinator's epoch, and the ids of those that may be torn.
func Settle(outcomes []Outcome, open []Open) (markers []batch.Marker, torn []string) {
	byProducer, newestMs := map[int64]Outcome{}, int64(0)
	for _, o := range outcomes {
		byProducer[o.ProducerID], newestMs = o, max(newestMs, o.UpdatedMs)
	}
	for _, o := range outcomes {
		if o.IsOngoing || newestMs-o.UpdatedMs <= tornWindow.Milliseconds() {
			torn = append(torn, o.ID)
		}
	}
	for _, t := range open {
		marker := batch.Marker{ProducerID: t.ProducerID, ProducerEpoch: t.Epoch}
		o, isKnown := byProducer[t.ProducerID]
		if o.Commits && o.MarkerEpoch-1 == t.Epoch && (len(o.Partitions) == 0 || slices.Contains(o.Partitions, t.TopicPartition)) {
			marker.Commit, marker.ProducerEpoch = true, o.MarkerEpoch
		}
		if !isKnown {
			o.ID = "producer " + strconv.FormatInt(t.ProducerID, 10)
		}
		markers, torn = append(markers, marker), append(torn, o.ID)
	}
	slices.Sort(torn)
	return markers, slices.Compact(torn)
}

// Forget removes every id, which fences every producer. One that went on could commit a transaction whose first
// records were never copied.
func (m *Machine) Forget(s *step) {
	for _, e := range m.sortedEntries() {
		s.Write(tombstone(e.id))
		s.Cut()
	}
}
