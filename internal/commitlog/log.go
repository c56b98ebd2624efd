// Package commitlog keeps one partition on disk: its segments, and what is derived from them (indexes,
// leader epochs, producers and transactions). docs/formats.md describes the files.
package commitlog

import (
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Config is the part of a topic's settings that the log acts on. A zero field means Kafka's default for a
// size, and never for a time.
type Config struct {
	SegmentBytes int64
	// A segment is closed once its timestamps span SegmentAge, less a random part of SegmentJitter.
	SegmentAge, SegmentJitter time.Duration
	// IndexIntervalBytes is the least distance between index entries.
	IndexIntervalBytes int
	// ProducerExpiry is how long a producer outside a transaction is remembered after its last batch.
	ProducerExpiry time.Duration
	// MaxProducers bounds the producers that clients can make the log remember. Zero means no bound.
	MaxProducers int
	// FlushInterval asks the Owner to sync new data sooner than it otherwise would.
	FlushInterval time.Duration
}

func (c Config) withDefaults() Config {
	if c.SegmentBytes <= 0 {
		c.SegmentBytes = 1 << 30
	}
	if c.IndexIntervalBytes <= 0 {
		c.IndexIntervalBytes = 4096
	}
	return c
}

// Options say which log to open.
type Options struct {
	Files   *vfs.Cache
	Dir     string
	TopicID protocol.UUID
	Config  Config
	// Checkpoint is the last one that the Owner stored, if any. Without one the whole log is read.
	Checkpoint Checkpoint
	// Survey, if set, was taken since the directory last changed.
	Survey *Survey
	// Owner is nil for a log that stands alone, which keeps its own recovery point.
	Owner  Owner
	Logger *slog.Logger
}

// Owner syncs and checkpoints logs in the background. It is called with the log's lock held, so it must
// neither block nor call the log.
type Owner interface {
	// Dirty tells of the first change since Prepare, and again if the FlushInterval changes.
	Dirty(flushInterval time.Duration)
	// Failed tells, once, that the disk can no longer be trusted with this log.
	Failed(err error)
	// Admit is asked before records are written, and refuses them while the disk is short of space.
	Admit() error
	// Damaged tells that a segment has been found damaged.
	Damaged()
}

// Log is one partition's records. It is safe for concurrent use, and has no goroutine, timer or open file
// of its own.
type Log struct {
	files   *vfs.Cache
	dir     string
	topicID protocol.UUID
	owner   Owner
	logger  *slog.Logger

	// These are written under mu and read without it.
	// start <= lastStable <= highWatermark <= end, and start <= synced <= end.
	start, lastStable, highWatermark, synced, end atomic.Int64
	sizeBytes                                     atomic.Int64

	mu sync.Mutex
	// Whoever syncs, or replaces or removes a file, first takes the turn, and may then let go of mu while
	// the disk works. Appends and reads need only mu.
	turnTaken bool
	turnEnded sync.Cond

	config Config
	meta   meta // as on disk; zero until the directory exists
	// Each segment's base is the end of the one before, and only the last, the active one, may be empty.
	segments []*segment
	state    state
	// firstTries is by producer id, and lives on the leader alone.
	firstTries map[int64]firstTry
	// recent are the latest boundaries of the active segment, with none left out, up to its end.
	recent []boundary
	// cursors are where the latest reads of older data ended.
	cursors    [4]boundary
	nextCursor uint8
	// lastOldRead is where the latest read of older data began; see isRetry.
	lastOldRead, lastRetrySecond int64

	// cuts counts truncations and repairs, after which a round of cleaning proves nothing.
	cuts int64
	// wantedCleaned is how far to clean whatever the dirty ratio.
	wantedCleaned int64

	dirty       bool // the owner knows of changes since Prepare
	unsyncedDir bool // a segment's name may not be durable
	unsyncedNew bool // the directory's own name and the meta file may not be durable
	failure     error
	isFrozen    bool // a Copy is about to take its place
	closed      bool
}

// StartOffset returns the first offset that may be read.
func (l *Log) StartOffset() int64 { return l.start.Load() }

// EndOffset returns the offset after the last batch.
func (l *Log) EndOffset() int64 { return l.end.Load() }

// SyncedOffset returns the offset below which the log survives a power cut.
func (l *Log) SyncedOffset() int64 { return l.synced.Load() }

// HighWatermark returns the offset below which records are committed.
func (l *Log) HighWatermark() int64 { return l.highWatermark.Load() }

// LastStableOffset returns the offset below which the outcome of every transaction is committed.
func (l *Log) LastStableOffset() int64 { return l.lastStable.Load() }

// SizeBytes returns the size of the segments.
func (l *Log) SizeBytes() int64 { return l.sizeBytes.Load() }

// SetConfig takes effect from the next append.
func (l *Log) SetConfig(config Config) {
	l.mu.Lock()
	defer l.mu.Unlock()
	remind := l.dirty && config.FlushInterval != l.config.FlushInterval
	l.config = config.withDefaults()
	if remind {
		l.owner.Dirty(config.FlushInterval)
	}
}

// SetHighWatermark moves the high watermark, but not out of the log.
func (l *Log) SetHighWatermark(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset = min(max(offset, l.start.Load()), l.end.Load()); offset != l.highWatermark.Load() {
		l.setHighWatermark(offset)
		l.markDirty()
	}
}

// setHighWatermark stores in the order that keeps lastStable <= highWatermark for readers without the lock.
func (l *Log) setHighWatermark(offset int64) {
	l.state.settle(offset)
	stable := max(l.start.Load(), l.state.firstUnstable(offset))
	l.lastStable.Store(min(stable, l.lastStable.Load()))
	l.highWatermark.Store(offset)
	l.lastStable.Store(stable)
}

func (l *Log) markDirty() {
	if !l.dirty && l.owner != nil {
		l.dirty = true
		l.owner.Dirty(l.config.FlushInterval)
	}
}

// takeTurn is called with mu held, which it lets go while it waits.
func (l *Log) takeTurn() {
	for l.turnTaken {
		l.turnEnded.Wait()
	}
	l.turnTaken = true
}

func (l *Log) endTurn() {
	l.turnTaken = false
	l.turnEnded.Broadcast()
}

// exclusively runs work with mu and the turn, if the log takes writes.
func (l *Log) exclusively(work func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takeTurn()
	defer l.endTurn()
	if err := l.unwritable(); err != nil {
		return err
	}
	return work()
}

// unlocked runs slow work without mu.
func (l *Log) unlocked(work func() error) error {
	l.mu.Unlock()
	defer l.mu.Lock()
	return work()
}

func (l *Log) fs() vfs.FS { return l.files.FS() }

func (l *Log) path(name string) string { return filepath.Join(l.dir, name) }

// Close syncs the log and lets go of its files.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takeTurn()
	defer l.endTurn()
	if l.closed {
		return nil
	}
	l.closed = true
	defer l.closeFiles()
	if l.failure != nil {
		return l.failure
	}
	if l.owner != nil && !l.isFrozen {
		l.saveCaches(l.unsavedCaches())
	}
	return l.flush()
}

// Discard closes the log without a sync, for one whose files are about to be removed.
func (l *Log) Discard() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takeTurn()
	defer l.endTurn()
	l.closed = true
	for _, seg := range l.segments {
		seg.retire()
	}
}

// IsClosed reports whether Close or Discard was called.
func (l *Log) IsClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

func (l *Log) closeFiles() {
	for _, seg := range l.segments {
		seg.file.Close()
	}
}
