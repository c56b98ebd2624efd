package quorum

import (
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

const (
	heartbeatTicks = 2
	electionTicks  = 15
	// snapshotEntries bounds the entries that a restart replays, however small they are.
	snapshotEntries = 20_000
	// keptEntries stay in memory behind a snapshot, for a follower that is only a little behind.
	keptEntries = 64
)

// node is the state of the one goroutine that drives Raft. It never waits for the disk or the network, so a slow
// sync delays commits but not heartbeats.
type node struct {
	q      *Quorum
	id     uint64
	quorum state // the ids and founders; the rest of it is the writer's
	raft   *raft.RawNode
	memory *raft.MemoryStorage
	writer *writer

	members []Member // replaced, never written to
	applied uint64
	// Since the last snapshot:
	newEntries int
	newBytes   int64

	peers  map[uint64]*peer
	heard  map[uint64]time.Time
	sender map[uint64]Member // as each node described itself

	leader, lastLeader uint64
	// leading is the term in which the Machine was told to lead, or 0. Only then is anything proposed.
	leading     uint64
	proposals   []chan<- error // in log order
	changing    chan<- error   // a change of members that is not yet applied
	candidates  []candidate
	lastRemoved *Member
	hurry       hurry
}

func newNode(q *Quorum) (*node, error) {
	n := &node{
		q: q, id: q.self.raftID(), quorum: q.store.state,
		peers: map[uint64]*peer{}, heard: map[uint64]time.Time{}, sender: map[uint64]Member{},
	}
	snap, memory, err := q.store.load()
	if err != nil {
		return nil, err
	}
	n.memory = memory
	if err := n.restore(snap); err != nil {
		return nil, err
	}
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID: n.id, Storage: storage{memory, n}, Applied: snap.Index, Logger: raftLogger{q.options.Logger},
		HeartbeatTick: heartbeatTicks, ElectionTick: electionTicks, PreVote: true, CheckQuorum: true,
		AsyncStorageWrites: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
		MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 64, MaxInflightBytes: 32 << 20,
	})
	if err != nil {
		return nil, err
	}
	n.writer = &writer{q: q, memory: memory, wake: make(chan struct{}, 1)}
	q.spawn(n.writer.run)
	return n, nil
}

func (n *node) run() error {
	defer n.resign()
	ticker := time.NewTicker(n.q.options.Tick)
	defer ticker.Stop()
	n.startHurry()
	for n.q.ctx.Err() == nil {
		for n.tend(); n.raft.HasReady(); n.tend() {
			if err := n.handle(n.raft.Ready()); err != nil {
				return err
			}
		}
		ticks := ticker.C
		if n.leading != 0 && len(n.members) == 1 {
			ticks = nil // there is no one to time
		}
		select {
		case call := <-n.q.calls:
			call(n)
		case <-ticks:
			n.tick()
		case <-n.hurry.next:
			n.campaign()
		case <-n.q.ctx.Done():
		}
	}
	return nil
}

func (n *node) tend() {
	n.tendMembers()
	n.tendCandidates()
}

func (n *node) tick() {
	n.raft.Tick()
	if n.leader == n.id {
		n.resignIfAlone()
	}
	// A learner never stands for election, and so would believe in a silent leader for good.
	if n.leader != raft.None && n.leader != n.id && time.Since(n.heard[n.leader]) > 2*electionTicks*n.q.options.Tick {
		_ = n.raft.ForgetLeader() // it cannot fail
	}
}

func (n *node) handle(ready raft.Ready) error {
	status := n.raft.BasicStatus()
	if status.RaftState != raft.StateLeader || status.GetTerm() != n.leading {
		n.resign()
	}
	if status.Lead != n.leader {
		n.setLeader(status.Lead)
	}
	for _, m := range ready.Messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			n.writer.enqueue(write{message: m})
		case raft.LocalApplyThread:
			if err := n.apply(m.GetEntries()); err != nil {
				return err
			}
			n.deliver(m.GetResponses())
		default:
			n.send(m)
		}
	}
	if !n.q.caughtUp.Load() && n.leader != raft.None && n.applied >= status.GetCommit() {
		// What a new leader calls committed is behind until an entry of its own term is.
		if term, err := n.memory.Term(n.applied); err == nil && term == status.GetTerm() {
			n.q.caughtUp.Store(true)
			n.publish()
		}
	}
	return nil
}

