package coordinator

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// shard is one machine, loaded once from one partition in one leader epoch. It is never repaired: when the
// epoch ends or a write fails it is retired, and its machine and timers go with it.
type shard[M Machine] struct {
	runtime   *Runtime[M]
	index     int32
	partition Partition
	epoch     int32

	loaded   chan struct{}   // closed once driver and settings are set
	ctx      context.Context // ends when the shard is retired
	cancel   context.CancelFunc
	retired  <-chan struct{}
	failures atomic.Int32 // loads and appends that have failed since the last append that did not
	alarm    *time.Timer  // rings for the machine's next timer
	settings Settings
	loadTime time.Duration
	cause    string // why the shard before this one was dropped, if it failed

	postedMu sync.Mutex // apart from mu, so that posting never waits for a long event
	posted   []func(M, *Step)

	checkedMu sync.Mutex // held from a Check until what it allowed is in the log; taken before mu

	mu      sync.Mutex
	driver  *Driver[M]
	alarmAt time.Time // zero while the alarm is off
	queue   []*write  // not yet appended, oldest first
	last    *write    // the newest write, whether queued, appended or done; nil before the first
	writing bool      // some goroutine is working through queue

	// endOffset is where the log ends if it holds just what the machine has replayed, less what is queued.
	// After loading, only the goroutine that is writing touches it.
	endOffset int64
}

func (r *Runtime[M]) newShard(index int32, partition Partition, epoch int32) *shard[M] {
	s := &shard[M]{runtime: r, index: index, partition: partition, epoch: epoch, loaded: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.retired = s.ctx.Done()
	s.alarm = time.AfterFunc(time.Hour, func() { r.spawn(s.ring) })
	s.alarm.Stop()
	return s
}

// retire is called once, by whoever takes the shard out of the runtime's map.
func (s *shard[M]) retire() {
	s.cancel()
	s.alarm.Stop()
}

func (s *shard[M]) post(event func(M, *Step)) {
	s.postedMu.Lock()
	defer s.postedMu.Unlock()
	s.posted = append(s.posted, event)
}

func (s *shard[M]) takePosted() []func(M, *Step) {
	s.postedMu.Lock()
	defer s.postedMu.Unlock()
	posted := s.posted
	s.posted = nil
	return posted
}

// run runs an event, unless the shard is retired, and sees that its records get appended.
func (s *shard[M]) run(event func(M, *Step)) {
	mustWrite := s.runLocked(event)

	// The first write needs no hand-off. Those that queue up behind it must not keep this caller.
	if mustWrite && s.writeNext() {
		s.runtime.spawn(func() {
			for s.writeNext() {
			}
		})
	}
}

var errBug = errors.New("an event met a bug")

// runLocked reports whether the caller is now the one who writes. If the event panics, the machine may be half
// changed, so it is loaded again; the panic goes on to end the request.
func (s *shard[M]) runLocked(event func(M, *Step)) (mustWrite bool) {
	hasEnded := false
	s.mu.Lock()
	defer func() {
		if !hasEnded {
			s.cancel() // at once, so that no other event meets this machine
		}
		if s.mu.Unlock(); !hasEnded {
			s.runtime.reload(s, errBug)
		}
	}()
	if !isClosed(s.retired) {
		for _, posted := range s.takePosted() {
			s.step(posted)
		}
		s.step(event)
		s.setAlarm()
		mustWrite = len(s.queue) > 0 && !s.writing
		s.writing = s.writing || mustWrite
	}
	hasEnded = true
	return mustWrite
}

func (s *shard[M]) step(event func(M, *Step)) {
	out := s.driver.Run(time.Now(), event)
	for _, records := range out.Runs {
		s.enqueue(records)
	}
	for _, send := range out.Replies {
		send()
	}
	for _, request := range out.Requests {
		s.dispatch(request)
	}
}

// setAlarm only ever moves the alarm forward, so heartbeats, which put timers off, cost nothing here.
func (s *shard[M]) setAlarm() {
	at, ok := s.driver.Deadline()
	if !ok || !s.alarmAt.IsZero() && !at.Before(s.alarmAt) {
		return
	}
	s.alarmAt = at
	s.alarm.Reset(time.Until(at))
	if isClosed(s.retired) { // retire does not take mu, so its Stop may have come first
		s.alarm.Stop()
	}
}

func (s *shard[M]) ring() {
	s.run(func(machine M, step *Step) {
		s.alarmAt = time.Time{}
		FireTimers(machine, step)
	})
}
