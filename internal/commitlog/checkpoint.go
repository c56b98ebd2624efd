package commitlog

import (
	"slices"
	"time"
	"weak"
)

// Checkpoint is a log's recovery point with all that was derived from the batches below it, so that Open
// need only read what follows. The owner stores it, checksummed, and does not look inside.
type Checkpoint []byte

// Pending is a checkpoint whose data may not be durable yet. Its owner syncs the log or its whole disk,
// calls Confirm, and only then stores it.
type Pending struct {
	// Checkpoint is nil if the log has nothing on disk to vouch for.
	Checkpoint      Checkpoint
	generation, end int64
}

// Prepare takes a checkpoint at the log's end, and writes the cache files that it relies on.
func (l *Log) Prepare(now time.Time) Pending {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takeTurn()
	defer l.endTurn()
	l.dirty = false
	if l.failure != nil || !l.meta.exists() {
		return Pending{}
	}
	l.expireProducers(now.UnixMilli())
	if cap(l.recent) > 2*idleRecent {
		l.recent = slices.Clone(l.recent[max(0, len(l.recent)-idleRecent):])
	}
	pending := Pending{Checkpoint: l.encodeCheckpoint(), generation: l.meta.generation, end: l.end.Load()}
	if !l.closed {
		l.saveCaches(l.unsavedCaches())
	}
	return pending
}

// Confirm tells the log that all it held at Prepare is durable.
func (l *Log) Confirm(p Pending) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.Checkpoint != nil && p.generation == l.meta.generation && l.failure == nil {
		l.unsyncedNew = false
		l.synced.Store(max(p.end, l.synced.Load()))
	}
}

// unsavedCache is what a segment's cache files are to hold; nil for one that is up to date.
type unsavedCache struct {
	seg     *segment
	entries []indexEntry
	aborts  []abort
}

func (l *Log) unsavedCaches() []unsavedCache {
	var all []unsavedCache
	for _, seg := range l.segments {
		c := unsavedCache{seg: seg}
		if seg.indexUnsaved {
			c.entries = seg.index.entries
		}
		if seg.abortsUnsaved {
			c.aborts = seg.aborts
		}
		if c.entries != nil || c.aborts != nil || seg.index != nil && seg != l.active() {
			all = append(all, c)
		}
	}
	return all
}

// saveCaches needs the turn. A file that cannot be written is tried again next time; until then a restart
// would rebuild it.
func (l *Log) saveCaches(caches []unsavedCache) {
	for _, c := range caches {
		seg := c.seg
		if c.entries != nil && l.unlocked(func() error { return l.writeIndex(seg, c.entries) }) == nil {
			seg.indexUnsaved = seg.indexEntries != len(c.entries)
		}
		if c.aborts != nil && l.unlocked(func() error { return l.writeAborts(seg, c.aborts) }) == nil {
			seg.abortsUnsaved = len(seg.aborts) != len(c.aborts)
		}
		if seg.index != nil && !seg.indexUnsaved && seg != l.active() {
			seg.index, seg.loaded = nil, weak.Make(seg.index)
		}
	}
}

func (l *Log) encodeCheckpoint() Checkpoint {
	segments := l.segments
	if last := l.active(); last != nil && last.isEmpty() {
		segments = segments[:len(segments)-1] // no sync promises that it exists
	}
	out := put(nil, sideFormat, l.meta.generation, l.meta.start, l.end.Load(), l.highWatermark.Load(), int64(len(segments)))
	for _, seg := range segments {
		out = put(out, seg.base, seg.end.offset, seg.end.position, seg.maxTimestamp, seg.bornMs,
			int64(seg.indexEntries), int64(len(seg.aborts)), int64(seg.abortsCRC))
	}
	return l.state.encode(out)
}

// checkpoint is a Checkpoint, decoded.
type checkpoint struct {
	generation, start, end, highWatermark int64
	segments                              []segmentSummary
	state                                 state
}

type segmentSummary struct {
	base                 int64
	end                  boundary
	maxTimestamp, bornMs int64
	indexEntries, aborts int
	abortsCRC            uint32
}

// decodeCheckpoint returns the zero checkpoint, which matches no generation, for one that it cannot read.
func decodeCheckpoint(encoded Checkpoint) checkpoint {
	d := newDecoder(encoded)
	c := checkpoint{generation: d.next(), start: d.next(), end: d.next(), highWatermark: d.next()}
	for i := range d.count() {
		s := segmentSummary{d.next(), boundary{d.next(), d.next()}, d.next(), d.next(), int(d.next()), int(d.next()), uint32(d.next())}
		d.require(s.end.offset > s.base && s.end.position > 0 && (i == 0 || s.base == c.segments[i-1].end.offset))
		c.segments = append(c.segments, s)
	}
	if c.state = decodeState(d); !d.finished() {
		return checkpoint{}
	}
	return c
}
