package rig

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// Faulty is a cluster in the test's process, over real sockets, whose disks can lose power and whose followers can
// be cut off from their leaders.
type Faulty struct {
	*node.LocalCluster
	t     testing.TB
	onLog atomic.Pointer[func(line string)]

	mu    sync.Mutex
	disks map[int]*vfs.Mem
	cut   map[link]bool
	open  map[link][]net.Conn
}

// link is the connections that one node makes to one address.
type link struct {
	from int
	to   string
}

// NewFaulty starts a cluster that ends with the test. Settings may be nil.
func NewFaulty(t testing.TB, brokers int, settings func(id int) map[string]string) *Faulty {
	t.Helper()
	return NewFaultyFrom(t, 0, brokers, settings)
}

// NewFaultyFrom is NewFaulty with idBase added to each node.id. Its methods still count the nodes from 1.
func NewFaultyFrom(t testing.TB, idBase, brokers int, settings func(id int) map[string]string) *Faulty {
	t.Helper()
	c := &Faulty{t: t, disks: map[int]*vfs.Mem{}, cut: map[link]bool{}, open: map[link][]net.Conn{}}
	var err error
	c.LocalCluster, err = node.StartLocal(Context(t), node.LocalOptions{
		Brokers: brokers, IDBase: idBase, Dir: "/klamm", Settings: settings, Logger: slog.New(slog.NewTextHandler(watchedLog{c}, nil)),
		Prepare: func(id int, options *node.Options) { options.FS, options.Dial = c.Disk(id), c.dialer(id) },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// OnLog has act see each line that a node logs, before that node goes on. It may be nil.
func (c *Faulty) OnLog(act func(line string)) { c.onLog.Store(&act) }

type watchedLog struct{ *Faulty }

func (w watchedLog) Write(line []byte) (int, error) {
	if act := w.onLog.Load(); act != nil && *act != nil {
		(*act)(string(line))
	}
	return w.t.Output().Write(line)
}

// Conn returns a new connection to a broker.
func (c *Faulty) Conn(id int) *Conn { return Dial(c.t, c.Address(id)) }

// Restart starts stopped nodes and waits until they serve.
func (c *Faulty) Restart(ids ...int) {
	c.t.Helper()
	if err := c.Start(Context(c.t), ids...); err != nil {
		c.t.Fatal(err)
	}
}

// Disk returns a node's disk.
func (c *Faulty) Disk(id int) *vfs.Mem {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.disks[id] == nil {
		c.disks[id] = vfs.NewMem()
	}
	return c.disks[id]
}

// Wipe kills a node and gives it an empty disk.
func (c *Faulty) Wipe(id int) {
	c.Kill(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.disks, id)
}

// PowerCut kills nodes, and leaves on their disks what was synced, and a seeded part of the rest.
func (c *Faulty) PowerCut(seed uint64, ids ...int) {
	for _, id := range ids {
		c.Disk(id).SetFault(func(vfs.Op, string) error { return errors.New("the power is off") })
	}
	for _, id := range ids {
		c.Kill(id)
		crashed := c.Disk(id).Crash(seed + uint64(id))
		c.mu.Lock()
		c.disks[id] = crashed
		c.mu.Unlock()
	}
}

// Cut keeps the followers from reaching a leader's broker port. They stay in touch with the controllers.
func (c *Faulty) Cut(leader int, followers ...int) { c.CutFrom(c.Address(leader), followers...) }

// CutFrom keeps nodes from reaching an address, which may be of another cluster.
func (c *Faulty) CutFrom(address string, ids ...int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		l := link{from: id, to: address}
		c.cut[l] = true
		for _, socket := range c.open[l] {
			socket.Close()
		}
		delete(c.open, l)
	}
}

// Heal undoes every Cut.
func (c *Faulty) Heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.cut)
}

func (c *Faulty) dialer(id int) wire.Dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		socket, err := wire.DialTCP(ctx, address)
		if err != nil {
			return nil, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		l := link{from: id, to: address}
		if c.cut[l] {
			socket.Close()
			return nil, errors.New("the link is cut")
		}
		c.open[l] = append(c.open[l], socket)
		return socket, nil
	}
}
