package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// ControllerOptions describe a node's controller.
type ControllerOptions struct {
	Node *config.Node
	// Address is the advertised controller address, or empty for a quorum of one with no listener.
	Address string
	Files   *vfs.Cache
	// Dir is the quorum's alone. It is made if need be.
	Dir string
	// PublicID is the id to show clients, if this controller founds the cluster. If empty, that is the cluster's own.
	PublicID string
	// FirstUsers are the users of a cluster that this controller founds.
	FirstUsers []metadata.User
	// Gate gives the answer to a forwarded request, as far as its caller's rights go. It may be nil.
	Gate func(caller auth.Caller, req kmsg.Request, answer func() kmsg.Response) kmsg.Response
	// ClusterID is the id in the node's directories, or zero. Adopt is given the quorum's once it is known.
	ClusterID protocol.UUID
	Adopt     func(protocol.UUID) error
	Dial      wire.Dialer
	Logger    *slog.Logger
	Metrics   prometheus.Registerer
	// Fatal is told why the controller cannot go on. It must not wait for Close.
	Fatal func(error)
}

// Controller is a member of the metadata quorum. While it leads, it is the active controller.
type Controller struct {
	options ControllerOptions
	quorum  *quorum.Quorum
	history *history

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// active is the term in which this controller decides, or nil. activity tells of its changes.
	active   atomic.Pointer[term]
	activity signal
	metrics  controllerMetrics
}

// StartController opens the directory and returns. The quorum is found or founded in the background.
func StartController(options ControllerOptions) (*Controller, error) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	c := &Controller{options: options, history: newHistory()}
	node, settings := options.Node, options.Node.Static()
	var err error
	c.quorum, err = quorum.Open(quorum.Options{
		NodeID: node.ID, Address: options.Address, IsBroker: node.IsBroker, Rack: node.Rack,
		Voters: node.Voters, Bootstrap: node.Bootstrap,
		Files: options.Files, Dir: options.Dir, ClusterID: options.ClusterID, Adopt: options.Adopt,
		Tick:          max(minTick, settings.Duration("controller.quorum.election.timeout.ms")/10),
		SnapshotBytes: settings.Int64("metadata.log.max.record.bytes.between.snapshots"),
		Machine:       &machine{history: c.history, c: c},
		Dial:          options.Dial, Logger: options.Logger, Fatal: options.Fatal,
	})
	if err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.registerMetrics()
	c.quorum.Start()
	if settings.Bool("controller.quorum.auto.join.enable") {
		c.workers.Go(c.autoJoin)
	}
	return c, nil
}

// machine is the controller as the quorum sees it.
type machine struct {
	*history
	c    *Controller
	term *term
}

func (m *machine) Lead(number quorum.Term) {
	m.term = newTerm(m.c, number)
	m.c.workers.Go(m.term.run)
}

func (m *machine) Resign() { m.term.cancel() }

// Image returns the latest committed image that this controller knows.
func (c *Controller) Image() *metadata.Image { return c.history.image.Load() }

// HasLeader reports whether the controller knows the quorum's leader.
func (c *Controller) HasLeader() bool { return c.quorum.View().Leader != nil }

// IsLoaded reports whether the controller has, since it started, caught up with a leader. Until then its image may be
// far older than when it stopped.
func (c *Controller) IsLoaded() bool {
	return c.quorum.HasCaughtUp() && !c.Image().ClusterID().IsZero()
}

// Changed is closed when there is a newer image than Image returns afterwards.
func (c *Controller) Changed() <-chan struct{} { return c.history.grown.next() }

// Ready waits until the controller knows a leader and has the cluster's metadata.
func (c *Controller) Ready(ctx context.Context) error {
	for {
		view, grown := c.quorum.View(), c.history.grown.next()
		if view.Leader != nil && c.IsLoaded() {
			return nil
		}
		select {
		case <-view.Changed:
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.ctx.Done():
			return errClosed
		}
	}
}

var errClosed = errors.New("the node is stopping")

// StepDown prepares a clean stop: an active controller hands over to another voter, and waits a moment for that.
func (c *Controller) StepDown() { c.quorum.StepDown() }

// Close stops at once. Requests that are being served end.
func (c *Controller) Close() error {
	err := c.quorum.Close()
	c.cancel()
	c.workers.Wait()
	return err
}
