package coordinator

import (
	"container/heap"
	"time"
)

// Timer is an event that a machine has asked for at a later time. The zero value is not set.
// It must not be copied while set.
type Timer struct {
	at       time.Time
	order    uint64 // of timers due at once, the one set first fires first
	position int    // in the heap, from 1; 0 while not set
	fire     func(*Step)
}

// IsSet reports whether the timer is still to fire.
func (t *Timer) IsSet() bool { return t.position != 0 }

// Schedule sets a timer, in place of any time that it was set for.
func (s *Step) Schedule(timer *Timer, after time.Duration, fire func(*Step)) {
	s.timers.set++
	timer.at, timer.order, timer.fire = s.Now.Add(after), s.timers.set, fire
	if timer.IsSet() {
		heap.Fix(&s.timers.heap, timer.position-1)
	} else {
		heap.Push(&s.timers.heap, timer)
	}
}

// Cancel unsets a timer, if it is set.
func (s *Step) Cancel(timer *Timer) {
	if timer.IsSet() {
		heap.Remove(&s.timers.heap, timer.position-1)
	}
}

type timers struct {
	heap timerHeap
	set  uint64 // how many times one was set
}

type timerHeap []*Timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if c := h[i].at.Compare(h[j].at); c != 0 {
		return c < 0
	}
	return h[i].order < h[j].order
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	timer := x.(*Timer)
	*h = append(*h, timer)
	timer.position = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	timer := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	timer.position = 0
	return timer
}
