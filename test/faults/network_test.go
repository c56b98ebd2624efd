//go:build linux

package faults

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/wire"
)

// party is one end of a connection: a node's id, or a client's negative number.
type party int

const anyClient party = -1

// rule impairs the bytes that go from one party to another, whichever of them has dialled.
type rule struct {
	from, to party
	delay    time.Duration // 0 holds them until the rule is lifted, even if their sender has given up by then
	severs   bool          // what was held is lost, with its connection
	lifted   chan struct{}
	hasMet   *atomic.Bool
}

// network stands between all nodes and clients: each address that a node advertises is a gate to its real one.
type network struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	callers callers

	mu    sync.Mutex
	rules []*rule
}

func newNetwork() *network {
	n := &network{}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// close ends all connections. The gates must be shut.
func (n *network) close() {
	n.cancel()
	n.running.Wait()
}

// impose adds a rule, and returns what lifts it. That reports whether any bytes have met the rule.
func (n *network) impose(r rule) (lift func() bool) {
	r.lifted, r.hasMet = make(chan struct{}), new(atomic.Bool)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(slices.Clone(n.rules), &r)
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rules = slices.DeleteFunc(slices.Clone(n.rules), func(other *rule) bool { return other == &r })
		close(r.lifted)
		return r.hasMet.Load()
	}
}

// dialer is a client's, which shows who it is by its address on loopback.
func (client party) dialer(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(-client))}}).DialContext(ctx, "tcp", address)
}

// openGate carries connections from address to a node's target. Once it is closed it refuses them, as a dead node does.
// mayCall rules out those who never dial it.
func (n *network) openGate(node party, address, target string, mayCall func(party) bool) (net.Listener, error) {
	gate, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	n.running.Go(func() {
		for near, err := gate.Accept(); err == nil; near, err = gate.Accept() {
			n.running.Go(func() { n.join(near, node, target, mayCall) })
		}
	})
	return gate, nil
}

func (n *network) join(near net.Conn, node party, target string, mayCall func(party) bool) {
	defer near.Close()
	isFrom := n.callers.identify(near)
	onRequests := func(r *rule) bool { return r.to == node && mayCall(r.from) && isFrom(r.from) }
	onReplies := func(r *rule) bool { return r.from == node && mayCall(r.to) && isFrom(r.to) }
	if !n.await(onRequests) { // the node knows nothing of a dial that has not reached it
		return
	}
	far, err := wire.DialTCP(n.ctx, target)
	if err != nil {
		return
	}
	sever := func() { near.Close(); far.Close() }
	defer sever()
	defer context.AfterFunc(n.ctx, sever)()
	var both sync.WaitGroup
	both.Go(func() { n.carry(near, far, sever, onRequests) })
	n.carry(far, near, sever, onReplies)
	both.Wait()
}

func (n *network) carry(from, to net.Conn, sever func(), applies func(*rule) bool) {
	for buffer := make([]byte, 16<<10); ; {
		size, err := from.Read(buffer)
		if !n.await(applies) {
			sever()
			return
		}
		if err != nil {
			_ = to.(*net.TCPConn).CloseWrite()
			return
		}
		_, _ = to.Write(buffer[:size]) // the other direction sees it if that end has gone
	}
}

// await waits for the rules that apply, and reports whether the bytes may then pass.
func (n *network) await(applies func(*rule) bool) bool {
	n.mu.Lock()
	rules := n.rules
	n.mu.Unlock()
	for _, r := range rules {
		if !applies(r) {
			continue
		}
		if r.hasMet.Store(true); r.delay > 0 {
			time.Sleep(r.delay)
		} else if <-r.lifted; r.severs {
			return false
		}
	}
	return true
}
