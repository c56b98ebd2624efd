// Package txn is the transaction coordinator's state machine: the producers and transactions of the transactional
// ids that belong to one partition of __transaction_state.
//
// It is pure, and all that it knows changes only by Replay. A transaction is decided by its prepare record. The
// machine then asks for the markers, again after each load, until it is told that every partition has one.
//
//	Empty, CompleteCommit, CompleteAbort -> Ongoing -> PrepareCommit -> CompleteCommit
//	                                                -> PrepareAbort  -> CompleteAbort
package txn

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

type step = coordinator.Step

// Settings are the broker's limits on transactions.
type Settings struct {
	MaxTimeout time.Duration
	IDExpiry   time.Duration
}

// Producer is one incarnation of a transactional id's producer.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer stands for none.
var NoProducer = Producer{ID: -1, Epoch: -1}

// fencingEpoch is never given to a producer, so that there is always one left with which to fence it.
const fencingEpoch = math.MaxInt16

// The states that are stored. The numbers are Kafka's.
const (
	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

// Machine holds the transactional ids of one partition.
type Machine struct {
	settings Settings
	entries  map[string]*entry
}

// entry is a transactional id.
type entry struct {
	id string
	stored
	timer   coordinator.Timer // the timeout while ongoing, and the expiry between transactions
	waiting []*waiter         // only while prepared
}

// stored is an id's record.
type stored struct {
	producer Producer
	// previous is who the producer was before a step that it may not have heard of: a request from previous is
	// a retry, not a zombie. It is NoProducer once the producer has shown that it knows, or has been replaced.
	previous Producer
	// nextID is the producer id that takes over when the prepared transaction completes, or -1.
	nextID     int64
	state      kmsg.TransactionState
	partitions []protocol.TopicPartition // in order; empty between transactions
	// version is 2 if the epoch rose when the transaction ended, so that its markers have a higher one than its data.
	version              int16
	timeoutMs            int32
	startedMs, updatedMs int64
}

func (v *stored) isPrepared() bool { return v.state == prepareCommit || v.state == prepareAbort }

func (v *stored) holds(partition protocol.TopicPartition) bool {
	_, found := slices.BinarySearchFunc(v.partitions, partition, protocol.TopicPartition.Compare)
	return found
}

// New returns a machine with no transactional ids.
func New(settings Settings) *Machine {
	return &Machine{settings: settings, entries: map[string]*entry{}}
}

// Start takes up whatever the coordinator before left unfinished.
func (m *Machine) Start(s *step) {
	for _, e := range m.sortedEntries() {
		m.follow(s, e)
	}
}

// store writes an id's record, and does what its new state calls for.
func (m *Machine) store(s *step, id string, next stored) {
	next.updatedMs = s.Now.UnixMilli()
	s.Write(next.record(id))
	m.follow(s, m.entries[id])
}

// follow sees that an entry will leave its state, whatever its producer does.
func (m *Machine) follow(s *step, e *entry) {
	// A clock that was set back, or another broker's, must not make a wait longer than it was meant to be.
	remaining := func(sinceMs int64, whole time.Duration) time.Duration {
		return whole - max(0, s.Now.Sub(time.UnixMilli(sinceMs)))
	}
	switch {
	case e.isPrepared():
		s.Cancel(&e.timer)
		s.Request(e.markers())
	case e.state == ongoing:
		s.Schedule(&e.timer, remaining(e.startedMs, time.Duration(e.timeoutMs)*time.Millisecond), func(s *step) {
			m.fence(s, e, e.producer)
		})
	default:
		s.Schedule(&e.timer, remaining(e.updatedMs, m.settings.IDExpiry), func(s *step) { s.Write(tombstone(e.id)) })
	}
}

func (m *Machine) sortedEntries() []*entry {
	return slices.SortedFunc(maps.Values(m.entries), func(a, b *entry) int { return strings.Compare(a.id, b.id) })
}
