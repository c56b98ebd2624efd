package coordinator

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
)

// Check decides whether a producer's records, or its marker, may be appended to a leader's log.
type Check func(log *commitlog.Log, leaderEpoch int32) error

// CallChecked is Call for an event that writes in a producer's name. The log alone knows the producers' epochs, and
// a machine cannot take a record back, so the log is asked first. If check fails, the event does not run.
func CallChecked[M Machine, T any](ctx context.Context, r *Runtime[M], index int32, check Check, event func(M, *Step) T) (T, error) {
	var none, answer T
	s, err := r.loadedShard(ctx, index)
	if err != nil {
		return none, err
	}
	until, err := s.runChecked(check, func(machine M, step *Step) { answer = event(machine, step) })
	if err == nil {
		err = s.awaitCommit(ctx, until)
	}
	if err != nil {
		return none, err
	}
	return answer, nil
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
