package sim

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/coordinator"
)

type step = coordinator.Step

// shard runs a coordinator's machine on a partition, by the rules of coordinator.Runtime but without its goroutines.
type shard[M coordinator.Machine] struct {
	*replica
	role        role[M]
	leaderEpoch int32
	machine     M
	driver      *coordinator.Driver[M] // nil until it has loaded
	alarmAt     time.Time              // zero while the alarm is off
	isRetired   bool
}

// role is what sets one kind of coordinator apart.
type role[M coordinator.Machine] interface {
	newMachine() M
	// send carries out a request of the machine.
	send(s *shard[M], request any)
	// describe returns what records hold of a machine's state, given that of the live one.
	describe(machine, live M) any
	// check runs after each event.
	check(s *shard[M])
}

// coordinate starts the coordinator of an internal topic's partition.
func (r *replica) coordinate() {
	switch r.partition {
	case r.transactions:
		r.txns = newShard(r, txnRole{r.world})
	case r.offsets:
		r.groups = newShard(r, groupRole{r.world})
	}
}

func newShard[M coordinator.Machine](r *replica, role role[M]) *shard[M] {
	s := &shard[M]{replica: r, role: role, leaderEpoch: r.leader.Epoch()}
	r.later(r.within(100*time.Millisecond), s.load)
	return s
}

func (s *shard[M]) clock() time.Time { return s.now.Add(s.skew) }

// replay builds a new machine from a replica's log.
func replay[M coordinator.Machine](r *replica, role role[M]) M {
	machine := role.newMachine()
	var target coordinator.Machine = machine
	if r.Sabotage == LoadWithoutMarkers {
		target = markerless{machine}
	}
	_, err := coordinator.Load(context.Background(), r.log.Log, target)
	r.must(err)
	return machine
}

type markerless struct{ coordinator.Machine }

func (m markerless) Replay(record coordinator.Record) error {
	if record.Marker != nil {
		return nil
	}
	return m.Machine.Replay(record)
}

func (s *shard[M]) load() {
	if s.isRetired {
		return
	}
	s.note("%v: broker %d loads up to %d", s.partition, s.id, s.log.EndOffset())
	if cleaned, _ := s.log.WantCleaned(0); cleaned > 0 {
		s.Counts[CompactedLoads]++
	}
	s.machine = replay(s.replica, s.role)
	s.driver = coordinator.NewDriver(s.machine)
	out := s.driver.Run(s.clock(), M.Start)
	if s.Counts[PreparedFailovers] += len(out.Requests); s.Sabotage == NeverResendMarkers {
		out.Requests = nil
	}
	s.carryOut(out)
}

// retire takes nil.
func (s *shard[M]) retire() {
	if s != nil {
		s.isRetired = true
	}
}

// unavailable says why a shard, which may be nil, serves no request now.
func (s *shard[M]) unavailable() error {
	switch {
	case s == nil || s.isRetired:
		return kerr.NotCoordinator
	case s.driver == nil:
		return kerr.CoordinatorLoadInProgress
	}
	return nil
}

func (s *shard[M]) handle(event func(M, *step)) {
	if s.unavailable() == nil {
		s.carryOut(s.driver.Run(s.clock(), event))
	}
}

func (s *shard[M]) carryOut(out coordinator.Output) {
	for _, records := range out.Runs {
		b, err := coordinator.BuildBatch(records, batch.None, s.clock().UnixMilli())
		s.must(err)
		if err := s.writeInternal(b); err != nil {
			s.reload(err)
			break
		}
	}
	for _, send := range out.Replies {
		send()
	}
	if s.isRetired {
		return
	}
	for _, request := range out.Requests {
		s.dispatch(request, s.log.EndOffset())
	}
	s.setAlarm()
	s.role.check(s)
}

// reload drops a machine that is ahead of its log.
func (s *shard[M]) reload(cause error) {
	if !isTransient(cause) {
		s.fail("%v: the log refuses what its coordinator has already replayed: %v", s.partition, cause)
	}
	s.Counts[FailedCoordinatorWrites]++
	s.retire()
	s.later(s.within(2*time.Second), func() {
		if s.leader != nil && s.leader.Epoch() == s.leaderEpoch {
			s.coordinate()
		}
	})
}

func (s *shard[M]) dispatch(request any, endOffset int64) {
	if s.Sabotage == MarkBeforeCommit {
		endOffset = 0
	}
	s.awaitCommit(endOffset, func(err error) {
		if err == nil {
			s.ifServing(0, func() { s.role.send(s, request) })
		} else {
			s.ifServing(s.within(requestTimeout), func() { s.dispatch(request, endOffset) })
		}
	})
}

func (s *shard[M]) ifServing(delay time.Duration, work func()) {
	s.later(delay, func() {
		if !s.isRetired {
			work()
		}
	})
}

func (s *shard[M]) setAlarm() {
	at, ok := s.driver.Deadline()
	if !ok || !s.alarmAt.IsZero() && !at.Before(s.alarmAt) {
		return
	}
	s.alarmAt = at
	s.ifServing(at.Sub(s.clock()), func() {
		if s.alarmAt.Equal(at) {
			s.alarmAt = time.Time{}
			s.handle(coordinator.FireTimers[M])
		}
	})
}

// decided is a coordinator's answer, with the end of its log when it gave it.
type decided[T any] struct {
	answer    T
	endOffset int64
}

// await runs an event, and passes its answer on once all before it is committed.
func await[M coordinator.Machine, T any](s *shard[M], reply func(decided[T], error), event func(M, *step, coordinator.Reply[T])) {
	if err := s.unavailable(); err != nil {
		refuse(reply, err)
		return
	}
	s.handle(func(machine M, st *step) {
		event(machine, st, func(answer T) {
			held := decided[T]{answer, s.log.EndOffset()}
			switch {
			case s.isRetired:
				refuse(reply, kerr.NotCoordinator)
			case s.Sabotage == ReplyBeforeCommit:
				reply(held, nil)
			default:
				s.awaitCommit(held.endOffset, func(err error) { reply(held, err) })
			}
		})
	})
}

// decide is await for an event that has its answer at once.
func decide[M coordinator.Machine, T any](s *shard[M], reply func(decided[T], error), event func(M, *step) (T, error)) {
	var refusal error
	await(s, func(d decided[T], err error) {
		if err == nil {
			err = refusal
		}
		reply(d, err)
	}, func(machine M, st *step, send coordinator.Reply[T]) {
		var answer T
		answer, refusal = event(machine, st)
		send.Send(st, answer)
	})
}
