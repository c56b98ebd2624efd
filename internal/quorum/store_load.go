package quorum

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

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
