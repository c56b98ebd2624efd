package sim

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// never is for producers to expire, since recovery takes the time from the real clock.
const never = time.Duration(math.MaxInt64)

// disk holds real logs on a file system in memory. It stands in for package logdirs.
type disk struct {
	id         protocol.UUID
	fs         *vfs.Mem
	files      *vfs.Cache
	logs       [maxPartitions]*storedLog // nil for a partition that it does not hold
	cleanEpoch int64
}

// storedLog is a log and its commitlog.Owner. The log is open even while its broker is down, for the invariants.
type storedLog struct {
	*commitlog.Log
	dir        string
	checkpoint commitlog.Checkpoint
	isDirty    bool
}

func (l *storedLog) Dirty(time.Duration) { l.isDirty = true }
func (l *storedLog) Admit() error        { return nil }
func (l *storedLog) Failed(err error)    { panic(err) }
func (l *storedLog) Damaged()            { panic("a log finds damage that no fault has done") }

func (w *world) newID() (id protocol.UUID) {
	binary.BigEndian.PutUint64(id[8:], w.unique())
	return id
}

func (w *world) newDisk() *disk {
	fs := vfs.NewMem()
	return &disk{id: w.newID(), fs: fs, files: vfs.NewCache(fs, 1000), cleanEpoch: -1}
}

func (b *broker) ensureLog(p *partition) *storedLog {
	if b.disk.logs[p.slot] == nil {
		b.disk.logs[p.slot] = &storedLog{dir: "/" + strconv.FormatUint(b.unique(), 10)}
		b.open(b.disk.logs[p.slot])
	}
	return b.disk.logs[p.slot]
}

func (b *broker) removeLog(p *partition) {
	if l := b.disk.logs[p.slot]; l != nil {
		l.Discard()
		b.must(b.disk.fs.RemoveAll(l.dir))
		b.disk.logs[p.slot], p.hasChanged = nil, true
	}
}

func (b *broker) open(l *storedLog) {
	survey, err := commitlog.TakeSurvey(b.disk.fs, l.dir)
	if errors.Is(err, commitlog.ErrNoIdentity) && l.checkpoint == nil { // the power went before its first sync
		survey, err = nil, b.disk.fs.RemoveAll(l.dir)
	}
	b.must(err)
	l.Log, err = commitlog.Open(commitlog.Options{
		Files: b.disk.files, Dir: l.dir, Checkpoint: l.checkpoint, Survey: survey, Owner: l,
		Config: commitlog.Config{SegmentBytes: b.plan.segmentBytes, IndexIntervalBytes: 512, ProducerExpiry: never},
	})
	b.must(err)
}

// recoverLogs has the logs forget all that their files and checkpoints do not hold.
func (b *broker) recoverLogs(fs *vfs.Mem) {
	b.disk.fs, b.disk.files = fs, vfs.NewCache(fs, 1000)
	for _, p := range b.partitions {
		if l := b.disk.logs[p.slot]; l != nil {
			end := l.EndOffset()
			if b.open(l); l.EndOffset() < end {
				b.note("%v: broker %d loses the offsets from %d to %d", p, b.id, l.EndOffset(), end)
				b.Counts[TornLogs]++
			}
			p.hasChanged = true
		}
	}
}

func (b *broker) takeCheckpoint(l *storedLog) {
	if l != nil && l.isDirty {
		l.isDirty = false
		pending := l.Prepare(b.now)
		b.must(l.Sync())
		l.Confirm(pending)
		l.checkpoint = pending.Checkpoint
	}
}
