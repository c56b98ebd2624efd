// Package coordinator runs a state machine on each partition of an internal topic that this broker leads.
//
// The machine is pure. An event and the time go in; records, replies, requests and timers come out, through a Step.
// A record changes the machine at once, by the same Replay that rebuilds it on another broker, so the machine
// runs ahead of what is committed. No client can tell, because every reply, even to a read, is held back
// until the high watermark has passed all the records written before it.
package coordinator

import (
	"fmt"
	"math"
	"time"
	"unicode/utf16"

	"github.com/klamm-io/klamm/internal/batch"
)

// Machine is the state that one partition's records describe. It has no I/O, clock or goroutine of its own.
type Machine interface {
	// Replay applies a record, whose bytes are only valid during the call. It must take any history that
	// compaction can leave, and fail only for a record that is damaged.
	Replay(record Record) error
	// Start is the first event, once the whole log has been replayed.
	Start(step *Step)
}

// Record is one entry of a coordinator's log. A nil Value deletes the key.
type Record struct {
	Key, Value []byte
	// Producer is set on a record that is part of a transaction. Only records that share the pointer share a batch.
	Producer *batch.Producer
	// Marker is set, and nothing else, on an entry that ends a transaction.
	Marker *batch.Marker
}

// joins reports whether the record may follow another in one batch.
func (r Record) joins(before Record) bool {
	return r.Producer == before.Producer && r.Marker == nil && before.Marker == nil
}

// Reply answers one request. A machine may keep it, to answer during a later event.
type Reply[T any] func(T)

// Send answers once the step's records, and all before them, are committed.
func (r Reply[T]) Send(step *Step, answer T) {
	step.out.Replies = append(step.out.Replies, func() { r(answer) })
}

// Output is the work that one step leaves for whoever drives the machine.
type Output struct {
	// Runs holds the records, in order. The records of one run must be stored in one batch, all or none.
	Runs    [][]Record
	Replies []func()
	// Requests are to be sent once the records, and all before them, are committed.
	Requests []any
}

// Step is what a machine may do during one event.
type Step struct {
	Now time.Time

	machine Machine
	timers  *timers
	out     Output
	inRun   bool
}

// Write replays a record, and has it stored.
func (s *Step) Write(record Record) {
	if err := s.machine.Replay(record); err != nil {
		panic(fmt.Sprintf("coordinator: a machine cannot replay its own record: %v", err))
	}
	if !s.inRun || !record.joins(s.out.Runs[len(s.out.Runs)-1][0]) {
		s.out.Runs, s.inRun = append(s.out.Runs, nil), true
	}
	last := &s.out.Runs[len(s.out.Runs)-1]
	*last = append(*last, record)
}

// Request asks for work outside the machine, once the step's records, and all before them, are committed.
// Its outcome is a later event. If the machine is dropped first, its successor must ask again from Start.
func (s *Step) Request(request any) { s.out.Requests = append(s.out.Requests, request) }

// Cut says that the records so far make sense without those to come, so that a crash may part them.
// A step that writes without bound must cut, to keep batches small.
func (s *Step) Cut() { s.inRun = false }

// Driver feeds events to a machine and keeps its timers. It is as pure as the machine: the Runtime gives it a
// log and a clock, and a test or a simulation can give it others.
type Driver[M Machine] struct {
	machine M
	timers  timers
}

// NewDriver returns a driver for a machine that has replayed its log. The first event must be its Start.
func NewDriver[M Machine](machine M) *Driver[M] { return &Driver[M]{machine: machine} }

// Run runs one event.
func (d *Driver[M]) Run(now time.Time, event func(M, *Step)) Output {
	step := Step{Now: now, machine: d.machine, timers: &d.timers}
	event(d.machine, &step)
	return step.out
}

// Deadline returns when the next timer is due, if one is set.
func (d *Driver[M]) Deadline() (time.Time, bool) {
	if len(d.timers.heap) == 0 {
		return time.Time{}, false
	}
	return d.timers.heap[0].at, true
}

// FireTimers is the event that runs every timer that is due.
func FireTimers[M Machine](_ M, step *Step) {
	for len(step.timers.heap) > 0 && !step.timers.heap[0].at.After(step.Now) {
		timer := step.timers.heap[0]
		step.Cancel(timer)
		timer.fire(step)
		step.Cut()
	}
}

// PartitionFor returns the partition that holds a group or a transactional id. It is the one that Kafka
// chooses, from Java's hash of the string, since tools work it out for themselves.
func PartitionFor(key string, partitions int32) int32 {
	var hash int32
	for _, r := range key {
		if r > 0xffff {
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}
