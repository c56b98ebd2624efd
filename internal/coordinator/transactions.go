package coordinator

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
)

// Check decides whether a producer's records, or its marker, may be appended to a leader's log.
type Check func(log *commitlog.Log, leaderEpoch int32) error

// WriteChecked runs an event that writes in a producer's name, and returns the wait for its commit, which fails as
// Call does. The log alone knows the producers' epochs, and a machine cannot take a record back, so the log is asked
// first. If check fails, the event does not run.
func WriteChecked[M Machine](ctx context.Context, r *Runtime[M], index int32, check Check, event func(M, *Step)) (awaitCommit func() error) {
	var until *write
	s, err := r.loadedShard(ctx, index)
	if err == nil {
		until, err = s.runChecked(check, event)
	}
	if err != nil {
		return func() error { return err }
	}
	return func() error { return s.awaitCommit(ctx, until) }
}

// runChecked returns once the event's records are in the log, where the next check will see them.
func (s *shard[M]) runChecked(check Check, event func(M, *Step)) (until *write, err error) {
	s.checkedMu.Lock()
	defer s.checkedMu.Unlock()
	if err := check(s.partition.Log(), s.epoch); err != nil {
		return nil, err
	}
	s.run(func(machine M, step *Step) {
		event(machine, step)
		step.out.Replies = append(step.out.Replies, func() { until = s.barrier() })
	})
	if until == nil {
		return nil, kerr.NotCoordinator
	}
	_, err = receive(context.Background(), until.appended, s.retired)
	return until, err
}
