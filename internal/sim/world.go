// Package sim runs a whole cluster and its clients in one thread, from one seed: the real controller, replication
// rules, logs and coordinators, on a network that loses, delays, repeats and reorders messages, and on disks that lose
// what was not synced. It checks the safety invariants after every event, and progress once the faults end.
// It is no part of the product's binary. docs/testing.md says what is real here and what is a model.
package sim

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"
)

// Options choose a run.
type Options struct {
	Seed     uint64
	Sabotage Sabotage
	// Trace, if set, is told each fault, each change of the metadata, each commit and what the clients hear.
	Trace func(line string)
}

// Result sums up a run.
type Result struct {
	// Digest covers the time of every event and every batch that a leader wrote. A seed always gives the same one.
	Digest uint64
	Counts Counts
}

// Run plays one seed. The error names the invariant that broke.
func Run(options Options) (Result, error) {
	w := newWorld(options)
	defer w.stopClients()
	for _, phase := range []func(){w.found, w.storm, w.heal, w.loseOneForGood, w.auditAll} {
		if w.play(phase); w.failure != nil {
			return w.Result, fmt.Errorf("seed %d: %w", options.Seed, w.failure)
		}
	}
	return w.Result, nil
}

func (w *world) play(phase func()) {
	defer func() {
		if cause := recover(); cause != nil {
			w.fail("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	phase()
}

var start = time.Unix(1e9, 0)

type world struct {
	Options
	Result
	plan    plan
	random  *rand.Rand
	now     time.Time
	events  eventQueue
	nextID  uint64
	failure error

	network    network
	quorum     quorum
	brokers    []*broker // broker id is at id-1
	partitions []*partition
	// These are among partitions. A coordinator's is nil unless a client needs it.
	data                  []*partition
	transactions, offsets *partition

	isStormy bool
	// damaged is the broker that may have lost acknowledged records. The contracts allow one at a time.
	damaged *broker

	clients []*client
	seats   []*seat
	members []*member // of the one group, while their processes run
	inputs  int32     // the partitions that the group shares out
	history history
}

func newWorld(options Options) *world {
	w := &world{Options: options, random: rand.New(rand.NewPCG(options.Seed, 0)), now: start}
	w.plan, w.history = w.newPlan(), newHistory()
	for id := range w.plan.brokers {
		b := &broker{world: w, id: id + 1, disk: w.newDisk(), skew: w.within(2*w.plan.skew+1) - w.plan.skew}
		w.brokers = append(w.brokers, b)
	}
	return w
}

// oneIn is never true of 0.
func (w *world) oneIn(n int) bool { return n > 0 && w.random.IntN(n) == 0 }

func (w *world) within(longest time.Duration) time.Duration {
	return time.Duration(1 + w.random.Int64N(int64(longest)))
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) unique() uint64 {
	w.nextID++
	return w.nextID
}

// digest is a round of FNV-1a, on a whole word.
func (w *world) digest(word uint64) { w.Digest = (w.Digest ^ word) * 1099511628211 }

func (w *world) note(format string, args ...any) {
	if w.Trace != nil {
		w.Trace(fmt.Sprintf("%9.4fs ", w.now.Sub(start).Seconds()) + fmt.Sprintf(format, args...))
	}
}

func (w *world) fail(format string, args ...any) {
	if w.failure == nil {
		w.failure = fmt.Errorf("at %v: %s", w.now.Sub(start).Round(100*time.Microsecond), fmt.Sprintf(format, args...))
	}
}

// must is for calls that no fault of the simulation gives a reason to fail.
func (w *world) must(err error) {
	if err != nil {
		panic(err)
	}
}
