package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// The private requests that Serve takes.
const (
	RaftKey  = wire.FirstPrivateKey
	HelloKey = wire.FirstPrivateKey + 1
)

const (
	clientID = "klamm-quorum"
	// Past queuedMessages for one peer, messages are dropped, and Raft sends them again. MaxInflightBytes bounds
	// their size.
	queuedMessages = 512
	envelopeBytes  = 4 << 20
)

// envelope carries Raft's messages one way. Its reply is empty.
type envelope struct {
	QuorumID protocol.UUID `cbor:"1,keyasint"`
	From     Member        `cbor:"2,keyasint"`
	Messages [][]byte      `cbor:"3,keyasint"`
}

// peer sends to one other node, from a goroutine of its own.
type peer struct {
	id        uint64
	queue     chan *pb.Message
	addresses atomic.Pointer[[]string]
	failing   atomic.Bool // the last attempt failed
	refused   atomic.Bool // and found the port closed
	stop      context.CancelFunc
}

// addresses lists where a member may be reached, best first: by the settings, by its own word, as recorded.
func (n *node) addresses(m Member) []string {
	if m.is(n.q.self) {
		return []string{n.q.self.Address}
	}
	for _, voter := range n.q.options.Voters {
		if voter.ID == m.NodeID {
			return []string{voter.Address}
		}
	}
	said := n.sender[m.raftID()].Address
	if said != "" && m.Address != "" && said != m.Address {
		return []string{said, m.Address}
	}
	return []string{cmp.Or(said, m.Address)} // a recovered quorum records none for its first voter
}

// reachable returns a copy of members with the best address of each.
func (n *node) reachable(members []Member) []Member {
	members = slices.Clone(members)
	for i, m := range members {
		members[i].Address = n.addresses(m)[0]
	}
	return members
}

func (n *node) send(m *pb.Message) {
	p := n.peers[m.GetTo()]
	if p == nil {
		to, ok := n.member(m.GetTo())
		if !ok {
			return
		}
		ctx, stop := context.WithCancel(n.q.ctx)
		p = &peer{id: m.GetTo(), queue: make(chan *pb.Message, queuedMessages), stop: stop}
		p.addresses.Store(new(n.addresses(to)))
		n.peers[p.id] = p
		n.q.spawn(func() { p.run(ctx, n.q) })
	}
	select {
	case p.queue <- m:
	default:
		n.report(p.id, m.GetType() == pb.MsgSnap, errors.New("the queue is full"))
	}
}

func (n *node) dropPeer(id uint64) {
	if p := n.peers[id]; p != nil {
		p.stop()
		delete(n.peers, id)
	}
	if id == n.leader {
		n.abandon(id)
	}
}

func (n *node) report(to uint64, hadSnapshot bool, err error) {
	outcome := raft.SnapshotFinish
	if err != nil {
		outcome = raft.SnapshotFailure
		n.raft.ReportUnreachable(to)
	}
	if hadSnapshot {
		n.raft.ReportSnapshot(to, outcome)
	}
}

func (p *peer) run(ctx context.Context, q *Quorum) {
	client := wire.NewClient(q.options.Dial, (*p.addresses.Load())[0], clientID)
	defer func() { client.Close() }()
	for failures := 0; ; {
		var first *pb.Message
		select {
		case first = <-p.queue:
		case <-ctx.Done():
			return
		}
		messages, sizeBytes, hasSnapshot := p.gather(first)
		// The time allowed grows with the size, at a megabyte a second.
		attempt, cancel := context.WithTimeout(ctx, 10*q.options.Tick+time.Duration(sizeBytes)*time.Microsecond)
		letter := envelope{QuorumID: q.View().ID, From: q.self, Messages: messages}
		err := wire.Exchange(attempt, client, RaftKey, letter, &struct{}{})
		if err != nil && !p.failing.Load() {
			// The connection may be to a process that has since restarted.
			err = wire.Exchange(attempt, client, RaftKey, letter, &struct{}{})
		}
		cancel()
		p.refused.Store(isRefusal(err))
		if p.failing.Store(err != nil); err != nil {
			addresses := *p.addresses.Load()
			failures++
			client.Close()
			client = wire.NewClient(q.options.Dial, addresses[failures%len(addresses)], clientID)
		}
		if err != nil || hasSnapshot {
			q.post(ctx, func(n *node) { n.report(p.id, hasSnapshot, err) })
		}
	}
}

