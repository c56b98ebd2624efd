package commitlog

import (
	"time"
)

// Compaction is a topic's settings for cleaning.
type Compaction struct {
	// MinDirtyRatio is the share of the cleanable log that must be uncleaned before a round is worth its cost.
	MinDirtyRatio float64
	// A record is safe from cleaning for MinLag. After MaxLag it is cleaned whatever the ratio.
	MinLag, MaxLag time.Duration
	// DeleteRetention is how long a tombstone, or a marker whose records are gone, stays after its first cleaning.
	DeleteRetention time.Duration
	// MergeSpan, unless negative, bounds the time that a merged segment covers, so that it can expire.
	MergeSpan time.Duration
}

// Backlog is the cleaning that a log is due.
type Backlog struct {
	// Cleaned is the offset below which no key has two records. Below Goal none should have.
	Cleaned, Goal int64
	DirtyRatio    float64
	// CanPurge says that the horizon of some tombstone or marker has passed.
	CanPurge bool
}

// Backlog says what cleaning is due.
func (l *Log) Backlog(c Compaction, now time.Time) Backlog {
	l.mu.Lock()
	defer l.mu.Unlock()
	nowMs, cleaned := now.UnixMilli(), l.cleanedOffset()
	b := Backlog{Cleaned: cleaned, Goal: cleaned, CanPurge: l.meta.horizonMs > 0 && l.meta.horizonMs <= nowMs}
	if l.unwritable() != nil || len(l.segments) < 2 {
		return Backlog{}
	}
	var cleanBytes, dirtyBytes int64
	cleanable, isOverdue := cleaned, false
	for _, seg := range l.segments[:len(l.segments)-1] {
		if seg.end.offset <= cleaned {
			cleanBytes += seg.end.position
			continue
		}
		if seg.end.offset > l.lastStable.Load() || c.MinLag > 0 && nowMs-l.newestMs(seg) < c.MinLag.Milliseconds() {
			break
		}
		dirtyBytes, cleanable = dirtyBytes+seg.end.position, seg.end.offset
		isOverdue = isOverdue || nowMs-seg.bornMs > c.MaxLag.Milliseconds()
	}
	if dirtyBytes == 0 {
		return b
	}
	b.DirtyRatio = float64(dirtyBytes) / float64(cleanBytes+dirtyBytes)
	if b.Goal = cleanable; !isOverdue && b.DirtyRatio < c.MinDirtyRatio {
		b.Goal = max(cleaned, min(cleanable, l.wantedCleaned))
	}
	return b
}

func (l *Log) cleanedOffset() int64 { return max(l.meta.cleaned, l.start.Load()) }

// uncleanFrom withdraws, in a meta file about to be stored, the claim that the log is cleaned from offset on.
func (l *Log) uncleanFrom(m *meta, offset int64) {
	m.cleaned, l.wantedCleaned = min(m.cleaned, offset), min(l.wantedCleaned, offset)
	l.cuts++
}

// WantCleaned returns the offset below which the log is cleaned. If that is less than wanted, cleaning up to there
// becomes due whatever the dirty ratio: another replica waits for it before it drops tombstones.
func (l *Log) WantCleaned(wanted int64) (cleaned int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.unusable(); err != nil {
		return 0, err
	}
	if wanted > l.cleanedOffset() && wanted <= l.lastStable.Load() {
		if l.wantedCleaned = max(l.wantedCleaned, wanted); wanted > l.active().base {
			err = l.closeActive()
		}
	}
	return l.cleanedOffset(), err
}
