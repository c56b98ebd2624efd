// Package logdirs runs a node's data directories: their locks and identities, the list of the partitions
// that each holds, and the background sync. docs/formats.md describes the files.
package logdirs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// What a zero option stands for.
const (
	defaultSyncInterval = 5 * time.Second
	defaultMaxOpenFiles = 1024
)

// Options say which directories to open.
type Options struct {
	FS     vfs.FS
	Paths  []string
	NodeID int32
	// SyncInterval is how long a change may wait for the background sync.
	SyncInterval time.Duration
	// OpenFiles is the cache whose limit the segments share.
	OpenFiles *vfs.Cache
	// ReserveBytes, or at most a sixteenth of the disk, are kept back in each directory for when it is full.
	ReserveBytes int64
	Logger       *slog.Logger
	Metrics      prometheus.Registerer
	// OnFailure is called once for a directory that goes offline after Open, on a goroutine that Close
	// waits for.
	OnFailure func(dirID protocol.UUID, err error)
}

// Set is a node's data directories. It is safe for concurrent use.
type Set struct {
	options     Options
	files       *vfs.Cache
	dirs        []*Dir
	stored      []Stored
	cleanEpoch  int64
	damaged     chan struct{}
	syncSeconds prometheus.Histogram

	mu        sync.Mutex
	clusterID protocol.UUID
	closed    bool
}

// Stored is a partition that Open found on disk.
type Stored struct {
	ID    protocol.PartitionID
	Name  protocol.TopicPartition
	DirID protocol.UUID
	// IsListed is false for one that is new, or was put there by other hands.
	IsListed bool
}

// Open locks the directories, making those that are missing. One that is not this node's to use fails it,
// with none of them changed. One that cannot be read is offline, which fails it only if all are.
func Open(options Options) (*Set, error) {
	options.SyncInterval = cmp.Or(max(options.SyncInterval, 0), defaultSyncInterval)
	options.OpenFiles = cmp.Or(options.OpenFiles, vfs.NewCache(nil, defaultMaxOpenFiles))
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	if options.FS == nil {
		options.FS = vfs.OS()
	}
	s := &Set{options: options, damaged: make(chan struct{}, 1)}
	s.files = options.OpenFiles.On(reservingFS{options.FS, s})
	err := s.claim()
	if err == nil {
		err = s.load()
	}
	if err != nil {
		for _, d := range s.dirs {
			d.release()
		}
		return nil, err
	}
	s.registerMetrics()
	for _, d := range s.dirs {
		if d.failure != nil {
			options.Logger.Error("A data directory is offline", "path", d.path, "error", d.failure)
		} else {
			d.start()
		}
	}
	return s, nil
}

func (s *Set) load() error {
	for i, d := range s.dirs {
		cleanEpoch := int64(noEpoch)
		if d.failure == nil {
			var err error
			if cleanEpoch, err = d.load(s.clusterID); err != nil {
				d.failure = d.offlineError(err)
			} else {
				s.stored = append(s.stored, d.stored()...)
			}
		}
		if i == 0 {
			s.cleanEpoch = cleanEpoch
		} else if cleanEpoch != s.cleanEpoch {
			s.cleanEpoch = noEpoch
		}
	}
	if !slices.ContainsFunc(s.dirs, func(d *Dir) bool { return d.failure == nil }) {
		return s.dirs[0].failure
	}
	return nil
}

// Dirs returns the directories in the order of Options.Paths, offline ones too.
func (s *Set) Dirs() []*Dir { return slices.Clone(s.dirs) }

func (s *Set) online() []*Dir {
	return slices.DeleteFunc(s.Dirs(), func(d *Dir) bool { return d.Err() != nil })
}

// Damaged gets a signal when a log finds a damaged segment.
func (s *Set) Damaged() <-chan struct{} { return s.damaged }

// Files returns the cache of descriptors that all logs share.
func (s *Set) Files() *vfs.Cache { return s.files }

// ClusterID returns the id of the cluster that the directories belong to, or zero before Adopt.
func (s *Set) ClusterID() protocol.UUID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clusterID
}

