package txn

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Markers is the machine's one request: to end a transaction in all of its partitions. Complete must follow.
type Markers struct {
	ID         string
	Producer   Producer
	Commit     bool
	Version    int16
	Partitions []protocol.TopicPartition // not to be changed
	// MetLaterEpoch is set by the sender if a partition knows the producer in a later epoch.
	MetLaterEpoch bool
}

func (e *entry) markers() *Markers {
	return &Markers{ID: e.id, Producer: e.producer, Commit: e.state == prepareCommit, Version: e.version, Partitions: e.partitions}
}

// Complete takes the news that every partition has committed its marker.
func (m *Machine) Complete(s *step, written *Markers) {
	e := m.entries[written.ID]
	next := e.stored
	if next.state = completeAbort; written.Commit {
		next.state = completeCommit
	}
	next.producer, next.nextID, next.partitions = e.successor(), -1, nil
	if written.MetLaterEpoch && e.nextID < 0 {
		// This log has lost its tail, as in a power cut. The partition would refuse each epoch up to the one that it
		// knows, so use them all up: the next producer gets a new id.
		next.producer.Epoch = fencingEpoch
	}
	m.store(s, e.id, next)

	waiting := e.waiting
	e.waiting = nil
	for _, w := range waiting {
		s.Cancel(&w.patience)
		m.whenSettled(s, e.id, w.reply, w.serve)
	}
}

// markerPatience is how long a request waits for the markers of its id's last transaction. They mostly take less
// time than a client sleeps when it is told to come back.
const markerPatience = 250 * time.Millisecond

// waiter is a request that has come while markers are on their way.
type waiter struct {
	serve    func(*step, *entry)
	reply    Reply
	patience coordinator.Timer
}

// whenSettled serves a request once its id has no prepared transaction. The entry is nil for an unknown id.
func (m *Machine) whenSettled(s *step, id string, reply Reply, serve func(*step, *entry)) {
	e := m.entries[id]
	if e == nil || !e.isPrepared() {
		serve(s, e)
		return
	}
	w := &waiter{serve: serve, reply: reply}
	e.waiting = append(e.waiting, w)
	s.Schedule(&w.patience, markerPatience, func(s *step) {
		e.waiting = slices.DeleteFunc(e.waiting, func(other *waiter) bool { return other == w })
		reply.Send(s, refusal(kerr.ConcurrentTransactions))
	})
}
