package quorum

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// learnerExpiry is how long a silent learner stays a member. It joins again by itself.
const learnerExpiry = 5 * time.Minute

// Member is a controller with one metadata directory. Once wiped, it is another member.
type Member struct {
	NodeID   int32         `cbor:"1,keyasint"`
	DirID    protocol.UUID `cbor:"2,keyasint"`
	Address  string        `cbor:"3,keyasint,omitempty"`
	Voter    bool          `cbor:"4,keyasint,omitempty"`
	IsBroker bool          `cbor:"5,keyasint,omitempty"`
	Rack     string        `cbor:"6,keyasint,omitempty"`
}

func (m Member) is(other Member) bool { return m.NodeID == other.NodeID && m.DirID == other.DirID }

func (m Member) identity() []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(m.NodeID)), m.DirID[:]...)
}

// raftID is neither 0 nor one of the highest values, which Raft reserves.
func (m Member) raftID() uint64 {
	sum := sha256.Sum256(m.identity())
	return binary.BigEndian.Uint64(sum[:])>>2 + 1
}

func confState(members []Member) *pb.ConfState {
	state := &pb.ConfState{}
	for _, m := range members {
		if m.Voter {
			state.Voters = append(state.Voters, m.raftID())
		} else {
			state.Learners = append(state.Learners, m.raftID())
		}
	}
	return state
}

// changeMembers proposes one change. done, which may be nil, is told when it is applied.
func (n *node) changeMembers(kind pb.ConfChangeType, m Member, done chan<- error) {
	if done == nil {
		done = make(chan error, 1)
	}
	m.Voter = kind == pb.ConfChangeAddNode
	switch {
	case n.changing != nil:
		done <- errChanging
	case n.leading == 0 || n.raft.ProposeConfChange(&pb.ConfChange{Type: kind.Enum(), NodeId: new(m.raftID()), Context: wire.EncodeCBOR(m)}) != nil:
		done <- ErrNotLeader
	default:
		n.changing = done
	}
}

var changeNames = map[pb.ConfChangeType]string{
	pb.ConfChangeAddLearnerNode: "added a learner", pb.ConfChangeAddNode: "added a voter", pb.ConfChangeRemoveNode: "removed a member",
}

var errChanging = protocol.Errorf(kerr.RequestTimedOut, "Another change of the quorum's members is not yet committed.")

// applyChange keeps the members in the order in which they took their present role.
func (n *node) applyChange(data []byte) error {
	change, m := &pb.ConfChange{}, Member{}
	if err := proto.Unmarshal(data, change); err != nil {
		return err
	}
	if err := wire.DecodeCBOR(change.GetContext(), &m); err != nil {
		return err
	}
	n.raft.ApplyConfChange(change)
	members := slices.DeleteFunc(slices.Clone(n.members), m.is)
	if change.GetType() != pb.ConfChangeRemoveNode {
		members = append(members, m)
		n.heard[m.raftID()] = time.Now()
	} else if n.lastRemoved = &m; !m.is(n.q.self) {
		n.dropPeer(m.raftID())
	}
	n.members = members
	n.publish()
	if n.changing != nil {
		n.q.options.Logger.Info("the metadata quorum changed", "change", changeNames[change.GetType()], "node", m.NodeID, "directory", m.DirID.String())
		n.changing <- nil
		n.changing = nil
		if change.GetType() != pb.ConfChangeAddLearnerNode {
			n.warnOfVoters()
		}
	}
	return nil
}

func (n *node) warnOfVoters() {
	var voters []int32
	for _, m := range n.members {
		if m.Voter && !slices.Contains(voters, m.NodeID) {
			voters = append(voters, m.NodeID)
		}
	}
	if len(voters)%2 == 0 {
		n.q.options.Logger.Warn("the metadata quorum has an even number of voters, and survives no more failures than with one fewer", "voters", voters)
	}
	for _, listed := range n.q.options.Voters {
		if !slices.Contains(voters, listed.ID) {
			n.q.options.Logger.Warn("controller.quorum.voters lists a node that has no vote; the setting only founds a quorum, "+
				"so add the node as a voter or take it off the list", "node", listed.ID)
		}
	}
}

// admit takes a controller as a learner, if this node leads.
func (n *node) admit(m Member) error {
	if n.leading == 0 || slices.ContainsFunc(n.members, m.is) {
		return nil
	}
	for _, other := range n.members {
		if other.NodeID == m.NodeID && n.inTouch(other) && !slices.Contains(n.addresses(other), m.Address) {
			return fmt.Errorf("another running controller has node.id %d", m.NodeID)
		}
	}
	n.changeMembers(pb.ConfChangeAddLearnerNode, m, nil)
	return nil
}

func (n *node) inTouch(m Member) bool {
	return m.is(n.q.self) || time.Since(n.heard[m.raftID()]) < electionTicks*n.q.options.Tick
}

func (n *node) matched(m Member) (index uint64) {
	id := m.raftID()
	n.raft.WithProgress(func(other uint64, _ raft.ProgressType, progress tracker.Progress) {
		if other == id {
			index = progress.Match
		}
	})
	return index
}

func (n *node) caughtUp(m Member) bool { return n.inTouch(m) && n.matched(m) >= n.applied }

// tendMembers gives a wiped voter its seat back in two steps, each of which a later leader can pick up: the
// learner is promoted once it has caught up, and then the older voter with its node id is removed.
func (n *node) tendMembers() {
	if n.leading == 0 || n.changing != nil {
		return
	}
	for i, m := range n.members {
		sameSeat := func(other Member) bool { return other.Voter && other.NodeID == m.NodeID }
		switch {
		case m.Voter && slices.ContainsFunc(n.members[i+1:], sameSeat),
			!m.Voter && time.Since(n.heard[m.raftID()]) > learnerExpiry:
			n.changeMembers(pb.ConfChangeRemoveNode, m, nil)
			return
		case !m.Voter && slices.ContainsFunc(n.members, sameSeat) && n.caughtUp(m):
			n.changeMembers(pb.ConfChangeAddNode, m, nil)
			return
		}
	}
}