// Adopt durably gives the directories to a cluster, unless they belong to another.
func (s *Set) Adopt(clusterID protocol.UUID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return commitlog.ErrClosed
	case clusterID.IsZero():
		return errors.New("a cluster's id cannot be zero")
	case s.clusterID == clusterID:
		return nil
	case !s.clusterID.IsZero():
		return fmt.Errorf("data directory %s belongs to cluster %v, not to %v", s.dirs[0].path, s.clusterID, clusterID)
	}
	for _, d := range s.online() {
		if err := d.writeIdentity(clusterID); err != nil {
			return fmt.Errorf("data directory %s: %w", d.path, err)
		}
	}
	s.clusterID = clusterID
	return nil
}

// CleanBrokerEpoch returns the broker epoch that the last Close wrote to every directory, or -1.
func (s *Set) CleanBrokerEpoch() int64 { return s.cleanEpoch }

// Stored returns the partitions that Open found.
func (s *Set) Stored() []Stored { return slices.Clone(s.stored) }

// Lost returns the partitions that a directory lists as written, but does not hold. They stay lost, through
// restarts too, until Remove or ForgetLost.
func (s *Set) Lost() []protocol.PartitionID {
	var lost []protocol.PartitionID
	for _, d := range s.online() {
		lost = d.appendLost(lost)
	}
	slices.SortFunc(lost, compareIDs)
	return slices.Compact(lost)
}

// ForgetLost lets the lost partitions begin again empty.
func (s *Set) ForgetLost() {
	for _, d := range s.online() {
		for _, id := range d.appendLost(nil) {
			d.forgetLost(id)
		}
	}
}

// Dir returns the directory with an id, or nil.
func (s *Set) Dir(id protocol.UUID) *Dir {
	if i := slices.IndexFunc(s.dirs, func(d *Dir) bool { return d.id == id }); i >= 0 {
		return s.dirs[i]
	}
	return nil
}

// OpenLog opens a partition's log in one of the directories, or returns it if it is open. The log is closed
// by Remove or Close. A directory of that name that holds another topic is removed first. A lost partition
// fails with ErrLost rather than begin again empty.
func (s *Set) OpenLog(dirID protocol.UUID, id protocol.PartitionID, name protocol.TopicPartition, config commitlog.Config) (*commitlog.Log, error) {
	if parsed, ok := parseName(name.String()); !ok || parsed != name {
		return nil, protocol.Errorf(kerr.InvalidTopicException, "%q cannot name a partition's directory", name.String())
	}
	if d := s.Dir(dirID); d != nil {
		return d.openLog(id, name, config)
	}
	return nil, protocol.Errorf(kerr.KafkaStorageError, "this node has no data directory with the id %v", dirID)
}

// Remove deletes a partition from every directory that is online, be it open, closed or lost. Its name is
// free at once, and its files go in the background.
func (s *Set) Remove(id protocol.PartitionID) error {
	var errs []error
	for _, d := range s.dirs {
		errs = append(errs, d.remove(id))
	}
	return errors.Join(errs...)
}

// RemoveFrom is Remove for one directory.
func (s *Set) RemoveFrom(dirID protocol.UUID, id protocol.PartitionID) error {
	if d := s.Dir(dirID); d != nil {
		return d.remove(id)
	}
	return nil
}

// SetAside frees the name of a partition that could not be opened, and keeps its files for the operator.
func (s *Set) SetAside(dirID protocol.UUID, id protocol.PartitionID, cause error) error {
	d := s.Dir(dirID)
	if p := d.partition(id); p != nil {
		if err := d.setAside(p.path(), cause); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return d.remove(id)
}

// Close syncs and closes every log. Then, unless brokerEpoch is negative, it marks the stop as clean.
func (s *Set) Close(brokerEpoch int64) error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if closed {
		return nil
	}
	errs := make([]error, len(s.dirs))
	flow.InParallel(len(s.dirs), s.dirs, func(i int, d *Dir) { errs[i] = d.close(brokerEpoch) })
	return errors.Join(errs...)
}
