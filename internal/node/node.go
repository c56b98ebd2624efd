// Package node builds a node from its parts, and owns the order in which they start and stop.
package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/console"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// Options configure a Node. Only Config and Logger are needed.
type Options struct {
	Config *config.Node
	Logger *slog.Logger
	FS     vfs.FS
	Dial   wire.Dialer
}

// Node is a running broker, controller, or both.
type Node struct {
	options Options
	config  *config.Node
	logger  *slog.Logger
	metrics *prometheus.Registry

	dirs      *logdirs.Set
	wasEmpty  bool
	listeners []boundListener
	security  security
	users     earlyUsers
	// httpSocket and httpServer are nil without an HTTP listener.
	httpSocket  net.Listener
	httpServer  *console.Server
	httpTLS     *auth.Listener // nil for plain HTTP
	httpFailure error          // why the default address could not be had

	controller       *cluster.Controller
	controllerServer *wire.Server
	broker           *broker

	// ctx ends when the node begins to stop, or meets a fault that it cannot go on after.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	ready   chan struct{}
	// failedDirs holds the directories that went offline, until the controller is told.
	failedDirs chan protocol.UUID

	hasCaughtUp atomic.Bool
	isStopping  atomic.Bool
	stopOnce    sync.Once
	stopErr     error
}

// errStopped is the cause of a stop that was asked for.
var errStopped = errors.New("the node was stopped")

// Start opens the data directories, binds the listeners and starts the node's parts. It does not wait for the
// cluster: see Ready.
func Start(options Options) (*Node, error) {
	n := newNode(options)
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	if err := n.start(); err != nil {
		n.Kill()
		return nil, err
	}
	for _, warning := range n.config.Warnings {
		n.logger.Warn(warning)
	}
	for _, note := range n.config.Notes {
		n.logger.Info(note)
	}
	n.warnOfOpenListeners()
	n.running.Go(n.becomeReady)
	if n.config.Chroot != "" {
		n.running.Go(n.watchForZooKeeper)
	}
	return n, nil
}

func newNode(options Options) *Node {
	if options.FS == nil {
		options.FS = vfs.OS()
	}
	if options.Dial == nil {
		options.Dial = wire.DialTCP
	}
	return &Node{
		options: options, config: options.Config, logger: options.Logger, metrics: prometheus.NewRegistry(),
		ready: make(chan struct{}), failedDirs: make(chan protocol.UUID, len(options.Config.LogDirs)+1),
	}
}

func (n *Node) start() error {
	if err := n.secure(); err != nil {
		return err
	}
	if err := n.refuseZooKeeper(); err != nil {
		return err
	}
	// Ports come first, so that a taken one leaves no new directory behind.
	if err := n.bind(); err != nil {
		return err
	}
	if err := n.bindHTTP(); err != nil {
		return err
	}
	if err := n.openDirs(); err != nil {
		return err
	}
	if n.config.IsController {
		if err := n.startController(); err != nil {
			return err
		}
	}
	if n.config.IsBroker {
		if err := n.startBroker(); err != nil {
			return err
		}
	}
	n.serveHTTP()
	return nil
}

func (n *Node) becomeReady() {
	await := n.controller.Ready
	if n.broker != nil {
		await = n.broker.member.Ready
	}
	slow := time.AfterFunc(5*time.Second, func() {
		if n.broker == nil || n.broker.member.BrokerEpoch() < 0 { // else it is opening its logs
			n.logger.Warn("not serving yet: waiting for a majority of the controllers (for all of them, at a cluster's first start)")
		}
	})
	defer slow.Stop()
	if err := await(n.ctx); err != nil {
		n.cancel(err)
		return
	}
	if n.broker != nil {
		n.broker.serve(n.listeners)
	}
	n.comparePublicID()
	n.warnOfOpenConsole()
	close(n.ready)
}

// Ready waits until the node has joined its cluster and serves requests.
func (n *Node) Ready(ctx context.Context) error {
	select {
	case <-n.ready:
		return nil
	case <-n.ctx.Done():
		return context.Cause(n.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Done is closed when the node begins to stop, or cannot go on. Stop then returns why.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Metrics returns the node's registry.
func (n *Node) Metrics() *prometheus.Registry { return n.metrics }

// Stop hands the node's leadership to other brokers, syncs its logs and marks them clean. It returns the fault
// that ended the node, if one did.
func (n *Node) Stop() error {
	n.isStopping.Store(true)
	n.stopOnce.Do(func() {
		if n.broker != nil {
			n.broker.handOver(n.ctx)
		}
		n.stopErr = n.stop(n.ctx.Err() == nil)
	})
	return n.stopErr
}

// Kill stops the node as its cluster sees a crash: with no hand-over, and no mark of a clean stop.
func (n *Node) Kill() {
	n.stopOnce.Do(func() { n.stopErr = n.stop(false) })
}

func (n *Node) stop(isClean bool) error {
	n.cancel(errStopped)
	n.closeHTTP()
	n.running.Wait()
	var errs []error
	if cause := context.Cause(n.ctx); !errors.Is(cause, errStopped) {
		errs = append(errs, cause)
	}
	cleanEpoch := int64(-1)
	if n.broker != nil {
		errs = append(errs, n.broker.stop(n.listeners))
		if isClean {
			cleanEpoch = n.broker.cleanEpoch
		}
	}
	if n.controller != nil {
		if isClean {
			n.controller.StepDown()
		}
		n.controllerServer.Close()
		errs = append(errs, n.controller.Close())
	}
	for _, l := range n.listeners {
		l.socket.Close()
	}
	if n.dirs != nil {
		errs = append(errs, n.dirs.Close(cleanEpoch))
	}
	return errors.Join(errs...)
}

func (n *Node) image() *metadata.Image {
	if n.broker != nil {
		return n.broker.member.Image()
	}
	return n.controller.Image()
}
