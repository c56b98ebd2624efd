// Package sim runs a whole cluster in one goroutine, from one seed: the real controller and the real replication
// rules, on a network that loses, delays, repeats and reorders messages, and on disks that lose what was not synced.
// It checks the safety invariants after every event, and progress once the faults end. Only tests import it.
package sim

import (
	"container/heap"
	"fmt"
	"hash"
	"hash/fnv"
	"math/rand/v2"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

// Sabotage breaks one rule on purpose, to show that the checks can fail.
type Sabotage string

// The rules that can be broken.
const (
	TruncateToHighWatermark Sabotage = "a follower of a new leader truncates to its own high watermark"
	SkipDivergenceCheck     Sabotage = "a leader counts a fetch without comparing epochs"
	CommitAlone             Sabotage = "a leader commits without its followers"
	ClaimCleanStop          Sabotage = "a broker that lost power claims a clean stop"
	ClaimUnsynced           Sabotage = "a follower of a synced topic claims what it has not synced"
)

// Options choose a run.
type Options struct {
	Seed     uint64
	Sabotage Sabotage
	// Trace, if set, is told each fault and each change of the metadata.
	Trace func(line string)
}

// Result sums up a run that broke no invariant.
type Result struct {
	// Digest covers every fault, metadata change and commit, with its time. A seed always gives the same one.
	Digest    uint64
	Committed int
	Elections int
}

// Run plays one seed. The error names the invariant that broke.
func Run(options Options) (Result, error) {
	w := newWorld(options)
	for _, phase := range []func(){w.found, w.storm, w.heal, w.loseOneForGood} {
		if phase(); w.failure != nil {
			return Result{}, fmt.Errorf("seed %d: %w", options.Seed, w.failure)
		}
	}
	result := Result{Digest: w.digest.Sum64()}
	for index, p := range w.topic().Partitions() {
		result.Committed += len(w.committed[index])
		result.Elections += int(p.LeaderEpoch)
	}
	return result, nil
}

const (
	topicName  = "t"
	partitions = 2
	factor     = 3
)

var start = time.Unix(1e9, 0)

type world struct {
	Options
	random  *rand.Rand
	now     time.Time
	events  eventQueue
	nextID  uint64
	digest  hash.Hash64
	failure error

	network network
	quorum  quorum
	brokers []*broker // broker id is at id-1
	// isSynced chooses the durability contract of flush.messages=1.
	isSynced bool
	// damaged is the broker that may have lost acknowledged records. The contracts allow one at a time.
	damaged *broker
	// committed is the truth: what any leader has ever had below its high watermark.
	committed [partitions][]record
}

func newWorld(options Options) *world {
	w := &world{Options: options, random: rand.New(rand.NewPCG(options.Seed, 0)), now: start, digest: fnv.New64a()}
	w.isSynced = w.oneIn(2)
	w.network.cut = map[link]bool{}
	for id := range int32(factor + w.random.IntN(3)) {
		w.brokers = append(w.brokers, &broker{world: w, id: id + 1, disk: w.newDisk()})
	}
	return w
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) within(longest time.Duration) time.Duration {
	return time.Duration(1 + w.random.Int64N(int64(longest)))
}

func (w *world) unique() uint64 {
	w.nextID++
	return w.nextID
}

func (w *world) anyBroker() *broker { return w.brokers[w.random.IntN(len(w.brokers))] }

func (w *world) topic() *metadata.Topic { return w.quorum.image().Topic(topicName) }

func (w *world) note(format string, args ...any) {
	line := fmt.Sprintf("%9.4fs ", w.now.Sub(start).Seconds()) + fmt.Sprintf(format, args...)
	w.digest.Write([]byte(line))
	if w.Trace != nil {
		w.Trace(line)
	}
}

func (w *world) fail(format string, args ...any) {
	if w.failure == nil {
		w.failure = fmt.Errorf("at %v: %s", w.now.Sub(start), fmt.Sprintf(format, args...))
	}
}

func (w *world) after(delay time.Duration, do func()) {
	heap.Push(&w.events, event{at: w.now.Add(delay), order: w.unique(), do: do})
}

// runUntil plays events until done, and reports whether that came within the limit.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	for end := w.now.Add(limit); w.failure == nil && w.now.Before(end); {
		if done() {
			return true
		}
		next := heap.Pop(&w.events).(event)
		w.now = next.at
		next.do()
		w.checkInvariants()
	}
	return false
}

type event struct {
	at    time.Time
	order uint64 // breaks ties
	do    func()
}

type eventQueue []event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at.Before(q[j].at) || q[i].at.Equal(q[j].at) && q[i].order < q[j].order
}

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
