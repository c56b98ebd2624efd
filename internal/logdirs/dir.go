package logdirs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

const noEpoch = -1

// Dir is one data directory.
type Dir struct {
	set   *Set
	fs    vfs.FS
	path  string
	id    protocol.UUID
	found identity // zero if the directory is new
	lock  io.Closer
	// disk is the lock file again. It stays open, since a sync of the whole disk reports only the errors
	// since its descriptor was opened.
	disk vfs.File
	// ignoresCase is set where names that differ only in case are one file, as on macOS and Windows.
	ignoresCase bool

	// journal belongs to the sync goroutine, and to close once that has ended.
	journal *journal
	// wasClean is set if all that the directory held at Open is known to be synced.
	wasClean bool
	// interrupted are the partitions that Open found half moved here.
	interrupted []protocol.PartitionID
	reserve     reserve

	workers             sync.WaitGroup
	stop                chan struct{}
	wakeSync, wakeTrash chan struct{}

	// mu is taken after a partition's lock and its log's, so nothing calls a log while holding it.
	mu     sync.Mutex
	byName map[protocol.TopicPartition]*partition // by nameKey
	byID   map[protocol.PartitionID]*partition
	lost   map[protocol.PartitionID]bool
	// dirty says when each changed partition is to be synced. All that have no interval of their own share
	// periodDue, so that one round takes them all. nextDue is the earliest, or zero if there is no work.
	dirty              map[*partition]time.Time
	periodDue, nextDue time.Time
	removed            []removal // since the last round
	trash              []string  // directories whose files can go
	failure            error
	closed             bool
}

func newDir(s *Set, path string) *Dir {
	d := &Dir{
		set: s, fs: s.files.FS(), path: path,
		stop: make(chan struct{}), wakeSync: make(chan struct{}, 1), wakeTrash: make(chan struct{}, 1),
		byName: map[protocol.TopicPartition]*partition{},
		byID:   map[protocol.PartitionID]*partition{},
		lost:   map[protocol.PartitionID]bool{},
		dirty:  map[*partition]time.Time{},
	}
	d.reserve.dir = d
	return d
}

// ID returns the id that was drawn when the directory was first used. It is zero for an offline directory
// whose identity could not be read.
func (d *Dir) ID() protocol.UUID { return d.id }

// Path returns the absolute path.
func (d *Dir) Path() string { return d.path }

// Err returns why the directory is offline, or nil. It stays offline until the node restarts.
func (d *Dir) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failure
}

// Space measures the directory's disk, in bytes.
func (d *Dir) Space() (total, free int64, err error) { return d.fs.Space(d.path) }

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }

// load reads a directory that has been claimed, and returns the broker epoch of its clean stop.
func (d *Dir) load(clusterID protocol.UUID) (cleanEpoch int64, err error) {
	cleanEpoch = d.readCleanMarker()
	flag := os.O_RDWR
	if d.found.clusterID.IsZero() {
		flag |= os.O_CREATE
	}
	if d.journal, err = openJournal(d.fs, d.file(journalName), flag); err != nil {
		return noEpoch, err
	}
	d.wasClean = cleanEpoch != noEpoch || d.id.IsZero()
	if err = d.journal.load(); err == nil && !d.wasClean {
		err = d.journal.dropTornEnd()
	}
	if err == nil {
		err = d.journal.checkWhole()
	}
	if err != nil {
		return noEpoch, err
	}
	if err := d.fs.Remove(d.file(cleanName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return noEpoch, err
	}
	// The marker's removal must be durable, even if a run that was killed made it; so must the journal's
	// name, before an identity with a cluster says that it is there. Only a cluster's first start has neither.
	isNew := d.id.IsZero()
	if !isNew || !clusterID.IsZero() {
		if err := d.fs.SyncDir(d.path); err != nil {
			return noEpoch, err
		}
	}
	if isNew {
		d.id = protocol.NewUUID()
	}
	if isNew || d.found.clusterID != clusterID {
		if err := d.writeIdentity(clusterID); err != nil {
			return noEpoch, err
		}
	}
	return cleanEpoch, d.scan()
}

func (d *Dir) start() {
	d.workers.Go(d.reserve.fill)
	d.workers.Go(d.syncLoop)
	d.workers.Go(d.trashLoop)
}

// offlineError reaches clients as KAFKA_STORAGE_ERROR.
type offlineError struct {
	path  string
	cause error
}

func (e offlineError) Error() string {
	if errors.Is(e.cause, fs.ErrPermission) {
		return fmt.Sprintf("data directory %s cannot be used: %v; the node's user must own it, and all that is in it", e.path, e.cause)
	}
	return fmt.Sprintf("data directory %s has failed: %v", e.path, e.cause)
}
func (e offlineError) Unwrap() []error { return []error{kerr.KafkaStorageError, e.cause} }

func (d *Dir) offlineError(cause error) error { return offlineError{path: d.path, cause: cause} }

// fail takes the directory offline. It may be called with a log's lock held.
func (d *Dir) fail(cause error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failure != nil {
		return d.failure
	}
	failure := d.offlineError(cause)
	if d.failure = failure; d.closed {
		return failure
	}
	d.workers.Go(func() {
		d.set.options.Logger.Error("A data directory is offline", "path", d.path, "error", cause)
		for _, p := range d.partitions() {
			if log := p.opened(); log != nil {
				log.Fail(failure)
			}
		}
		if d.set.options.OnFailure != nil {
			d.set.options.OnFailure(d.id, failure)
		}
	})
	return failure
}

// writeFailed fails the directory, unless all that happened is that space or descriptors ran out.
func (d *Dir) writeFailed(cause error) error {
	if vfs.IsShortage(cause) {
		return fmt.Errorf("%w: %w", cause, kerr.KafkaStorageError)
	}
	return d.fail(cause)
}

func (d *Dir) partitions() []*partition {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.byID))
}
