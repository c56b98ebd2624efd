package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Description is a transactional id as tools see it.
type Description struct {
	ID         string
	Producer   Producer
	State      kmsg.TransactionState
	TimeoutMs  int32
	StartedMs  int64                     // of its latest transaction, or -1
	Partitions []protocol.TopicPartition // not to be changed
}

func (e *entry) describe() Description {
	return Description{ID: e.id, Producer: e.producer, State: e.state, TimeoutMs: e.timeoutMs, StartedMs: e.startedMs, Partitions: e.partitions}
}

// Describe returns an id, or nil if it is unknown.
func (m *Machine) Describe(id string) *Description {
	if e := m.entries[id]; e != nil {
		return new(e.describe())
	}
	return nil
}

// List returns every id, in order.
func (m *Machine) List() []Description {
	all := make([]Description, 0, len(m.entries))
	for _, e := range m.sortedEntries() {
		all = append(all, e.describe())
	}
	return all
}

// EachOpen visits the transactions that have begun and are not complete.
func (m *Machine) EachOpen(visit func(began time.Time)) {
	for _, e := range m.entries {
		if e.state == ongoing || e.state == prepareCommit || e.state == prepareAbort {
			visit(time.UnixMilli(e.startedMs))
		}
	}
}

// Claim is a producer's open transaction, as one partition knows it.
type Claim struct {
	ProducerID int64
	protocol.TopicPartition
}

// Owned returns the places in claims of those that this machine has yet to send a marker to.
func (m *Machine) Owned(claims []Claim) (owned []int) {
	unfinished := map[int64]*entry{}
	for _, e := range m.entries {
		if len(e.partitions) > 0 {
			unfinished[e.producer.ID] = e
		}
	}
	for i, claim := range claims {
		if e := unfinished[claim.ProducerID]; e != nil && e.holds(claim.TopicPartition) {
			owned = append(owned, i)
		}
	}
	return owned
}

// ProveLeadership writes a record that changes nothing. A coordinator that has been replaced without knowing it
// can still read, but cannot commit this.
func (m *Machine) ProveLeadership(s *step) { s.Write(tombstone("")) }
