//go:build linux

package faults

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

// node is a process behind its gates.
type node struct {
	*rig.Process
	site *site
	// gateFor gives the advertised address for each real one.
	gateFor map[string]string
	// hasOwnDisk is true if its data is on a small file system of its own, which takes root.
	hasOwnDisk bool

	// busy is held by the fault that has the process or its disk.
	busy  sync.Mutex
	gates []net.Listener
	// mu guards the process, and isUp.
	mu   sync.Mutex
	isUp bool
	// The metadata is out of date while it shows the broker epoch of an earlier run, or a voter on a wiped disk.
	formerEpoch atomic.Int64
	formerDir   atomic.Value
}

func (n *node) party() party { return party(n.ID) }

func (n *node) String() string { return fmt.Sprint("node ", n.ID) }

// start does not wait for the node to serve.
func (n *node) start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for target, address := range n.gateFor {
		gate, err := n.site.network.openGate(n.party(), address, target, func(caller party) bool {
			return target == n.Address || slices.Contains(parties(n.site.nodes...), caller)
		})
		if err != nil {
			return err
		}
		n.gates = append(n.gates, gate)
	}
	if err := n.Launch(); err != nil {
		return err
	}
	n.site.network.callers.setProcess(n.party(), n.PID())
	n.isUp = true
	return nil
}

// stop calls end, which waits for the process to exit. It reports whether that was running.
func (n *node) stop(end func()) (wasRunning bool) {
	n.mu.Lock()
	wasRunning, n.isUp = n.isUp && !n.HasExited(), false
	n.mu.Unlock()
	end()
	for _, gate := range n.gates {
		gate.Close()
	}
	n.gates = nil
	if last := n.site.last.Load(); last != nil && last.Broker(int32(n.ID)) != nil {
		n.formerEpoch.Store(last.Broker(int32(n.ID)).Epoch)
	}
	return wasRunning
}

func (n *node) hasCrashed() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.isUp && n.HasExited()
}

// direct lends a connection that passes no gate.
func direct[T any](ctx context.Context, address string, timeout time.Duration, use func(context.Context, *wire.Client) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := wire.NewClient(wire.DialTCP, address, "operator")
	defer client.Close()
	return use(ctx, client)
}

// ask sends one request past the gates.
func (n *node) ask(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	return direct(ctx, n.Address, requestTimeout, func(ctx context.Context, c *wire.Client) (kmsg.Response, error) { return c.Request(ctx, req) })
}

func (n *node) link(ctx context.Context, command admin.LinkCommand) (*admin.LinkReport, error) {
	command.Name = "pair"
	return direct(ctx, n.Address, rig.Patience, func(ctx context.Context, c *wire.Client) (*admin.LinkReport, error) {
		return admin.CommandLinks(ctx, c, command)
	})
}

// checkListens returns nil once the node takes connections, which it does before it serves.
func (n *node) checkListens(ctx context.Context) error {
	socket, err := wire.DialTCP(ctx, n.Address)
	if err == nil {
		socket.Close()
	}
	return err
}
