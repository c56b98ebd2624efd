package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// loadPatience is how long a request waits for a partition to load. Most loads take less, and a client that
// is told to come back sleeps longer than they take.
const loadPatience = 500 * time.Millisecond

// Call runs an event on a partition's machine, and returns its answer once all that the answer may depend on
// is committed. The error is one that a coordinator's clients know, or that of ctx. After an error the event
// may or may not have taken effect.
func Call[M Machine, T any](ctx context.Context, r *Runtime[M], index int32, event func(M, *Step) T) (T, error) {
	return Await(ctx, r, index, func(machine M, step *Step, reply Reply[T]) {
		reply.Send(step, event(machine, step))
	})
}

// Await is Call for an event that may be answered during a later one, as JoinGroup is. The event itself runs
// before Await returns, or never.
func Await[M Machine, T any](ctx context.Context, r *Runtime[M], index int32, event func(M, *Step, Reply[T])) (T, error) {
	var none T
	s, err := r.loadedShard(ctx, index)
	if err != nil {
		return none, err
	}
	type held struct {
		answer T
		until  *write
	}
	answered := make(chan held, 1)
	s.run(func(machine M, step *Step) {
		event(machine, step, func(answer T) { answered <- held{answer, s.barrier()} })
	})
	h, err := receive(ctx, answered, s.retired)
	if err == nil {
		err = s.awaitCommit(ctx, h.until)
	}
	if err != nil {
		return none, err
	}
	return h.answer, nil
}

func (s *shard[M]) awaitCommit(ctx context.Context, w *write) error {
	if _, err := receive(ctx, w.done, s.retired); err != nil {
		return err
	}
	return clientError(w.err)
}

// receive waits for a value, and prefers one that is there to the shard's end.
func receive[T any](ctx context.Context, values <-chan T, retired <-chan struct{}) (value T, err error) {
	defer protocol.BeginWait(ctx).End()
	select {
	case value = <-values:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	case <-retired:
	}
	select {
	case value = <-values:
		return value, nil
	default:
		return value, kerr.NotCoordinator
	}
}

func (r *Runtime[M]) loadedShard(ctx context.Context, index int32) (*shard[M], error) {
	var patience <-chan time.Time
	for {
		r.mu.RLock()
		s := r.shards[index]
		r.mu.RUnlock()
		if s == nil {
			return nil, kerr.NotCoordinator
		}
		if isClosed(s.loaded) {
			return s, nil
		}
		if patience == nil {
			patience = time.After(loadPatience)
			defer protocol.BeginWait(ctx).End()
		}
		select {
		case <-s.loaded:
		case <-s.retired:
		case <-patience:
			if s.failures.Load() > 0 {
				return nil, kerr.CoordinatorNotAvailable
			}
			return nil, kerr.CoordinatorLoadInProgress
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// clientError turns a partition's error into one on which a client looks for its coordinator and tries again.
func clientError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.NotLeaderForPartition), errors.Is(err, kerr.KafkaStorageError):
		return kerr.NotCoordinator
	default:
		return kerr.CoordinatorNotAvailable
	}
}
