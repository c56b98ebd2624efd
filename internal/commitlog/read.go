package commitlog

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// ReadRequest asks for batches from the one that holds Offset, or after a gap the next one.
type ReadRequest struct {
	// Only batches that end at or below Limit are returned.
	Offset, Limit int64
	MaxBytes      int
	// AtLeastOne returns the first batch even if it is larger than MaxBytes.
	AtLeastOne bool
}

// Read finds whole batches of one segment. Near the log's end it does so from memory. An offset outside the
// log fails with OFFSET_OUT_OF_RANGE.
func (l *Log) Read(req ReadRequest) (Range, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if err := l.unusable(); err != nil {
			return Range{}, err
		}
		if req.Offset < l.start.Load() || req.Offset > l.end.Load() {
			return Range{}, kerr.OffsetOutOfRange
		}
		if req.Limit = min(req.Limit, l.end.Load()); req.Offset >= req.Limit || req.MaxBytes <= 0 && !req.AtLeastOne {
			return Range{to: boundary{offset: req.Offset}}, nil
		}
		seg := l.segments[l.segmentAt(req.Offset)]
		r, err := l.readSegment(seg, req)
		switch {
		case seg.isReplaced || err != nil && req.Offset < l.start.Load():
			continue // it was cleaned or deleted meanwhile
		case err != nil:
			return Range{}, err
		case r.Size() == 0:
			return Range{to: boundary{offset: req.Offset}}, nil
		}
		l.moveCursor(r.from, r.to)
		seg.readAt = time.Now()
		return r, nil
	}
}

// readSegment may let go of mu.
func (l *Log) readSegment(seg *segment, req ReadRequest) (r Range, err error) {
	r = Range{seg: seg, cuts: seg.cuts.Load(), gaps: l.meta.gaps}
	var next boundary
	if r.from, _, err = l.seek(seg, seg.begin(), offsetGoal(req.Offset), l.unlocked); err == nil {
		r.to, next, err = l.seek(seg, r.from, readGoal(r.from, req.Limit, req.MaxBytes), l.unlocked)
	}
	// The batches before any damage are still served.
	if err = l.suspect(seg, r.cuts, err); err != nil && (!IsDamage(err) || r.to.position <= r.from.position) {
		return r, err
	}
	if r.to == r.from {
		if !req.AtLeastOne || next == (boundary{}) {
			return r, nil
		}
		if r.to = next; next.offset > req.Limit {
			return Range{}, l.vouchFor(&r) // its offset may only seem that high
		}
	}
	err = l.vouchFor(&r)
	return r, err
}

// goal describes a boundary: the last that passes neither offset nor position.
type goal struct {
	offset, position int64
	// enough is a position from which on any such boundary will do, if that saves reading the segment.
	enough int64
}

func offsetGoal(offset int64) goal {
	return goal{offset: offset, position: math.MaxInt64, enough: math.MaxInt64}
}

// readGoal lets a large read end at an index entry, where the next one then begins without any search.
func readGoal(from boundary, limit int64, maxBytes int) goal {
	const largeBytes = 256 << 10
	size := min(max(int64(maxBytes), 0), math.MaxInt32)
	g := goal{offset: limit, position: from.position + size, enough: math.MaxInt64}
	if size >= largeBytes {
		g.enough = g.position - size/4
	}
	return g
}

func (g goal) admits(b boundary) bool { return b.offset <= g.offset && b.position <= g.position }

// seek returns the boundary that g describes, given one that g admits. It also returns the boundary after
// that, or zero if the answer was plain without it.
func (l *Log) seek(seg *segment, at boundary, g goal, run runner) (found, next boundary, err error) {
	if g.admits(seg.end) {
		return seg.end, next, nil
	}
	if recent := l.recent; seg == l.active() && len(recent) > 0 && g.admits(recent[0]) {
		i := sort.Search(len(recent), func(i int) bool { return !g.admits(recent[i]) })
		return recent[i-1], recent[i], nil
	}
	for _, cursor := range l.cursors {
		if !seg.isReplaced && cursor.offset > at.offset && cursor.offset < seg.end.offset && g.admits(cursor) {
			at = cursor
		}
	}
	if at.offset == g.offset {
		return at, next, nil
	}
	x, err := l.indexOf(seg, run)
	if err != nil {
		return at, next, err
	}
	if entry := x.last(seg, func(e indexEntry) bool { return g.admits(e.boundary) }); entry.position > at.position {
		at = entry.boundary
	}
	if at.offset == g.offset || at.position >= g.enough {
		return at, next, nil
	}
	return l.walk(l.stretch(seg, at), g, run)
}

// walk is the part of seek that reads the segment.
func (l *Log) walk(rest stretch, g goal, run runner) (found, next boundary, err error) {
	cuts := rest.seg.cuts.Load()
	err = run(func() (err error) {
		found, err = rest.scan(lookupReadBytes, func(s *scanner) error {
			if !g.admits(s.next()) {
				next = s.next()
				return errStop
			}
			return nil
		})
		return err
	})
	if rest.seg.cuts.Load() != cuts {
		err = ErrGone
	}
	return found, next, err
}

// moveCursor remembers where a read ended, in the place of where it began, so that each of a few
// sequential readers keeps a cursor of its own.
func (l *Log) moveCursor(from, to boundary) {
	if to.offset == l.end.Load() {
		return
	}
	i := slices.Index(l.cursors[:], from)
	if i < 0 {
		i = int(l.nextCursor) % len(l.cursors)
		l.nextCursor++
	}
	l.cursors[i] = to
}
