package quorum

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/protocol"
)

// candidate is a request to give a learner a vote, which waits until that has joined and caught up.
type candidate struct {
	Member
	ctx  context.Context
	done chan<- error
}

func (n *node) tendCandidates() {
	n.candidates = slices.DeleteFunc(n.candidates, func(c candidate) (settled bool) {
		i := slices.IndexFunc(n.members, c.is)
		switch {
		case c.ctx.Err() != nil:
		case n.leading == 0:
			c.done <- ErrNotLeader
		case slices.ContainsFunc(n.members, func(m Member) bool { return m.Voter && m.NodeID == c.NodeID }):
			c.done <- protocol.Errorf(kerr.DuplicateVoter, "Node %d is already a voter.", c.NodeID)
		case i < 0 || n.changing != nil || !n.caughtUp(n.members[i]):
			return false
		default:
			n.changeMembers(pb.ConfChangeAddNode, n.members[i], c.done)
		}
		return true
	})
}

// AddVoter gives a learner a vote, waiting until it has joined and caught up.
func (q *Quorum) AddVoter(ctx context.Context, nodeID int32, dirID protocol.UUID) error {
	err := q.ask(ctx, func(n *node, done chan<- error) {
		n.candidates = append(n.candidates, candidate{Member{NodeID: nodeID, DirID: dirID}, ctx, done})
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return protocol.Errorf(kerr.RequestTimedOut, "Controller %d with directory %s has not joined and caught up in time.", nodeID, dirID)
	}
	return err
}

// RemoveVoter takes a vote away, unless the voters that remain could not commit. A removed controller that keeps
// running comes back as a learner.
func (q *Quorum) RemoveVoter(ctx context.Context, nodeID int32, dirID protocol.UUID) error {
	leaving := Member{NodeID: nodeID, DirID: dirID}
	return q.ask(ctx, func(n *node, done chan<- error) {
		found, remaining, inTouch := false, 0, 0
		for _, m := range n.members {
			if m.Voter && m.is(leaving) {
				found = true
			} else if m.Voter {
				if remaining++; n.inTouch(m) {
					inTouch++
				}
			}
		}
		switch {
		case n.leading == 0:
			done <- ErrNotLeader
		case !found:
			done <- protocol.Errorf(kerr.VoterNotFound, "No voter has node id %d and directory %s.", nodeID, dirID)
		case inTouch <= remaining/2:
			done <- protocol.Errorf(kerr.InvalidRequest, "Without node %d, %d of %d voters would be running, which is no majority.", nodeID, inTouch, remaining)
		default:
			n.changeMembers(pb.ConfChangeRemoveNode, leaving, done)
		}
	})
}

// RemoveLearner forgets a controller that has no vote, sooner than its silence would. If it runs, it joins again.
func (q *Quorum) RemoveLearner(ctx context.Context, nodeID int32) error {
	return q.ask(ctx, func(n *node, done chan<- error) {
		i := slices.IndexFunc(n.members, func(m Member) bool { return m.NodeID == nodeID })
		switch {
		case n.leading == 0:
			done <- ErrNotLeader
		case i < 0 && n.lastRemoved != nil && n.lastRemoved.NodeID == nodeID:
			done <- nil // Kafka's tool removes a voter and then unregisters it; here the first step did both
		case i < 0:
			done <- protocol.Errorf(kerr.ControllerIDNotRegistered, "Controller %d is not registered.", nodeID)
		case slices.ContainsFunc(n.members, func(m Member) bool { return m.NodeID == nodeID && m.Voter }):
			done <- protocol.Errorf(kerr.InvalidRequest, "Controller %d is a voter. Remove it from the quorum first.", nodeID)
		default:
			n.changeMembers(pb.ConfChangeRemoveNode, n.members[i], done)
		}
	})
}
