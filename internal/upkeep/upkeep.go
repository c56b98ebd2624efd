// Package upkeep does a broker's background work on its logs: retention, cleaning, the scrub, repair, and moves
// between directories. Each has a goroutine of its own, so that none waits for another.
// docs/concepts.md and docs/production.md describe them.
package upkeep

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// Controller takes a broker's word on a replica to the active controller, trying until ctx ends.
type Controller interface {
	Place(ctx context.Context, placed controller.Placed, partitionEpoch int32) error
}

// Options configure an Upkeep.
type Options struct {
	NodeID   int32
	Replicas *replica.Set
	Dirs     *logdirs.Set
	Dial     wire.Dialer
	// Copied asks the cluster's standby how far it has each compacted partition.
	Copied  func(context.Context) func(protocol.PartitionID) int64
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Upkeep is the running work.
type Upkeep struct {
	Options
	controller Controller

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	wakeRetention, wakeCleaner, wakeMender, wakeMover chan struct{}
	// applied is nudged by each change of the metadata, for the move that awaits one.
	applied chan struct{}

	mu    sync.Mutex
	moves map[protocol.PartitionID]*Move
	// complaints are the failures that have been logged, and have not yet passed.
	complaints map[task]string

	metrics metrics
}

type task struct {
	work      string
	partition protocol.PartitionID
}

// New returns an Upkeep that does nothing until Start.
func New(options Options) *Upkeep {
	u := &Upkeep{
		Options: options, moves: map[protocol.PartitionID]*Move{}, complaints: map[task]string{},
		wakeRetention: make(chan struct{}, 1), wakeCleaner: make(chan struct{}, 1), wakeMender: make(chan struct{}, 1),
		wakeMover: make(chan struct{}, 1), applied: make(chan struct{}, 1),
	}
	u.ctx, u.cancel = context.WithCancel(context.Background())
	u.metrics = newMetrics(u)
	return u
}

// Start begins the work.
func (u *Upkeep) Start(c Controller) {
	u.controller = c
	for _, loop := range []func(){u.retainForever, u.cleanForever, u.scrubForever, u.mendForever, u.moveForever} {
		u.running.Go(loop)
	}
}

// Apply follows the replicas' own Apply.
func (u *Upkeep) Apply(delta *metadata.Delta) {
	if delta.Before.Broker(u.NodeID) == nil {
		u.resumeMoves()
	} else if delta.ConfigChanged || slices.ContainsFunc(delta.Topics, func(t metadata.TopicChange) bool { return t.Before != nil && t.ConfigChanged }) {
		flow.Nudge(u.wakeRetention)
		flow.Nudge(u.wakeCleaner)
	}
	if len(u.Replicas.Offline()) > 0 {
		flow.Nudge(u.wakeMender)
	}
	flow.Nudge(u.applied)
	u.withdraw(func(t task) bool { return u.Replicas.Held(t.partition) == nil })
}

// Close ends the work, and waits for it.
func (u *Upkeep) Close() {
	u.cancel()
	u.running.Wait()
}

// rest waits for a time or a signal, and reports whether it was the signal.
func (u *Upkeep) rest(longest time.Duration, wake <-chan struct{}) (isWoken bool) {
	timer := time.NewTimer(longest)
	defer timer.Stop()
	select {
	case <-wake:
		return true
	case <-timer.C:
	case <-u.ctx.Done():
	}
	return false
}

// report logs a failure once for as long as it lasts, and reports whether there was none. That the log has been
// closed, cut or moved meanwhile is not worth a line.
func (u *Upkeep) report(work string, p *replica.Partition, err error) (succeeded bool) {
	t := task{work, p.ID()}
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case err == nil:
		delete(u.complaints, t)
	case u.ctx.Err() == nil && !errors.Is(err, kerr.NotLeaderForPartition) && u.complaints[t] != err.Error():
		u.complaints[t] = err.Error()
		u.Logger.Error(work+" failed", "partition", p.Name().String(), "error", err)
	}
	return err == nil
}

// withdraw forgets the complaints about work that is no longer wanted.
func (u *Upkeep) withdraw(isOver func(task) bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.complaints, func(t task, _ string) bool { return isOver(t) })
}

// pace returns a Pace that holds work to a rate, which may change meanwhile, and ends it with the Upkeep.
func (u *Upkeep) pace(bytesPerSecond func() float64) commitlog.Pace {
	const stepBytes, credit = 64 << 10, 100 * time.Millisecond
	var throttle flow.Throttle
	var unchargedBytes int
	charge := func(bytes int) time.Duration {
		now := time.Now()
		throttle.SetRate(bytesPerSecond(), credit, now)
		return throttle.Charge(bytes, now)
	}
	return func(bytes int) error {
		if unchargedBytes += bytes; unchargedBytes >= stepBytes {
			for rest := charge(unchargedBytes); rest > 0 && flow.Pause(u.ctx, rest); {
				rest = charge(0)
			}
			unchargedBytes = 0
		}
		return u.ctx.Err()
	}
}

// described returns a partition as the metadata has it, or nil.
func (u *Upkeep) described(id protocol.PartitionID) *metadata.Partition {
	if topic := u.Replicas.Image().TopicByID(id.TopicID); topic != nil {
		return topic.Partition(id.Partition)
	}
	return nil
}
