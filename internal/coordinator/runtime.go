package coordinator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/flow"
)

// Partition is a replicated partition that this broker leads.
type Partition interface {
	Log() *commitlog.Log
	// AppendInternal fails unless this broker leads in that epoch, with enough replicas in sync.
	AppendInternal(b batch.Batch, leaderEpoch int32) (endOffset int64, err error)
	// AwaitCommit calls done once, on any goroutine and perhaps before it returns: with nil when the high
	// watermark has reached endOffset in that epoch. done does not block.
	AwaitCommit(endOffset int64, leaderEpoch int32, deadline time.Time, done func(error))
}

// Settings are read each time a partition is loaded.
type Settings struct {
	CommitTimeout time.Duration // how long a reply waits for the high watermark
	Codec         batch.Codec
}

// Options configures a Runtime.
type Options[M Machine] struct {
	Name       string // "group", for logs and metrics
	NewMachine func() M
	Settings   func() Settings
	// Send carries out a machine's request, on a goroutine of its own, and returns the event that tells the
	// machine. It keeps trying until ctx ends, with the machine, and then returns nil.
	Send    func(ctx context.Context, request any, leaderEpoch int32) (outcome func(M, *Step))
	Logger  *slog.Logger          // nil for none
	Metrics prometheus.Registerer // nil for none
}

// Runtime runs a machine for each partition that it is told to lead. Events run on their callers' goroutines,
// so a partition that is loaded and idle has none.
type Runtime[M Machine] struct {
	options Options[M]
	metrics metrics
	workers sync.WaitGroup

	mu     sync.RWMutex // never held while a shard's lock is taken
	shards map[int32]*shard[M]
	closed bool
}

// New returns a runtime that leads nothing yet.
func New[M Machine](options Options[M]) *Runtime[M] {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler)).With("coordinator", options.Name)
	r := &Runtime[M]{options: options, shards: map[int32]*shard[M]{}}
	r.metrics = newMetrics(options.Metrics, options.Name, func() int { return len(r.Indexes()) })
	return r
}

// Lead loads a partition, in the background, and then serves it. It is called again for each new epoch.
func (r *Runtime[M]) Lead(index int32, partition Partition, leaderEpoch int32) {
	next := r.newShard(index, partition, leaderEpoch)
	r.mu.Lock()
	old := r.shards[index]
	if r.closed || old != nil && old.partition == partition && old.epoch == leaderEpoch {
		r.mu.Unlock()
		return
	}
	r.replace(old, next)
	r.mu.Unlock()

	if log := partition.Log(); log != nil && log.StartOffset() == log.EndOffset() {
		next.load()
	} else {
		r.spawn(next.load)
	}
}

// replace puts next in the place of old, which may be nil. The caller holds mu.
func (r *Runtime[M]) replace(old, next *shard[M]) {
	if old != nil {
		old.retire()
		next.posted = old.takePosted()
	}
	r.shards[next.index] = next
}

// reload drops a shard whose machine no longer matches the log, and loads another after a pause. The pause
// grows while the fault lasts, and with the cost of loading, so that a lasting fault cannot keep a core busy.
func (r *Runtime[M]) reload(old *shard[M], cause error) {
	next := r.newShard(old.index, old.partition, old.epoch)
	next.failures.Store(old.failures.Load() + 1)
	next.cause = cause.Error()
	r.mu.Lock()
	if r.shards[old.index] != old {
		r.mu.Unlock()
		return
	}
	r.replace(old, next)
	r.mu.Unlock()

	r.metrics.reloads.Inc()
	isNews := next.failures.Load() == 1 || next.cause != old.cause
	if isNews && !errors.Is(cause, kerr.NotLeaderForPartition) {
		r.options.Logger.Warn("a coordinator's partition failed, and will be loaded again", "partition", old.index, "error", cause)
	}
	repeats := min(next.failures.Load()-1, 6)
	pause := 20*time.Millisecond<<repeats + old.loadTime*time.Duration(repeats)
	r.spawn(func() {
		if flow.Pause(next.ctx, pause) {
			next.load()
		}
	})
}

// Resign stops serving a partition. Its waiting requests get NOT_COORDINATOR.
func (r *Runtime[M]) Resign(index int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.shards[index]; s != nil {
		s.retire()
		delete(r.shards, index)
	}
}

// Close resigns every partition, and waits for the work in the background.
func (r *Runtime[M]) Close() {
	r.mu.Lock()
	r.closed = true
	for _, s := range r.shards {
		s.retire()
	}
	clear(r.shards)
	r.mu.Unlock()
	r.workers.Wait()
}

// spawn runs work on a goroutine that Close waits for, unless Close has begun.
func (r *Runtime[M]) spawn(work func()) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if !r.closed {
		r.workers.Go(work)
	}
}

// Indexes returns the partitions that are led, loaded or not, in order.
func (r *Runtime[M]) Indexes() []int32 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.shards))
}

// Peek lets read see each machine that is loaded, in turn. It waits for no commit, so it serves measurements only.
func (r *Runtime[M]) Peek(read func(M)) {
	r.mu.RLock()
	shards := slices.Collect(maps.Values(r.shards))
	r.mu.RUnlock()
	for _, s := range shards {
		if isClosed(s.loaded) {
			s.run(func(machine M, _ *Step) { read(machine) })
		}
	}
}

// Post gives an event to every machine, without blocking. Each runs it, once loaded, before any request that
// comes after this call.
func (r *Runtime[M]) Post(event func(M, *Step)) {
	r.mu.RLock()
	shards := slices.Collect(maps.Values(r.shards))
	for _, s := range shards {
		s.post(event)
	}
	r.mu.RUnlock()
	r.spawn(func() {
		for _, s := range shards {
			if isClosed(s.loaded) { // if not, loading ends by running what was posted
				s.run(func(M, *Step) {})
			}
		}
	})
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
