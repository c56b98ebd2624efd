package quorum

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	formatVersion = 1

	lockFile     = "lock"
	stateFile    = "state"
	snapshotFile = "snapshot"
	logDir       = "log"

	segmentBytes = 8 << 20
	maxIndex     = 1 << 62 // an entry's index is its offset in a log
)

// state is the content of the state file.
type state struct {
	Format int           `cbor:"1,keyasint"`
	NodeID int32         `cbor:"2,keyasint"`
	DirID  protocol.UUID `cbor:"3,keyasint"`
	// The next three are zero until the node has founded or joined a quorum.
	QuorumID  protocol.UUID `cbor:"4,keyasint"`
	ClusterID protocol.UUID `cbor:"5,keyasint"`
	Founders  []Member      `cbor:"6,keyasint,omitempty"`

	Term uint64 `cbor:"7,keyasint,omitempty"`
	Vote uint64 `cbor:"8,keyasint,omitempty"`
	// Commit may lag, but not behind a change of members: a node that restarted with members two changes old
	// could be elected by a majority that no longer is one.
	Commit uint64 `cbor:"9,keyasint,omitempty"`
}

// store is one controller's directory. It has one user at a time.
type store struct {
	files *vfs.Cache
	dir   string
	lock  io.Closer
	log   *commitlog.Log // open from load on; entry i is the batch at offset i

	state         state
	stateDirty    bool
	snapshotIndex uint64
	// changes lists the changes of members that are in the log, and not yet known to be committed.
	changes []uint64
}

// openStore locks the directory and reads the state. A new state is not yet saved.
func openStore(files *vfs.Cache, dir string, nodeID int32) (*store, error) {
	if err := vfs.MkdirSynced(files.FS(), dir); err != nil {
		return nil, err
	}
	s := &store{files: files, dir: dir}
	var err error
	if s.lock, err = files.FS().Lock(s.path(lockFile)); err != nil {
		return nil, fmt.Errorf("metadata directory %s: %w", dir, err)
	}
	if err := s.readState(nodeID); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *store) path(name string) string { return filepath.Join(s.dir, name) }

func (s *store) saveState() error {
	s.stateDirty = false
	return vfs.WriteChecked(s.files.FS(), s.path(stateFile), wire.EncodeCBOR(s.state))
}

func (s *store) adopt(quorumID, clusterID protocol.UUID, founders []Member) error {
	s.state.QuorumID, s.state.ClusterID, s.state.Founders = quorumID, clusterID, founders
	return s.saveState()
}

// append writes entries in place of any from the first one's index on. They are durable after sync.
func (s *store) append(entries []*pb.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if first := entries[0].GetIndex(); int64(first) < s.log.EndOffset() {
		s.changes = slices.DeleteFunc(s.changes, func(index uint64) bool { return index >= first })
		if err := s.log.Truncate(int64(first)); err != nil {
			return err
		}
	}
	now := time.Now()
	var batches []byte
	for _, entry := range entries {
		record := batch.Record{Timestamp: now.UnixMilli(), Key: []byte{byte(entry.GetType())}, Value: entry.GetData()}
		b, err := batch.Build(nil, batch.NoProducer, batch.None, []batch.Record{record})
		if err != nil {
			return err
		}
		b.Stamp(int64(entry.GetIndex()), int32(entry.GetTerm()))
		batches = append(batches, b...)
		if entry.GetType() != pb.EntryNormal {
			s.changes = append(s.changes, entry.GetIndex())
		}
	}
	return s.log.AppendStamped(batches, now)
}

func (s *store) setHardState(term, vote, commit uint64) {
	s.stateDirty = s.stateDirty || term != s.state.Term || vote != s.state.Vote
	s.state.Term, s.state.Vote, s.state.Commit = term, vote, commit
	for len(s.changes) > 0 && s.changes[0] <= commit {
		s.changes, s.stateDirty = s.changes[1:], true
	}
}

// sync takes the log first, so that the state never vouches for an entry that is not there.
func (s *store) sync() error {
	if s.log.SyncedOffset() < s.log.EndOffset() {
		if err := s.log.Sync(); err != nil {
			return err
		}
	}
	if s.stateDirty {
		return s.saveState()
	}
	return nil
}

func (s *store) saveSnapshot(snap *snapshot) error {
	s.snapshotIndex = snap.Index
	return vfs.WriteChecked(s.files.FS(), s.path(snapshotFile), wire.EncodeCBOR(snap))
}

// install replaces everything with the leader's snapshot.
func (s *store) install(snap *snapshot) error {
	if err := s.saveSnapshot(snap); err != nil {
		return err
	}
	s.changes = nil
	return s.log.Reset(int64(snap.Index) + 1)
}

// compact stores a snapshot of this node's own, and drops the entries that it covers.
func (s *store) compact(snap *snapshot) error {
	if snap.Index <= s.snapshotIndex {
		return nil // another overtook it while it was being encoded
	}
	if err := s.saveSnapshot(snap); err != nil {
		return err
	}
	s.log.SetHighWatermark(int64(snap.Index) + 1)
	return s.log.AdvanceStart(int64(snap.Index) + 1)
}

func (s *store) close() error {
	var err error
	if s.log != nil {
		err = s.log.Close()
	}
	return errors.Join(err, s.lock.Close())
}
