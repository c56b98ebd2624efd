package commitlog

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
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

// AdvanceStart durably raises the start offset, and deletes the segments that lie wholly below it. An offset
// past the high watermark fails with OFFSET_OUT_OF_RANGE. Producers and the last epoch are remembered.
func (l *Log) AdvanceStart(offset int64) error {
	return l.exclusively(func() error {
		if offset <= l.start.Load() {
			return nil
		}
		if highWatermark := l.highWatermark.Load(); offset > highWatermark {
			return protocol.Errorf(kerr.OffsetOutOfRange, "offset %d is past the high watermark, %d", offset, highWatermark)
		}
		return l.advanceStart(offset)
	})
}

func (l *Log) advanceStart(offset int64) error {
	if offset == l.end.Load() && !l.active().isEmpty() {
		if err := l.roll(); err != nil {
			return err
		}
	}
	if l.synced.Load() < offset {
		if err := l.flush(); err != nil {
			return err
		}
	}
	first := l.segmentAt(offset)
	if first > 0 {
		if err := l.secureState(first); err != nil {
			return err
		}
	}
	m := l.meta
	m.start, m.synced = offset, l.synced.Load()
	if err := l.unlocked(func() error { return l.storeMeta(m) }); err != nil {
		return l.writeFailed(err)
	}

	l.meta = m
	l.start.Store(offset)
	l.setHighWatermark(max(l.highWatermark.Load(), offset))
	l.state.epochs = l.state.epochs.from(offset)
	deleted := slices.Clone(l.segments[:first])
	l.segments = slices.Delete(l.segments, 0, first)
	l.recountSize()
	l.markDirty()
	for _, seg := range deleted {
		seg.retire()
	}
	// No sync is needed: Open removes any of these that come back.
	err := l.unlocked(func() error {
		for _, seg := range deleted {
			if err := l.removeSegment(seg.base); err != nil {
				return err
			}
		}
		return nil
	})
	return asDiskError(err)
}

// secureState makes the state file of the i-th segment durable, since the batches that it could be rebuilt
// from are about to go.
func (l *Log) secureState(i int) error {
	stretches, highWatermark, expiry := l.stretchesTo(i, 0), l.highWatermark.Load(), l.config.ProducerExpiry
	err := l.unlocked(func() error {
		s, err := l.replayState(stretches, highWatermark, expiry)
		if IsDamage(err) {
			// Damaged segments must not be the ones that cannot be deleted.
			l.logger.Warn("Deleting damaged segments; after a restart their producers may be forgotten", "error", err)
			return nil
		} else if err != nil {
			return err
		}
		return l.storeState(stretches[i].seg.base, &s)
	})
	if err != nil {
		return l.writeFailed(err)
	}
	return nil
}