// gather encodes m and the messages that are queued behind it.
func (p *peer) gather(m *pb.Message) (messages [][]byte, sizeBytes int, hasSnapshot bool) {
	for {
		data, _ := proto.Marshal(m) // Raft's messages have no required field or text that could fail
		messages, sizeBytes = append(messages, data), sizeBytes+len(data)
		hasSnapshot = hasSnapshot || m.GetType() == pb.MsgSnap
		if sizeBytes >= envelopeBytes || len(p.queue) == 0 {
			return messages, sizeBytes, hasSnapshot
		}
		m = <-p.queue
	}
}

// Serve answers RaftKey and HelloKey. An error closes the connection.
func (q *Quorum) Serve(conn *wire.Conn, req *wire.Private) (*wire.Private, error) {
	if req.APIKey == HelloKey {
		var question hello
		if err := wire.DecodeCBOR(req.Body, &question); err != nil {
			return nil, err
		}
		return req.Reply(q.answerHello(conn.Context(), question)), nil
	}
	var letter envelope
	if err := wire.DecodeCBOR(req.Body, &letter); err != nil {
		return nil, err
	}
	return req.Reply(struct{}{}), q.receive(conn, letter)
}

func (q *Quorum) receive(conn *wire.Conn, letter envelope) error {
	select {
	case <-q.started:
	default:
		// The sender has founded the quorum, and this node is about to learn of it.
		q.greet()
		select {
		case <-q.started:
		case <-time.After(5 * q.options.Tick):
			return nil
		case <-conn.Context().Done():
			return nil
		}
	}
	if letter.QuorumID != q.View().ID {
		return nil // the sender is told why when it asks for a seat
	}
	var messages []*pb.Message
	from, self := letter.From.raftID(), q.self.raftID()
	for _, data := range letter.Messages {
		m := &pb.Message{}
		if err := proto.Unmarshal(data, m); err != nil {
			return fmt.Errorf("malformed Raft message: %w", err)
		}
		// What is addressed to this node as it was before a wipe would make Raft panic.
		if m.GetTo() == self && m.GetFrom() == from && m.GetType() != pb.MsgProp {
			messages = append(messages, m)
		}
	}
	q.watch(conn, letter.From)
	q.post(conn.Context(), func(n *node) { n.step(letter.From, messages) })
	return nil
}

func (q *Quorum) watch(conn *wire.Conn, from Member) {
	q.mu.Lock()
	known := q.watched[conn]
	q.watched[conn] = true
	q.mu.Unlock()
	if known {
		return
	}
	conn.OnClose(func() {
		q.mu.Lock()
		delete(q.watched, conn)
		q.mu.Unlock()
		q.post(q.ctx, func(n *node) { n.connectionLost(from) })
	})
}

func (n *node) step(from Member, messages []*pb.Message) {
	id := from.raftID()
	n.heard[id] = time.Now()
	if n.sender[id] != from {
		n.sender[id] = from
		if m, _ := n.member(id); n.peers[id] != nil {
			n.peers[id].addresses.Store(new(n.addresses(m)))
		}
		n.publish()
	}
	for _, m := range messages {
		if m.GetType() == pb.MsgPreVote && m.GetTerm() > n.raft.BasicStatus().GetTerm() {
			n.abandon(id) // a leader that stands for election has restarted or stepped down
			if n.leader == raft.None && n.hurry.next == nil {
				n.startHurry() // the sender may complete a majority, and have too short a log to win
			}
		}
		_ = n.raft.Step(m) // it refuses only messages from a node that is no member, which do not matter
	}
}
