package logdirs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// The files at the top of a data directory.
const (
	lockName     = ".lock"
	identityName = "identity"
	journalName  = "checkpoints"
	cleanName    = "clean.stop"
	reserveName  = "reserve"
	// kafkaName is the file by which a directory of Apache Kafka's is known.
	kafkaName = "meta.properties"
)

// formatVersion covers every file in a data directory.
const formatVersion = 1

// identity says whose a directory is.
type identity struct {
	nodeID           int32
	dirID, clusterID protocol.UUID
}

const identityBytes = 4 + 4 + 16 + 16

func (d *Dir) writeIdentity(clusterID protocol.UUID) error {
	payload := binary.BigEndian.AppendUint32(nil, formatVersion)
	payload = binary.BigEndian.AppendUint32(payload, uint32(d.set.options.NodeID))
	payload = append(append(payload, d.id[:]...), clusterID[:]...)
	return vfs.WriteChecked(d.fs, d.file(identityName), payload)
}

// refusal is a reason not to start at all, as against a fault that takes one directory offline.
type refusal struct{ error }

func refuse(d *Dir, format string, args ...any) error {
	return refusal{fmt.Errorf("data directory %s %s", d.path, fmt.Sprintf(format, args...))}
}

// claim checks that the directories are this node's, and locks them.
func (s *Set) claim() error {
	if len(s.options.Paths) == 0 {
		return errors.New("no data directory is given")
	}
	for _, path := range s.options.Paths {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return fmt.Errorf("data directory %s: %w", path, err)
		}
		s.dirs = append(s.dirs, newDir(s, absolute))
	}
	// They are inspected before a lock file is made in any, and again once nobody else can change them.
	for _, step := range []func(*Dir) error{(*Dir).inspect, s.compare, (*Dir).takeLock, (*Dir).inspect, s.compare} {
		for _, d := range s.dirs {
			if d.failure != nil {
				continue
			}
			err := step(d)
			if _, refused := errors.AsType[refusal](err); refused {
				return err
			} else if err != nil {
				d.failure = d.offlineError(err)
			}
		}
	}
	return nil
}

// inspect reads the directory's identity, if it has one.
func (d *Dir) inspect() error {
	if _, err := d.fs.Stat(d.file(kafkaName)); err == nil {
		return refuse(d, "belongs to Apache Kafka (it holds %s); give Klamm a directory of its own", kafkaName)
	}
	payload, err := vfs.ReadChecked(d.fs, d.file(identityName))
	if errors.Is(err, fs.ErrNotExist) {
		return d.checkUnused()
	} else if err != nil {
		return err
	}
	if len(payload) >= 4 && binary.BigEndian.Uint32(payload) > formatVersion {
		return refuse(d, "is in format %d, from a newer Klamm; this one reads format %d", binary.BigEndian.Uint32(payload), formatVersion)
	}
	if len(payload) != identityBytes {
		return fmt.Errorf("%s has %d bytes of content, not %d", d.file(identityName), len(payload), identityBytes)
	}
	d.found = identity{
		nodeID:    int32(binary.BigEndian.Uint32(payload[4:])),
		dirID:     protocol.UUID(payload[8:]),
		clusterID: protocol.UUID(payload[24:]),
	}
	if d.id = d.found.dirID; d.found.nodeID != d.set.options.NodeID {
		return refuse(d, "belongs to node %d, but this is node %d", d.found.nodeID, d.set.options.NodeID)
	}
	return nil
}

// checkUnused refuses a directory that has no identity but does hold partitions, which could be anyone's.
func (d *Dir) checkUnused() error {
	entries, err := d.fs.ReadDir(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if _, ok := parseName(entry.Name()); ok && entry.IsDir() {
			return refuse(d, "holds the partition %s but no %s file, so it cannot be told whose it is", entry.Name(), identityName)
		}
	}
	return err
}

// compare checks a directory against those listed before it.
func (s *Set) compare(d *Dir) error {
	for _, other := range s.dirs {
		switch {
		case other == d:
			if !d.found.clusterID.IsZero() {
				s.clusterID = d.found.clusterID
			}
			return nil
		case other.path == d.path:
			return refuse(d, "is listed twice")
		case d.isSameAs(other):
			return refuse(d, "is the same directory as %s", other.path)
		case !d.id.IsZero() && d.id == other.id:
			return refuse(d, "is a copy of %s: both have the id %v", other.path, d.id)
		case !d.found.clusterID.IsZero() && !other.found.clusterID.IsZero() && d.found.clusterID != other.found.clusterID:
			return refuse(d, "belongs to cluster %v, but %s to cluster %v", d.found.clusterID, other.path, other.found.clusterID)
		}
	}
	return nil
}

func (d *Dir) isSameAs(other *Dir) bool {
	mine, myErr := d.fs.Stat(d.path)
	theirs, theirErr := d.fs.Stat(other.path)
	return myErr == nil && theirErr == nil && os.SameFile(mine, theirs)
}

func (d *Dir) takeLock() error {
	err := vfs.MkdirSynced(d.fs, d.path)
	if err == nil {
		d.lock, err = d.fs.Lock(d.file(lockName))
	}
	if err == nil {
		d.disk, err = d.fs.OpenFile(d.file(lockName), os.O_RDONLY)
	}
	if errors.Is(err, vfs.ErrLocked) {
		return refuse(d, "is locked: another node is using it")
	}
	_, upperErr := d.fs.Stat(d.file(strings.ToUpper(lockName)))
	d.ignoresCase = upperErr == nil
	return err
}
