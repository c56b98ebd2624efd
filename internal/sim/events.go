package sim

import (
	"container/heap"
	"time"
)

type event struct {
	at    time.Duration // since the start
	order uint64        // breaks ties
	do    func()
}

// eventQueue is a heap. It is kept with heap.Fix alone, since Push and Pop would allocate for each event.
type eventQueue struct {
	heap.Interface // nil, in the place of those two
	events         []event
	elapsed        time.Duration
}

func (q *eventQueue) Len() int      { return len(q.events) }
func (q *eventQueue) Swap(i, j int) { q.events[i], q.events[j] = q.events[j], q.events[i] }

func (q *eventQueue) Less(i, j int) bool {
	a, b := &q.events[i], &q.events[j]
	return a.at < b.at || a.at == b.at && a.order < b.order
}

func (q *eventQueue) take() event {
	next, last := q.events[0], len(q.events)-1
	q.events[0], q.events = q.events[last], q.events[:last]
	if last > 0 {
		heap.Fix(q, 0)
	}
	q.elapsed = next.at
	return next
}

func (w *world) after(delay time.Duration, do func()) {
	q := &w.events
	q.events = append(q.events, event{at: q.elapsed + max(delay, 0), order: w.unique(), do: do})
	heap.Fix(q, len(q.events)-1)
}

// runUntil plays events until done, and reports whether that came within the limit.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	const patience = 16 // events between two looks at done
	for end := w.events.elapsed + limit; w.failure == nil && w.events.elapsed < end; {
		if w.Counts[Events]%patience == 0 && done() {
			return true
		}
		next := w.events.take()
		w.now = start.Add(next.at)
		w.digest(uint64(next.at))
		w.Counts[Events]++
		next.do()
		w.checkInvariants()
	}
	return false
}

func (w *world) runFor(d time.Duration) { w.runUntil(d, func() bool { return false }) }