func (n *node) setLeader(id uint64) {
	if n.leader != raft.None {
		n.lastLeader = n.leader
	}
	n.leader = id
	n.publish()
}

// deliver passes on the messages that waited for a write or for entries to be applied.
func (n *node) deliver(messages []*pb.Message) {
	for _, m := range messages {
		if m.GetTo() != n.id {
			n.send(m)
			continue
		}
		// A snapshot counts as applied once Raft hears that it is stored, so the Machine gets it first.
		if m.GetType() == pb.MsgStorageAppendResp && m.GetSnapshot().GetMetadata().GetIndex() > n.applied {
			snap, err := decodeSnapshot(m.GetSnapshot().GetData())
			if err == nil {
				err = n.restore(snap)
			}
			if err != nil {
				n.q.fail(err)
				return
			}
		}
		_ = n.raft.Step(m) // it refuses only messages from a node that is no member, which do not matter
	}
}

func (n *node) apply(entries []*pb.Entry) error {
	for _, entry := range entries {
		var err error
		switch {
		case entry.GetType() != pb.EntryNormal:
			err = n.applyChange(entry.GetData())
		case len(entry.GetData()) > 0:
			if err = n.q.options.Machine.Apply(entry.GetIndex(), entry.GetData()); err == nil && len(n.proposals) > 0 {
				n.proposals[0] <- nil
				n.proposals = n.proposals[1:]
			}
		default:
			if status := n.raft.BasicStatus(); status.RaftState == raft.StateLeader && status.GetTerm() == entry.GetTerm() && n.leading == 0 {
				n.lead(entry.GetTerm())
			}
		}
		if err != nil {
			return fmt.Errorf("applying entry %d: %w", entry.GetIndex(), err)
		}
		n.applied = entry.GetIndex()
		n.newEntries++
		n.newBytes += int64(len(entry.GetData()))
	}
	if n.newEntries >= snapshotEntries || n.newBytes >= n.q.options.SnapshotBytes {
		n.newEntries, n.newBytes = 0, 0
		n.takeSnapshot(entries[len(entries)-1].GetTerm())
	}
	return nil
}

func (n *node) lead(number uint64) {
	n.leading = number
	term := Term{Number: number, Predecessor: -1}
	if m, ok := n.member(n.lastLeader); ok && n.lastLeader != n.id {
		term.Predecessor, term.LastHeard = m.NodeID, n.heard[n.lastLeader]
	}
	for _, m := range n.members {
		if !m.Voter {
			n.heard[m.raftID()] = time.Now() // learners spoke only to the former leader
		}
	}
	n.warnOfVoters()
	n.q.options.Machine.Lead(term)
}

func (n *node) resign() {
	if n.leading == 0 {
		return
	}
	n.q.options.Machine.Resign()
	for _, done := range n.proposals {
		done <- ErrNotLeader
	}
	if n.changing != nil {
		n.changing <- ErrNotLeader
	}
	n.leading, n.proposals, n.changing = 0, nil, nil
}

// member finds a node by Raft id. A new learner knows its leader only from that leader's messages.
func (n *node) member(id uint64) (Member, bool) {
	for _, m := range n.members {
		if m.raftID() == id {
			return m, true
		}
	}
	m, ok := n.sender[id]
	return m, ok
}

func (n *node) publish() {
	var leader *Member
	if m, ok := n.member(n.leader); ok {
		leader = &n.reachable([]Member{m})[0]
	}
	n.q.publish(n.quorum, n.reachable(n.members), leader)
}
