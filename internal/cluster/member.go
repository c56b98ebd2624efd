package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Local is the broker that a Member serves. Both methods are called from one goroutine.
type Local interface {
	// Apply is given each change, in order, before Member.Image shows it. The first leads from the empty image to
	// one that holds this run's registration.
	Apply(delta *metadata.Delta)
	// LogEnd says where a replica's log ends, after Apply has taken its leader away. For a replica that was never
	// written that is (-1, 0, true); ok is false for one that cannot be read.
	LogEnd(id protocol.PartitionID) (lastEpoch int32, endOffset int64, ok bool)
}

// MemberOptions describe one run of a broker.
type MemberOptions struct {
	Node      *config.Node
	Endpoints []metadata.Endpoint
	// Dirs are the data directories that are online. FailedDirs says that there are others.
	Dirs       []protocol.UUID
	FailedDirs bool
	// ClusterID is the id in the directories, or zero. Adopt is given the cluster's before anything is applied.
	ClusterID protocol.UUID
	Adopt     func(protocol.UUID) error
	// CleanBrokerEpoch is the epoch of the last run if that stopped cleanly, else -1.
	CleanBrokerEpoch int64
	// Lost lists the replicas that were written here and are gone.
	Lost []protocol.PartitionID
	// Found lists those in a directory that does not know of having written them.
	Found []controller.Placed
	// LocalController is the address of the controller in this process, if there is one.
	LocalController *string
	Dial            wire.Dialer
	Local           Local
	Logger          *slog.Logger
	Metrics         prometheus.Registerer
	// Fatal is told, at most once, why the broker cannot go on. It must not wait for Close.
	Fatal func(error)
}

// Member is a broker's part in the cluster. While no controller is active it keeps its last image.
type Member struct {
	options MemberOptions
	uplink  *uplink

	ctx     context.Context // its cause says why the member has stopped
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	failed  sync.Once

	epoch   atomic.Int64
	image   atomic.Pointer[metadata.Image]
	applied signal
	beatNow chan struct{}

	mu         sync.Mutex
	failedDirs []protocol.UUID
	// logEnds holds the replicas here whose partition has no leader. logEndsVersion counts its changes.
	logEnds        map[protocol.PartitionID]controller.LogEnd
	logEndsVersion int

	producerIDs producerIDs
}

// Join returns at once. The broker registers and catches up in the background.
func Join(options MemberOptions) (*Member, error) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	addresses := slices.Clone(options.Node.Bootstrap)
	for _, voter := range options.Node.Voters {
		addresses = append(addresses, voter.Address)
	}
	if local := options.LocalController; local != nil {
		addresses = slices.Insert(slices.DeleteFunc(addresses, func(address string) bool { return address == *local }), 0, *local)
	}
	if len(addresses) == 0 {
		return nil, errors.New("a broker needs a controller: set controller.quorum.bootstrap.servers or controller.quorum.voters")
	}
	m := &Member{
		options: options, beatNow: make(chan struct{}, 1), logEnds: map[protocol.PartitionID]controller.LogEnd{},
		producerIDs: producerIDs{turn: make(chan struct{}, 1)},
		uplink: &uplink{
			dial: options.Dial, clientID: fmt.Sprintf("klamm-broker-%d", options.Node.ID), clusterID: options.ClusterID,
			listed: addresses, byClientPorts: options.Node.Chroot != "", addresses: addresses, next: addresses[0], attempts: map[*attempt]bool{},
		},
	}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.epoch.Store(-1)
	m.image.Store(metadata.Empty())
	m.registerMetrics()
	m.workers.Go(func() {
		if err := m.register(); err != nil {
			m.fail(err)
			return
		}
		m.workers.Go(func() { m.fail(m.follow()) })
		m.fail(m.beat())
	})
	return m, nil
}

func (m *Member) fail(err error) {
	m.failed.Do(func() {
		if m.ctx.Err() == nil {
			m.cancel(err)
			m.options.Fatal(err)
		}
	})
}

// Image returns the latest image that the broker has applied.
func (m *Member) Image() *metadata.Image { return m.image.Load() }

// BrokerEpoch returns the epoch of this run's registration, or -1 before it has one.
func (m *Member) BrokerEpoch() int64 { return m.epoch.Load() }

func (m *Member) run() run { return run{m.options.Node.ID, m.BrokerEpoch()} }

func (m *Member) isUnfencedIn(image *metadata.Image) bool {
	b := image.Broker(m.options.Node.ID)
	return b != nil && b.Epoch == m.BrokerEpoch() && !b.Fenced
}

// Ready waits until the broker is unfenced, and has applied that.
func (m *Member) Ready(ctx context.Context) error { return m.AwaitImage(ctx, m.isUnfencedIn) }

// ReportFailedDir has the controller move leadership away from a directory's replicas.
func (m *Member) ReportFailedDir(id protocol.UUID) {
	m.mu.Lock()
	m.failedDirs = append(m.failedDirs, id)
	m.mu.Unlock()
	flow.Nudge(m.beatNow)
}

// Close stops the member, and waits for an Apply that is under way.
func (m *Member) Close() error {
	m.cancel(errClosed)
	m.workers.Wait()
	m.uplink.close()
	return nil
}

// AwaitImage waits until the broker has applied an image of which done reports true.
func (m *Member) AwaitImage(ctx context.Context, done func(*metadata.Image) bool) error {
	bounded, cancel := either(ctx, m.ctx)
	defer cancel()
	if m.applied.await(bounded, func() bool { return done(m.Image()) }) == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), context.Cause(m.ctx))
}

// Recheck has every AwaitImage ask its done again, for one that also looks at something else.
func (m *Member) Recheck() { m.applied.notify() }
