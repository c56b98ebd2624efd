package quorum

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/wire"
)

// hurry stands for election ahead of Raft's timer, when it is known that no one leads: at start, and when the
// leader's process is gone. Voters take turns by node id, so that they do not split the vote. Pre-vote makes a
// needless attempt harmless.
type hurry struct {
	next     <-chan time.Time
	attempts int
	term     uint64 // at the last attempt
}

const (
	hurryAttempts = 6
	hurryTurn     = 40 * time.Millisecond
)

func (n *node) startHurry() {
	turn := 0
	for _, m := range n.members {
		if m.Voter && m.NodeID < n.q.self.NodeID && m.raftID() != n.leader {
			turn++
		}
	}
	n.hurry = hurry{next: time.After(time.Duration(turn) * hurryTurn), term: n.raft.BasicStatus().GetTerm()}
}

func (n *node) campaign() {
	status := n.raft.BasicStatus()
	if status.Lead != raft.None || n.hurry.attempts == hurryAttempts {
		n.hurry = hurry{}
		return
	}
	// A new term shows an election under way, which may only be waiting for a disk.
	isVoter := slices.ContainsFunc(n.members, func(m Member) bool { return m.Voter && m.is(n.q.self) })
	if isVoter && status.GetTerm() == n.hurry.term {
		_ = n.raft.Campaign() // it cannot fail
	}
	n.hurry = hurry{next: time.After(hurryTurn * 3 / 2 << n.hurry.attempts), attempts: n.hurry.attempts + 1, term: status.GetTerm()}
}

// abandon gives up on a leader that is known not to lead any more.
func (n *node) abandon(leader uint64) {
	if n.raft.BasicStatus().Lead == leader {
		n.startHurry()
		_ = n.raft.ForgetLeader() // it cannot fail
	}
}

// connectionLost looks whether the node that a connection came from was the leader, and is dead.
func (n *node) connectionLost(from Member) {
	id, q := from.raftID(), n.q
	if id != n.leader {
		return
	}
	addresses := n.addresses(from)
	q.spawn(func() {
		if Refuses(q.ctx, q.options.Dial, addresses[0]) {
			q.post(q.ctx, func(n *node) { n.abandon(id) })
		}
	})
}

// resignIfAlone spares a leader whose followers' processes are gone the wait for its timer, and with it all whose
// requests wait for a commit. Raft has no call to step down, so its clock is run forward to the quorum check.
func (n *node) resignIfAlone() {
	voters, gone := 0, 0
	for _, m := range n.members {
		if p := n.peers[m.raftID()]; m.Voter {
			voters++
			if p != nil && p.refused.Load() && time.Since(n.heard[p.id]) > 2*heartbeatTicks*n.q.options.Tick {
				gone++
			}
		}
	}
	for i := 0; voters-gone <= voters/2 && i < 2*electionTicks && n.raft.BasicStatus().RaftState == raft.StateLeader; i++ {
		n.raft.Tick()
	}
}

func isRefusal(err error) bool {
	const windowsRefused = syscall.Errno(10061)
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, windowsRefused)
}

// Refuses reports whether the address refuses connections, as that of a dead process on a live machine does. It
// tries for a moment, since a dying process may close its listener after its other sockets.
func Refuses(ctx context.Context, dial wire.Dialer, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for delay := 10 * time.Millisecond; ; delay *= 2 {
		conn, err := dial(ctx, address)
		if err == nil {
			conn.Close()
		} else if isRefusal(err) {
			return true
		}
		if !flow.Pause(ctx, delay) {
			return false
		}
	}
}

// transferLeadership picks the voter that is furthest along.
func (n *node) transferLeadership() error {
	var best *Member
	for _, m := range n.members {
		peer := n.peers[m.raftID()]
		if m.Voter && peer != nil && !peer.failing.Load() && n.inTouch(m) && (best == nil || n.matched(m) > n.matched(*best)) {
			best = &m
		}
	}
	if best == nil {
		return errors.New("no other voter is in touch")
	}
	n.raft.TransferLeader(best.raftID())
	return nil
}

// StepDown hands the leadership, if this node has it, to another voter. It waits only a moment for that.
func (q *Quorum) StepDown() {
	leads := func(view *View) bool { return view.Leader != nil && view.Leader.is(q.self) }
	if !leads(q.View()) {
		return
	}
	ctx, cancel := context.WithTimeout(q.ctx, 3*q.options.Tick)
	defer cancel()
	if q.ask(ctx, func(n *node, done chan<- error) { done <- n.transferLeadership() }) != nil {
		return
	}
	for view := q.View(); leads(view); view = q.View() {
		select {
		case <-view.Changed:
		case <-ctx.Done():
			return
		}
	}
}
