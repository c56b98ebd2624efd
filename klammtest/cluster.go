// Package klammtest gives a Go test a real Klamm cluster, in the test's process and on free ports of 127.0.0.1.
//
//	cluster := klammtest.NewCluster(t, 3)
//	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
package klammtest

import (
	"context"
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/node"
)

// startTimeout ends the wait for nodes that cannot join, as when too few controllers run.
const startTimeout = time.Minute

// Cluster is a running cluster. Its nodes have the ids 1 to n, and all are brokers. The first three are also the
// controllers, or, of fewer than three, the first. Methods fail the test on an error, so call them from its goroutine.
type Cluster struct {
	t     testing.TB
	local *node.LocalCluster
}

// Option changes the settings of a new cluster.
type Option struct {
	id       *int // nil for every node
	settings map[string]string
}

// WithSettings gives every node these broker settings, by Kafka's names.
func WithSettings(settings map[string]string) Option { return Option{settings: settings} }

// WithNodeSettings gives one node these broker settings, such as its broker.rack.
func WithNodeSettings(id int, settings map[string]string) Option {
	return Option{id: &id, settings: settings}
}

// NewCluster starts n nodes and waits until all serve. The cluster and its data go when the test ends. What the
// nodes log appears in the test's output.
func NewCluster(t testing.TB, n int, options ...Option) *Cluster {
	t.Helper()
	for _, option := range options {
		if option.id != nil {
			checkID(t, *option.id, n)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	local, err := node.StartLocal(ctx, node.LocalOptions{
		Brokers: n, Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Settings: func(id int) map[string]string {
			settings := map[string]string{}
			for _, option := range options {
				if option.id == nil || *option.id == id {
					maps.Copy(settings, option.settings)
				}
			}
			return settings
		},
	})
	if err != nil {
		t.Fatalf("klammtest: %v", err)
	}
	t.Cleanup(local.Close)
	return &Cluster{t: t, local: local}
}

// Addrs returns the host:port of every node, in the order of their ids. A node keeps its address across restarts.
func (c *Cluster) Addrs() []string { return c.local.Addresses() }

// Addr returns the host:port of one node.
func (c *Cluster) Addr(id int) string {
	c.t.Helper()
	return c.local.Address(c.known(id))
}

// Dir returns a node's data directory.
func (c *Cluster) Dir(id int) string {
	c.t.Helper()
	return c.local.Dir(c.known(id))
}

// Stop stops a node as SIGTERM does: it first hands over its leadership. It does nothing to a stopped node.
func (c *Cluster) Stop(id int) {
	c.t.Helper()
	if err := c.local.Stop(c.known(id)); err != nil {
		c.t.Fatalf("klammtest: stopping node %d: %v", id, err)
	}
}

// Kill stops a node without warning, as the cluster sees a crash. It does nothing to a stopped node.
func (c *Cluster) Kill(id int) {
	c.t.Helper()
	c.local.Kill(c.known(id))
}

// Start starts stopped nodes again, on their data, and waits until they serve. That takes a majority of the
// controllers, so name in one call all that are needed for one.
func (c *Cluster) Start(ids ...int) {
	c.t.Helper()
	for _, id := range ids {
		c.known(id)
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	if err := c.local.Start(ctx, ids...); err != nil {
		c.t.Fatalf("klammtest: starting nodes %v: %v", ids, err)
	}
}

func (c *Cluster) known(id int) int {
	c.t.Helper()
	checkID(c.t, id, len(c.local.IDs()))
	return id
}

func checkID(t testing.TB, id, nodes int) {
	t.Helper()
	if id < 1 || id > nodes {
		t.Fatalf("klammtest: there is no node %d: the ids run from 1 to %d", id, nodes)
	}
}
