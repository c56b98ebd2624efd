package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/klamm-io/klamm/internal/config"
)

// LocalOptions configure a LocalCluster.
type LocalOptions struct {
	Brokers int
	// IDBase is added to each node's number to give its node.id, which the two clusters of a pair must not share.
	IDBase int
	// Dir holds a directory for each node.
	Dir string
	// FirstPort, if set, is broker 1's port, and the others follow it. Otherwise the ports are any free ones.
	FirstPort int
	// WithConsole leaves node 1 the default http.listener. Otherwise no node has one, unless Settings says so.
	WithConsole bool
	// Settings returns what to add to the settings of a node. It may be nil.
	Settings func(id int) map[string]string
	// Prepare may give a node another disk, network or logger each time that it starts. It may be nil.
	Prepare func(id int, options *Options)
	Logger  *slog.Logger
}

// LocalCluster is a whole cluster in this process, on 127.0.0.1. Its nodes have the ids 1 to Brokers. The first
// three are controllers too, or, of fewer than three, the first. It is safe for concurrent use.
type LocalCluster struct {
	options  LocalOptions
	settings []map[string]string // by id-1, as are the next two
	address  []string
	releases []func()

	mu    sync.Mutex
	nodes []*Node // nil while stopped
}

// StartLocal starts a cluster and waits until every broker serves.
func StartLocal(ctx context.Context, options LocalOptions) (*LocalCluster, error) {
	if options.Brokers < 1 {
		return nil, fmt.Errorf("a cluster needs at least one broker, not %d", options.Brokers)
	}
	c := &LocalCluster{options: options, nodes: make([]*Node, options.Brokers)}
	err := c.plan()
	if err == nil {
		err = c.Start(ctx, c.IDs()...)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *LocalCluster) plan() error {
	controllers := 1
	if c.options.Brokers >= 3 {
		controllers = 3
	}
	var voters []string
	for _, id := range c.IDs() {
		address, err := c.pickAddress(c.options.FirstPort, id)
		if err != nil {
			return err
		}
		settings := map[string]string{
			"node.id": strconv.Itoa(c.options.IDBase + id), "process.roles": "broker", "log.dirs": c.Dir(id),
			"listeners": "PLAINTEXT://" + address, "controller.listener.names": "CONTROLLER",
			"log.dir.reserve.bytes": "0", // its data is to be thrown away
			"http.listener":         "",
		}
		if id == 1 && c.options.WithConsole {
			delete(settings, "http.listener")
		}
		if id <= controllers {
			control, err := c.pickAddress(0, id)
			if err != nil {
				return err
			}
			settings["process.roles"] = "broker,controller"
			settings["listeners"] += ",CONTROLLER://" + control
			voters = append(voters, fmt.Sprintf("%d@%s", c.options.IDBase+id, control))
		}
		c.address, c.settings = append(c.address, address), append(c.settings, settings)
	}
	for i, settings := range c.settings {
		if settings["controller.quorum.voters"] = strings.Join(voters, ","); c.options.Settings != nil {
			maps.Copy(settings, c.options.Settings(i+1))
		}
	}
	return nil
}

func (c *LocalCluster) pickAddress(firstPort, id int) (string, error) {
	port := firstPort + id - 1
	if firstPort == 0 {
		free, release, err := ReservePort()
		if err != nil {
			return "", err
		}
		port, c.releases = free, append(c.releases, release)
	}
	return "127.0.0.1:" + strconv.Itoa(port), nil
}

// IDs returns the id of every node, running or not.
func (c *LocalCluster) IDs() (ids []int) {
	for i := range c.options.Brokers {
		ids = append(ids, i+1)
	}
	return ids
}

// Address returns where clients reach a node.
func (c *LocalCluster) Address(id int) string { return c.address[id-1] }

// Addresses returns where clients reach each node.
func (c *LocalCluster) Addresses() []string { return append([]string(nil), c.address...) }

// Dir returns a node's data directory.
func (c *LocalCluster) Dir(id int) string {
	return filepath.Join(c.options.Dir, "node-"+strconv.Itoa(id))
}

// Node returns a running node, or nil.
func (c *LocalCluster) Node(id int) *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[id-1]
}

// Start starts stopped nodes together, as a majority of the controllers may need, and waits until they serve.
func (c *LocalCluster) Start(ctx context.Context, ids ...int) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var starting sync.WaitGroup
	errs := make([]error, len(ids))
	for i, id := range ids {
		starting.Go(func() {
			if err := c.start(ctx, id); err != nil {
				errs[i] = fmt.Errorf("node %d: %w", id, err)
				cancel(errs[i])
			}
		})
	}
	if starting.Wait(); errors.Join(errs...) != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (c *LocalCluster) start(ctx context.Context, id int) error {
	if c.Node(id) != nil {
		return errors.New("it is running already")
	}
	options := Options{Logger: c.options.Logger.With("node", c.options.IDBase+id)}
	var err error
	if options.Config, err = config.Load(config.Sources{Settings: c.settings[id-1]}); err != nil {
		return err
	}
	if c.options.Prepare != nil {
		c.options.Prepare(id, &options)
	}
	n, err := Start(options)
	if err != nil {
		return err
	}
	c.swap(id, n)
	return n.Ready(ctx)
}

func (c *LocalCluster) swap(id int, n *Node) (previous *Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous, c.nodes[id-1] = c.nodes[id-1], n
	return previous
}

// Stop stops a node cleanly, if it runs.
func (c *LocalCluster) Stop(id int) error {
	if n := c.swap(id, nil); n != nil {
		return n.Stop()
	}
	return nil
}

// Kill stops a node without a hand-over, if it runs.
func (c *LocalCluster) Kill(id int) {
	if n := c.swap(id, nil); n != nil {
		n.Kill()
	}
}

// Close kills every node and gives up the ports. It leaves the directories.
func (c *LocalCluster) Close() {
	var stopping sync.WaitGroup
	for _, id := range c.IDs() {
		stopping.Go(func() { c.Kill(id) })
	}
	stopping.Wait()
	for _, release := range c.releases {
		release()
	}
	c.releases = nil
}
