package quorum

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/raft/v3"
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

func (s *store) readState(nodeID int32) error {
	data, err := vfs.ReadChecked(s.files.FS(), s.path(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		for _, name := range []string{snapshotFile, logDir} {
			if _, err := s.files.FS().Stat(s.path(name)); !errors.Is(err, fs.ErrNotExist) {
				return s.damaged(cmp.Or(err, fmt.Errorf("%s is missing", s.path(stateFile))))
			}
		}
		s.state = state{Format: formatVersion, NodeID: nodeID, DirID: protocol.NewUUID()}
		return nil
	}
	if err != nil {
		return s.damaged(err)
	}
	// The format is read first and alone, since a newer one may give the other keys new meanings.
	var fields map[int]cbor.RawMessage
	if err := errors.Join(wire.DecodeCBOR(data, &fields), wire.DecodeCBOR(fields[1], &s.state.Format)); err != nil {
		return s.damaged(err)
	}
	if s.state.Format != formatVersion {
		return fmt.Errorf("%s has format %d, and this release reads %d: upgrade it", s.dir, s.state.Format, formatVersion)
	}
	if err := wire.DecodeCBOR(data, &s.state); err != nil {
		return s.damaged(err)
	}
	if s.state.NodeID != nodeID {
		return fmt.Errorf("%s belongs to node %d, not to node %d", s.dir, s.state.NodeID, nodeID)
	}
	return nil
}

// damaged adds the remedy to the failure of a read.
func (s *store) damaged(cause error) error {
	if vfs.IsOutOfReach(cause) {
		return cause
	}
	return fmt.Errorf("%w; if a majority of the voters is sound, remove %s and this one copies from them, else recover from a backup", cause, s.dir)
}

func (s *store) saveState() error {
	s.stateDirty = false
	return vfs.WriteChecked(s.files.FS(), s.path(stateFile), wire.EncodeCBOR(s.state))
}

func (s *store) adopt(quorumID, clusterID protocol.UUID, founders []Member) error {
	s.state.QuorumID, s.state.ClusterID, s.state.Founders = quorumID, clusterID, founders
	return s.saveState()
}

// readSnapshot falls back on the founding, which counts as entry 1 of term 1, and for a later member on nothing.
func (s *store) readSnapshot() (*snapshot, error) {
	data, err := vfs.ReadChecked(s.files.FS(), s.path(snapshotFile))
	switch {
	case err == nil:
		return decodeSnapshot(data)
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case slices.ContainsFunc(s.state.Founders, Member{NodeID: s.state.NodeID, DirID: s.state.DirID}.is):
		return &snapshot{Index: 1, Term: 1, Members: s.state.Founders}, checkMembers(s.state.Founders)
	default:
		return &snapshot{}, nil
	}
}

// load opens the log, and returns the snapshot and Raft's storage with the entries after it.
func (s *store) load() (*snapshot, *raft.MemoryStorage, error) {
	snap, entries, err := s.read()
	if err != nil {
		return nil, nil, s.damaged(err)
	}
	s.snapshotIndex = snap.Index
	lastIndex, lastTerm := snap.Index, snap.Term
	for _, entry := range entries {
		lastIndex, lastTerm = entry.GetIndex(), entry.GetTerm()
		if entry.GetType() != pb.EntryNormal && lastIndex > s.state.Commit {
			s.changes = append(s.changes, lastIndex)
		}
	}
	if s.state.Commit > lastIndex {
		return nil, nil, s.damaged(fmt.Errorf("the metadata log ends at entry %d, but entry %d was committed", lastIndex, s.state.Commit))
	}
	// The log is synced before the state, and nothing is said to anyone in between.
	if lastTerm > s.state.Term {
		s.state.Term, s.state.Vote = lastTerm, raft.None
	}
	s.state.Commit = max(s.state.Commit, snap.Index)
	memory := raft.NewMemoryStorage()
	return snap, memory, errors.Join(
		memory.ApplySnapshot(&pb.Snapshot{Metadata: snap.metadata()}),
		memory.Append(entries),
		memory.SetHardState(&pb.HardState{Term: new(s.state.Term), Vote: new(s.state.Vote), Commit: new(s.state.Commit)}),
		// After kill -9 the log may hold what was never synced, and Raft takes all of it for durable.
		s.log.Sync(),
	)
}

// read returns the snapshot and the entries that follow it.
func (s *store) read() (*snapshot, []*pb.Entry, error) {
	snap, err := s.readSnapshot()
	if err != nil {
		return nil, nil, err
	}
	s.log, err = commitlog.Open(commitlog.Options{
		Files: s.files, Dir: s.path(logDir), TopicID: s.state.DirID, Config: commitlog.Config{SegmentBytes: segmentBytes},
	})
	if err != nil {
		return nil, nil, err
	}
	if start := uint64(s.log.StartOffset()); start > snap.Index+1 {
		return nil, nil, fmt.Errorf("the metadata log starts at entry %d, but the snapshot ends at %d", start, snap.Index)
	}
	entries, err := s.readEntries()
	if err != nil {
		return nil, nil, err
	}
	if len(entries) > 0 && entries[0].GetIndex() > snap.Index {
		if entries[0].GetIndex() != snap.Index+1 {
			return nil, nil, fmt.Errorf("the metadata log lacks entry %d", snap.Index+1)
		}
		return snap, entries, nil
	}
	for i, entry := range entries {
		if entry.GetIndex() == snap.Index && entry.GetTerm() == snap.Term {
			return snap, entries[i+1:], nil
		}
	}
	if len(entries) == 0 {
		return snap, nil, nil
	}
	// A crash came between storing the leader's snapshot and dropping the log that it replaces.
	return snap, nil, s.log.Reset(int64(snap.Index) + 1)
}

func (s *store) readEntries() ([]*pb.Entry, error) {
	var entries []*pb.Entry
	for offset := s.log.StartOffset(); offset < s.log.EndOffset(); {
		found, err := s.log.Read(commitlog.ReadRequest{Offset: offset, Limit: math.MaxInt64, MaxBytes: segmentBytes, AtLeastOne: true})
		if err != nil {
			return nil, err
		}
		data, err := found.AppendTo(nil)
		for err == nil && len(data) > 0 {
			var b batch.Batch
			if b, data, err = batch.Next(data); err == nil {
				entries, err = appendEntry(entries, b)
			}
		}
		if err != nil {
			return nil, err
		}
		offset = max(found.NextOffset(), offset+1)
	}
	return entries, nil
}

func appendEntry(entries []*pb.Entry, b batch.Batch) ([]*pb.Entry, error) {
	err := b.Records(func(r *batch.Record) error {
		if len(r.Key) != 1 || len(entries) > 0 && uint64(r.Offset) != entries[len(entries)-1].GetIndex()+1 {
			return fmt.Errorf("the record at offset %d of the metadata log is not the next entry", r.Offset)
		}
		entries = append(entries, &pb.Entry{
			Index: new(uint64(r.Offset)), Term: new(uint64(b.LeaderEpoch())), Type: pb.EntryType(r.Key[0]).Enum(), Data: slices.Clone(r.Value),
		})
		return nil
	})
	return entries, err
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
