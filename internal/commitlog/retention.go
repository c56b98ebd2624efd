package commitlog

import (
	"time"
)

// Retention says how much of a log is kept. A negative field sets no limit.
type Retention struct {
	Age       time.Duration
	SizeBytes int64
}

// Expire deletes the oldest segments, as long as they are committed and either all their records are older than
// the limit, or the rest of the log still has the size that is to be kept. The active segment may go too.
func (l *Log) Expire(retention Retention, now time.Time) error {
	if l.sizeBytes.Load() == 0 {
		return nil
	}
	l.mu.Lock()
	isDue := l.unusable() == nil && l.retainedFrom(retention, now) > l.start.Load()
	l.mu.Unlock()
	if !isDue {
		return nil // without having waited for a sync to end
	}
	return l.exclusively(func() error {
		if start := l.retainedFrom(retention, now); start > l.start.Load() {
			return l.advanceStart(start)
		}
		return nil
	})
}

func (l *Log) retainedFrom(retention Retention, now time.Time) int64 {
	start, leftBytes := l.start.Load(), l.sizeBytes.Load()
	for _, seg := range l.segments {
		if seg.isEmpty() || seg.end.offset > l.highWatermark.Load() {
			break
		}
		leftBytes -= seg.end.position
		isSurplus := retention.SizeBytes >= 0 && leftBytes >= retention.SizeBytes
		if !isSurplus && (retention.Age < 0 || now.UnixMilli()-l.newestMs(seg) <= retention.Age.Milliseconds()) {
			break
		}
		start = seg.end.offset
	}
	return start
}

// newestMs returns the time of a segment's newest record, or if none has one, of its last write.
func (l *Log) newestMs(seg *segment) int64 {
	if seg.maxTimestamp >= 0 {
		return seg.maxTimestamp
	}
	if info, err := l.fs().Stat(seg.file.Name()); err == nil {
		return max(seg.bornMs, info.ModTime().UnixMilli())
	}
	return seg.bornMs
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
