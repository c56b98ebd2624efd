package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

const (
	metaName          = "partition.meta"
	recoveryPointName = "recovery.point"
)

// ErrNoIdentity means that a directory has no meta file, or only the torn start of one, as a power cut
// leaves it before the log's first sync.
var ErrNoIdentity = errors.New("the directory does not say which topic it belongs to")

// meta is all that cannot be derived from the segments.
type meta struct {
	topicID protocol.UUID
	// generation is drawn anew whenever batches are cut from the end or a segment is replaced, which voids every
	// checkpoint and recovery point taken before, wherever it is kept. It is never 0.
	generation int64
	start      int64
	// synced is a recovery point: damage below it is not a torn tail.
	synced int64
	// gaps is set once a batch may begin past the end of the one before. Until then the order of batches
	// gives away any damage to a base offset, which the CRC does not cover.
	gaps bool
	// cut is set if the generation began by cutting, rather than with the log.
	cut bool
	// mergedEnd is where the segment ends that was last put in the place of others. If there is such a segment,
	// those that it overlaps are leftovers.
	mergedEnd int64
	// Below cleaned no key has two records. horizonMs is the earliest delete horizon there, or 0.
	cleaned, horizonMs int64
}

// newGeneration is always of one width, so that the same writes give files of the same sizes.
func newGeneration() int64 { return rand.Int64() | 1<<62 }

func (m meta) exists() bool { return m.generation != 0 }

func (m meta) encode() []byte {
	return append(put(nil, sideFormat, m.generation, m.start, m.synced, flag(m.gaps), flag(m.cut), m.mergedEnd, m.cleaned, m.horizonMs),
		m.topicID[:]...)
}

func readMeta(fsys vfs.FS, dir string) (meta, error) {
	name := filepath.Join(dir, metaName)
	content, err := vfs.ReadFile(fsys, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return meta{}, asDiskError(err)
	}
	payload, rest, ok := vfs.CutChecked(content)
	if !ok && isTornMeta(content) {
		return meta{}, fmt.Errorf("%s: %w", dir, ErrNoIdentity)
	}
	if !ok || len(rest) > 0 {
		return meta{}, damaged(name, 0, "its checksum does not match")
	}
	d := newDecoder(payload)
	m := meta{
		generation: d.next(), start: d.next(), synced: d.next(), gaps: d.next() != 0, cut: d.next() != 0,
		mergedEnd: d.next(), cleaned: d.next(), horizonMs: d.next(),
	}
	if d.bad || len(d.rest) != len(m.topicID) || m.start < 0 || !m.exists() {
		return meta{}, damaged(name, 0, "it is not in format %d", sideFormat)
	}
	m.topicID = protocol.UUID(d.rest)
	return m, nil
}

// isTornMeta reports whether content is what a power cut can leave of one unsynced sector: zeros, or less
// than its header promises.
func isTornMeta(content []byte) bool {
	const lengthEndsAt = 12
	return len(bytes.TrimLeft(content, "\x00")) == 0 || len(content) < lengthEndsAt ||
		len(content) < lengthEndsAt+int(content[lengthEndsAt-1])
}

// create makes the directory. An owner vouches for a log only after syncing it, so under one nothing need be
// synced yet, and writing to many new partitions waits for no disk.
func (l *Log) create() error {
	if l.meta.exists() {
		return nil
	}
	m := meta{topicID: l.topicID, generation: newGeneration()}
	mkdir, write := vfs.FS.MkdirAll, vfs.WriteUnsynced
	if l.owner == nil {
		mkdir, write = vfs.MkdirSynced, vfs.WriteChecked
	}
	if err := mkdir(l.fs(), l.dir); err != nil {
		return l.writeFailed(err)
	}
	if err := write(l.fs(), l.path(metaName), m.encode()); err != nil {
		return l.writeFailed(err)
	}
	l.meta, l.unsyncedNew = m, true
	return nil
}

// storeMeta replaces the meta file durably. The caller has the turn, and may do without mu.
func (l *Log) storeMeta(m meta) error {
	if err := l.fs().SyncDir(filepath.Dir(l.dir)); err != nil {
		return err
	}
	return vfs.WriteChecked(l.fs(), l.path(metaName), m.encode())
}

// setMeta stores m with mu held, so that nothing is appended meanwhile.
func (l *Log) setMeta(m meta) error {
	if err := l.storeMeta(m); err != nil {
		return l.writeFailed(err)
	}
	l.meta, l.unsyncedNew = m, false
	return nil
}

// noteRecoveryPoint is how a log without an owner remembers what it has synced. The note needs no sync of
// its own, and may fail: an older one is still true.
func (l *Log) noteRecoveryPoint(generation, offset int64) {
	_ = vfs.WriteUnsynced(l.fs(), l.path(recoveryPointName), put(nil, sideFormat, generation, offset))
}

func (l *Log) notedRecoveryPoint() (int64, error) {
	d, err := l.readSide(l.path(recoveryPointName))
	if generation, offset := d.next(), d.next(); d.finished() && generation == l.meta.generation {
		return offset, nil
	}
	return 0, err
}
