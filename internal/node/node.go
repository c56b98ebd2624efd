// Package node builds a node from its parts, and owns the order in which they start and stop.
package node

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/api"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/console"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// MetadataDirName is the controller's directory within metadata.log.dir. No partition can have that name.
const MetadataDirName = "metadata"

// handOverTimeout is how long a stopping broker tries to give its leadership away. The quorum may be down.
const handOverTimeout = 5 * time.Second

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

	isStopping atomic.Bool
	stopOnce   sync.Once
	stopErr    error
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

// openFiles is shared by all the nodes of a process, as its limit of descriptors is.
var openFiles = sync.OnceValue(func() *vfs.Cache { return vfs.NewCache(vfs.OS(), maxOpenLogFiles()) })

// DataDirs returns the directories that a node with these settings keeps data in.
func DataDirs(settings *config.Node) (paths []string) {
	if settings.IsBroker {
		paths = slices.Clone(settings.LogDirs)
	}
	isMetadataDir := func(path string) bool { return samePath(path, settings.MetadataLogDir) }
	if settings.IsController && !slices.ContainsFunc(paths, isMetadataDir) {
		paths = append(paths, settings.MetadataLogDir)
	}
	return paths
}

func (n *Node) openDirs() (err error) {
	n.dirs, err = logdirs.Open(logdirs.Options{
		FS: n.options.FS, Paths: DataDirs(n.config), NodeID: n.config.ID, Logger: n.logger, Metrics: n.metrics,
		SyncInterval: n.config.Resolve(nil, nil).Duration("log.flush.interval.ms"),
		OpenFiles:    openFiles(),
		ReserveBytes: n.config.Resolve(nil, nil).Int64("log.dir.reserve.bytes"),
		OnFailure:    func(dir protocol.UUID, _ error) { n.failedDirs <- dir },
	})
	n.wasEmpty = err == nil && n.dirs.ClusterID().IsZero()
	return err
}

func samePath(a, b string) bool {
	absA, errA := filepath.Abs(a)
	absB, errB := filepath.Abs(b)
	return errA == nil && errB == nil && absA == absB
}

func (n *Node) metadataDir() (string, error) {
	dirs := n.dirs.Dirs()
	dir := dirs[slices.IndexFunc(dirs, func(d *logdirs.Dir) bool { return samePath(d.Path(), n.config.MetadataLogDir) })]
	return filepath.Join(dir.Path(), MetadataDirName), dir.Err()
}

func (n *Node) startController() (err error) {
	dir, err := n.metadataDir()
	if err != nil {
		return err
	}
	publicID, err := logdirs.PublicID(n.options.FS, n.config.MetadataLogDir)
	if err != nil {
		return err
	}
	users, err := n.readUsers()
	if err != nil {
		return err
	}
	// The server exists before the controller, which may dial it at once; it takes connections only afterwards.
	var service *api.Service
	started := make(chan struct{})
	n.controllerServer = wire.NewServer(func(c *wire.Conn) wire.Handler { <-started; return service.Accept(c) }, n.logger)
	defer close(started)
	n.controller, err = cluster.StartController(cluster.ControllerOptions{
		Node: n.config, Address: n.ControllerAddress(), Files: n.dirs.Files(),
		Gate: func(caller auth.Caller, req kmsg.Request, answer func() kmsg.Response) kmsg.Response {
			return service.Gate(caller, req, answer) // a request comes only through the service, so that exists by then
		},
		Dir: dir, FirstUsers: users, PublicID: publicID, ClusterID: n.dirs.ClusterID(), Adopt: n.dirs.Adopt,
		Dial: n.dialController, Logger: n.logger, Metrics: n.metrics, Fatal: n.cancel,
	})
	if err != nil {
		return err
	}
	n.users.controller.Store(n.controller)
	n.running.Go(n.keepUsers)
	service = api.NewService(api.ControllerRole, api.Parts{
		Node: n.config, Logger: n.logger, Authorizer: n.security.authorizer, Listeners: n.security.listeners, Controller: n.controller,
	}, n.metrics)
	n.controllerServer.SetDoor(service.Door(maxConnections()))
	for _, l := range n.listeners {
		if l.advertised.Controller {
			n.controllerServer.Listen(l.advertised.Name, l.socket)
		}
	}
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

func (n *Node) comparePublicID() {
	for _, path := range n.DataPaths() {
		if id, _ := logdirs.PublicID(n.options.FS, path); id != "" && id != n.image().PublicClusterID() {
			n.logger.Warn("a directory was formatted with another cluster id than clients see; the id of a cluster's first active controller counts",
				"directory", path, "formatted", id, "cluster", n.image().PublicClusterID())
		}
	}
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

// DataPaths returns the full paths of the data directories.
func (n *Node) DataPaths() (paths []string) {
	for _, dir := range n.dirs.Dirs() {
		paths = append(paths, dir.Path())
	}
	return paths
}

// WasEmpty reports whether the node found no cluster's data when it started.
func (n *Node) WasEmpty() bool { return n.wasEmpty }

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
