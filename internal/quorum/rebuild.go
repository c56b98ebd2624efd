package quorum

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// ReadStopped gives a Machine's Restore and Apply all that a stopped controller holds. That includes entries not
// known to be committed: the lost majority may have committed them.
func ReadStopped(files *vfs.Cache, dir string, nodeID int32, restore, apply func(index uint64, data []byte) error) (err error) {
	if _, err := files.FS().Stat(filepath.Join(dir, stateFile)); err != nil {
		return fmt.Errorf("%s holds no metadata: %w", dir, err)
	}
	s, err := openStore(files, dir, nodeID)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	snap, entries, err := s.read()
	if err != nil {
		return err
	}
	if err := restore(snap.Index, snap.Data); err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.GetType() == pb.EntryNormal && len(entry.GetData()) > 0 {
			if err := apply(entry.GetIndex(), entry.GetData()); err != nil {
				return err
			}
		}
	}
	return nil
}

// Rebuild makes dir a new quorum of the given cluster, whose only voter is this node and whose state is data, as
// of index. What dir held is kept under the name returned, which is empty if there was nothing.
func Rebuild(files *vfs.Cache, dir string, nodeID int32, clusterID protocol.UUID, index uint64, data []byte) (kept string, err error) {
	disk, dir := files.FS(), filepath.Clean(dir)
	if _, err := disk.Stat(dir); err == nil {
		lock, err := disk.Lock(filepath.Join(dir, lockFile))
		if err != nil {
			return "", fmt.Errorf("stop the controller first: %s: %w", dir, err)
		}
		// Some systems cannot rename a directory that holds an open file.
		if err := lock.Close(); err != nil {
			return "", err
		}
		kept = fmt.Sprintf("%s.old.%d", dir, time.Now().UnixMilli())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}

	fresh := dir + ".new"
	if err := disk.RemoveAll(fresh); err != nil {
		return "", err
	}
	s, err := openStore(files, fresh, nodeID)
	if err != nil {
		return "", err
	}
	self := Member{NodeID: nodeID, DirID: s.state.DirID, Voter: true}
	s.state.Commit = index
	if err := errors.Join(s.saveSnapshot(&snapshot{Index: index, Term: 1, Members: []Member{self}, Data: data}),
		s.adopt(protocol.NewUUID(), clusterID, nil), s.close()); err != nil {
		return "", err
	}
	if kept != "" {
		if err := errors.Join(disk.Rename(dir, kept), disk.SyncDir(filepath.Dir(dir))); err != nil {
			return "", err
		}
	}
	return kept, errors.Join(disk.Rename(fresh, dir), disk.SyncDir(filepath.Dir(dir)))
}
