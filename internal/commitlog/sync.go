package commitlog

import (
	"path/filepath"
	"slices"

	"github.com/klamm-io/klamm/internal/vfs"
)

// Sync makes durable what has been appended so far. Appends go on meanwhile, and callers that arrive during
// one sync share the next. If a sync fails, the log is out of service for good.
func (l *Log) Sync() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	target := l.end.Load()
	isDone := func() bool { return l.isSynced(min(target, l.end.Load())) }
	for l.turnTaken && !isDone() {
		l.turnEnded.Wait()
	}
	if l.failure != nil || isDone() {
		return l.failure
	}
	if l.closed {
		return ErrClosed
	}
	l.takeTurn()
	defer l.endTurn()
	return l.flush()
}

func (l *Log) isSynced(offset int64) bool { return l.synced.Load() >= offset && !l.unsyncedNew }

// flush syncs up to the log's end. The caller has the turn, and mu is let go meanwhile.
func (l *Log) flush() error {
	end, generation := l.end.Load(), l.meta.generation
	if l.isSynced(end) {
		return nil
	}
	segments := slices.Clone(l.segments[l.segmentAt(l.synced.Load()):])
	unsyncedDir, unsyncedNew := l.unsyncedDir, l.unsyncedNew
	l.unsyncedDir = false // a roll during the sync sets it again

	err := l.unlocked(func() error {
		for _, seg := range segments {
			if err := seg.use(vfs.File.Sync); err != nil {
				return err
			}
		}
		if unsyncedNew {
			if err := vfs.SyncFile(l.fs(), l.path(metaName)); err != nil {
				return err
			}
			if err := l.fs().SyncDir(filepath.Dir(l.dir)); err != nil {
				return err
			}
		}
		if unsyncedDir {
			if err := l.fs().SyncDir(l.dir); err != nil {
				return err
			}
		}
		if l.owner == nil {
			l.noteRecoveryPoint(generation, end)
		}
		return nil
	})
	if err != nil {
		l.unsyncedDir = l.unsyncedDir || unsyncedDir
		return l.writeFailed(err)
	}
	if l.failure != nil {
		return l.failure
	}
	l.unsyncedNew = false
	l.synced.Store(max(end, l.synced.Load()))
	return nil
}

// syncDir reports a failure as that of a sync, which is final whatever its cause.
func (l *Log) syncDir() error {
	if err := l.fs().SyncDir(l.dir); err != nil {
		return &vfs.SyncError{Err: err}
	}
	return nil
}
