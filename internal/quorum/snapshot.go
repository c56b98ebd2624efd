package quorum

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/wire"
)

// snapshot is the content of the snapshot file, and of a snapshot that is sent.
type snapshot struct {
	Index   uint64   `cbor:"1,keyasint"`
	Term    uint64   `cbor:"2,keyasint"`
	Members []Member `cbor:"3,keyasint"`
	Data    []byte   `cbor:"4,keyasint"`
}

// decodeSnapshot refuses what no controller writes, since Raft would panic at it.
func decodeSnapshot(data []byte) (*snapshot, error) {
	snap := &snapshot{}
	if err := wire.DecodeCBOR(data, snap); err != nil {
		return nil, err
	}
	if snap.Index == 0 || snap.Index > maxIndex || snap.Term == 0 {
		return nil, fmt.Errorf("the snapshot is of entry %d in term %d, which cannot be", snap.Index, snap.Term)
	}
	return snap, checkMembers(snap.Members)
}

func checkMembers(members []Member) error {
	ids := map[uint64]bool{}
	for _, m := range members {
		ids[m.raftID()] = true
	}
	if len(ids) < len(members) || !slices.ContainsFunc(members, func(m Member) bool { return m.Voter }) {
		return errors.New("the quorum's members include no voter, or one member twice")
	}
	return nil
}

func (s *snapshot) metadata() *pb.SnapshotMetadata {
	return &pb.SnapshotMetadata{Index: new(s.Index), Term: new(s.Term), ConfState: confState(s.Members)}
}

// storage sends a follower the present state, rather than the last snapshot taken: Raft ignores a snapshot from
// before the follower became a member.
type storage struct {
	*raft.MemoryStorage
	n *node
}

func (s storage) Snapshot() (*pb.Snapshot, error) {
	term, err := s.Term(s.n.applied)
	if err != nil {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	snap := &snapshot{Index: s.n.applied, Term: term, Members: s.n.members, Data: s.n.q.options.Machine.Snapshot()()}
	return &pb.Snapshot{Metadata: snap.metadata(), Data: wire.EncodeCBOR(snap)}, nil
}

func (n *node) takeSnapshot(term uint64) {
	snap, encode := &snapshot{Index: n.applied, Term: term, Members: n.members}, n.q.options.Machine.Snapshot()
	n.q.spawn(func() {
		snap.Data = encode()
		n.writer.enqueue(write{snapshot: snap})
	})
	if n.applied > keptEntries {
		_ = n.memory.Compact(n.applied - keptEntries) // it fails only if that much is gone already
	}
}

func (n *node) restore(snap *snapshot) error {
	n.members, n.applied, n.newEntries, n.newBytes = snap.Members, snap.Index, 0, 0
	if err := n.q.options.Machine.Restore(snap.Index, snap.Data); err != nil {
		return err
	}
	n.publish()
	return nil
}
