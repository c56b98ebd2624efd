// Package link copies topics from other clusters, batch for batch, and moves a pair of clusters through switchover,
// failover and failback. docs/mirroring.md describes it for operators.
//
// Every broker copies the mirrored partitions that it leads. The active broker with the lowest id also coordinates:
// it follows the source's topics and groups, and takes a pair's steps. It keeps nothing that matters, since each step
// is a compare-and-swap at the controller, so the next one carries on from the metadata.
package link

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// Groups is what links need of this broker's group coordinator.
type Groups interface {
	CopyOffsets(ctx context.Context, groupID string, copies []group.Copy) error
	// NewMachine returns one that no coordinator runs.
	NewMachine() *group.Machine
}

// Options configure Links.
type Options struct {
	NodeID   int32
	Replicas *replica.Set
	Groups   Groups
	// Dial reaches the other brokers of this cluster, and Connect makes a bare connection to those of another.
	Dial, Connect wire.Dialer
	Logger        *slog.Logger
	Metrics       prometheus.Registerer
}

// Links is one broker's part in all of its cluster's links.
type Links struct {
	Options
	member  *cluster.Member
	brokers *pool

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// isHeld is set while a primary that has just started takes no writes.
	isHeld atomic.Bool
	// peer is the latest image of the other cluster of a pair, while this one is not the primary or has just
	// become it.
	peer        atomic.Pointer[peerImage]
	peerHeardMs atomic.Int64

	mu   sync.Mutex
	runs map[string]*run
	// recent holds a pair's latest images, so that the peer can be sent what has changed since the one that it has.
	recent []*metadata.Image
}

const recentImages = 64

// New returns links that do nothing until Start.
func New(options Options) *Links {
	l := &Links{Options: options, brokers: newPool(options.Dial), runs: map[string]*run{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	options.Metrics.MustRegister(collector{l})
	return l
}

// Apply must come before the replicas take in the same change.
func (l *Links) Apply(delta *metadata.Delta) {
	isPaired := delta.After.StandbyLink() != nil
	if role := delta.After.Role(); isPaired && delta.Before.Index() == 0 && (role == metadata.Primary || role == metadata.Yielding) {
		l.hold(true)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recent = append(l.recent[max(0, len(l.recent)-recentImages):], delta.After); !isPaired {
		l.recent = nil
	}
}

func (l *Links) hold(hold bool) {
	l.isHeld.Store(hold)
	l.Replicas.HoldWrites(hold)
}

// Start runs the links that the metadata has, from now on.
func (l *Links) Start(member *cluster.Member) {
	l.member = member
	l.running.Go(func() {
		for image := metadata.Empty(); l.awaitAfter(l.ctx, image) == nil; {
			image = l.image()
			l.supervise(image)
		}
	})
}

// Close stops all work and waits for it.
func (l *Links) Close() {
	l.cancel()
	l.running.Wait()
	for _, r := range l.allRuns() {
		r.stop()
	}
	l.brokers.close()
}

// supervise gives each link a run with its present addresses and limits.
func (l *Links) supervise(image *metadata.Image) {
	for name, r := range l.allRuns() {
		if link := image.Link(name); link == nil || !r.isFor(link) {
			r.stop()
			l.mu.Lock()
			delete(l.runs, name)
			l.mu.Unlock()
		}
	}
	l.mu.Lock()
	for _, link := range image.Links() {
		if l.runs[link.Name] == nil {
			l.runs[link.Name] = l.startRun(link)
		}
		flow.Nudge(l.runs[link.Name].copier.wake)
	}
	l.mu.Unlock()
	if image.StandbyLink() == nil && l.isHeld.Load() {
		l.hold(false)
	}
	if len(image.Links()) > 0 {
		l.member.Recheck()
	}
}

func (l *Links) allRuns() map[string]*run {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.runs)
}

// runOf waits for the run of a link that the image has.
func (l *Links) runOf(ctx context.Context, name string) (r *run, err error) {
	if waitErr := l.member.AwaitImage(ctx, func(image *metadata.Image) bool {
		link := image.Link(name)
		if link == nil {
			err = errNoLink(image, name)
			return true
		}
		r = l.allRuns()[name]
		return r != nil && r.isFor(link)
	}); waitErr != nil {
		return nil, waitErr
	}
	return r, err
}

func (l *Links) image() *metadata.Image { return l.member.Image() }

func (l *Links) awaitAfter(ctx context.Context, seen *metadata.Image) error {
	return l.member.AwaitImage(ctx, func(image *metadata.Image) bool { return image.Index() > seen.Index() })
}

// awaitFor is AwaitImage for a while at most, and reports whether done came true.
func (l *Links) awaitFor(ctx context.Context, limit time.Duration, done func(*metadata.Image) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return l.member.AwaitImage(ctx, done) == nil
}

// parallelism is how many brokers, groups or partitions a link deals with at a time.
const parallelism = 16
