package commitlog

import (
	"errors"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
)

// write appends checked batches with one call to the file system.
func (l *Log) write(batches []byte, nowMs int64) error {
	if err := l.admit(); err != nil {
		return err
	}
	seg := l.active()
	if seg == nil || l.isFull(seg, batches, nowMs) {
		if err := l.roll(); err != nil {
			return err
		}
		seg = l.active()
	}
	if _, err := l.indexOf(seg, locked); err != nil {
		return err
	}
	file, err := seg.file.Acquire()
	if err != nil {
		return l.writeFailed(err)
	}
	defer seg.file.Release()
	if _, err := file.WriteAt(batches, seg.end.position); err != nil {
		if undoErr := file.Truncate(seg.end.position); undoErr != nil {
			return l.fail(errors.Join(err, undoErr))
		}
		return l.writeFailed(err)
	}
	if seg.isEmpty() {
		seg.firstAppendMs = nowMs
	}
	for rest := batch.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		before := seg.end
		l.track(seg, rest[:rest.Size()], nowMs)
		l.remember(before, seg.end)
	}
	l.sizeBytes.Add(int64(len(batches)))
	l.end.Store(seg.end.offset)
	l.markDirty()
	return nil
}

// isFull judges age by timestamps, as Kafka does, so that replicas roll alike however late they copy.
func (l *Log) isFull(seg *segment, batches []byte, nowMs int64) bool {
	return !seg.isEmpty() &&
		(seg.end.position+int64(len(batches)) > l.config.SegmentBytes || l.isOld(seg, timestampOr(batches, nowMs)-seg.bornMs))
}

func (l *Log) isOld(seg *segment, ageMs int64) bool {
	jitter := seg.jitter * float64(min(l.config.SegmentJitter, l.config.SegmentAge))
	return l.config.SegmentAge > 0 && ageMs > (l.config.SegmentAge-time.Duration(jitter)).Milliseconds()
}

func timestampOr(b batch.Batch, nowMs int64) int64 {
	if b.MaxTimestamp() < 0 {
		return nowMs
	}
	return b.MaxTimestamp()
}

// roll begins a new segment. It syncs no batches: should a power cut keep this one and shorten the one before,
// the two no longer meet, and recovery drops it.
func (l *Log) roll() error {
	if err := l.create(); err != nil {
		return err
	}
	base := l.end.Load()
	if err := l.saveState(base); err != nil {
		return l.writeFailed(err)
	}
	file, err := l.files.Create(l.segmentPath(base, segmentSuffix))
	if err != nil {
		_ = l.removeFiles(base, stateSuffix)
		return l.writeFailed(err)
	}
	l.segments = append(l.segments, newSegment(base, file))
	l.recent, l.unsyncedDir = l.recent[:0], true
	return nil
}

// track accounts for a batch at the end of the last segment, whose index is loaded. Appends and recovery
// both come through here.
func (l *Log) track(seg *segment, b batch.Batch, nowMs int64) {
	if seg.isEmpty() {
		seg.bornMs = timestampOr(b, nowMs)
	}
	seg.extend(b, l.config.IndexIntervalBytes)
	if aborted, ok := l.state.apply(b, nowMs, l.config.ProducerExpiry); ok {
		seg.addAbort(aborted)
	}
}

// A busy log remembers up to maxRecent boundaries, and each checkpoint cuts them to idleRecent.
const (
	maxRecent  = 512
	idleRecent = 16
)

func (l *Log) remember(before, after boundary) {
	switch len(l.recent) {
	case 0:
		l.recent = append(l.recent, before)
	case maxRecent:
		l.recent = append(l.recent[:0], l.recent[maxRecent/2:]...)
	}
	l.recent = append(l.recent, after)
}

// RollIdle closes the active segment if it has reached its age, although no append has come to find that out.
func (l *Log) RollIdle(now time.Time) error {
	if l.sizeBytes.Load() == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	seg := l.active()
	// Not by timestamps alone, or a stream of old events would get a new segment at every check.
	if seg == nil || !l.isOld(seg, now.UnixMilli()-max(seg.bornMs, seg.firstAppendMs)) {
		return nil
	}
	return l.closeActive()
}

// closeActive rolls the log, unless its active segment is empty.
func (l *Log) closeActive() error {
	if err := l.unwritable(); err != nil {
		return err
	}
	if seg := l.active(); seg == nil || seg.isEmpty() {
		return nil
	}
	l.markDirty()
	return l.roll()
}

func (l *Log) admit() error {
	if l.owner == nil {
		return nil
	}
	return l.owner.Admit()
}
