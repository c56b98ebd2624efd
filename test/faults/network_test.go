//go:build linux

package faults

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/wire"
)

// party is one end of a connection: a node's id, or a client's negative number.
type party int

const (
	anyClient party = -1
	// stranger has closed its socket before it could be told who it was.
	stranger party = 0
)

// rule impairs the bytes that go from one party to another, whichever of them has dialled.
type rule struct {
	from, to party
	delay    time.Duration // 0 holds them until the rule is lifted, even if their sender has given up by then
	severs   bool          // what was held is lost, with its connection
	lifted   chan struct{}
}

func (p party) covers(other party) bool { return p == other || p == anyClient && other < 0 }

// network stands between all nodes and clients: each address that a node advertises is a gate to its real one.
type network struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	rules []*rule
	pids  map[party]int
	// owners gives the node by the port from which it has dialled, as of scanned.
	owners  map[int]party
	scanned time.Time
}

func newNetwork() *network {
	n := &network{pids: map[party]int{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// close ends all connections. The gates must be shut.
func (n *network) close() {
	n.cancel()
	n.running.Wait()
}

// impose adds a rule, and returns what lifts it.
func (n *network) impose(r rule) (lift func()) {
	r.lifted = make(chan struct{})
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(slices.Clone(n.rules), &r)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rules = slices.DeleteFunc(slices.Clone(n.rules), func(other *rule) bool { return other == &r })
		close(r.lifted)
	}
}

// dialer is a client's, which shows who it is by its address on loopback.
func (client party) dialer(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(-client))}}).DialContext(ctx, "tcp", address)
}

// openGate carries connections from address to a node's target. Once it is closed it refuses them, as a dead node does.
func (n *network) openGate(node party, address, target string) (net.Listener, error) {
	gate, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	n.running.Go(func() {
		for near, err := gate.Accept(); err == nil; near, err = gate.Accept() {
			n.running.Go(func() { n.join(near, node, target) })
		}
	})
	return gate, nil
}

func (n *network) join(near net.Conn, node party, target string) {
	accepted := time.Now()
	defer near.Close()
	far, err := wire.DialTCP(n.ctx, target)
	if err != nil {
		return
	}
	sever := func() { near.Close(); far.Close() }
	defer sever()
	defer context.AfterFunc(n.ctx, sever)()
	caller := sync.OnceValue(func() party { return n.identify(near.RemoteAddr().(*net.TCPAddr), accepted) })
	var both sync.WaitGroup
	both.Go(func() {
		n.carry(near, far, sever, func(r *rule) bool { return r.to == node && r.from.covers(caller()) })
	})
	n.carry(far, near, sever, func(r *rule) bool { return r.from == node && r.to.covers(caller()) })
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
		if r.delay > 0 {
			time.Sleep(r.delay)
		} else if <-r.lifted; r.severs {
			return false
		}
	}
	return true
}

func (n *network) setProcess(node party, pid int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pids[node] = pid
}

// identify tells a client by its address, and a node by the process that holds the socket.
func (n *network) identify(peer *net.TCPAddr, accepted time.Time) party {
	if last := peer.IP.To4()[3]; last != 1 {
		return -party(last)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.scanned.Before(accepted) {
		n.scanned, n.owners = time.Now(), portOwners(n.pids)
	}
	if owner, ok := n.owners[peer.Port]; ok {
		return owner
	}
	return stranger
}

func portOwners(pids map[party]int) map[int]party {
	bySocket, byPort := map[string]party{}, map[int]party{}
	for node, pid := range pids {
		dir := fmt.Sprintf("/proc/%d/fd/", pid)
		entries, _ := os.ReadDir(dir) // none if it is dead
		for _, entry := range entries {
			if target, err := os.Readlink(dir + entry.Name()); err == nil {
				bySocket[target] = node
			}
		}
	}
	table, _ := os.ReadFile("/proc/net/tcp")
	for line := range strings.Lines(string(table)) {
		const localAddress, inode = 1, 9
		fields := strings.Fields(line)
		if node, ok := bySocket["socket:["+fields[inode]+"]"]; ok {
			_, hex, _ := strings.Cut(fields[localAddress], ":")
			port, _ := strconv.ParseInt(hex, 16, 32)
			byPort[int(port)] = node
		}
	}
	return byPort
}
