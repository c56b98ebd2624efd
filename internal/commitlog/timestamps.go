package commitlog

import (
	"errors"

	"github.com/klamm-io/klamm/internal/batch"
)

// Timed is a record that was found by its timestamp.
type Timed struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// OffsetForTime returns the first record below limit whose timestamp is timestampMs or later.
func (l *Log) OffsetForTime(timestampMs, limit int64) (found Timed, ok bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err = l.eachRecordSince(timestampMs, limit, func(record Timed) error {
		found, ok = record, true
		return errStop
	})
	return found, ok && err == nil, err
}

// MaxTimestamp returns the first of the records below limit that have the largest timestamp.
func (l *Log) MaxTimestamp(limit int64) (found Timed, ok bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	bound, err := l.timestampBound(limit)
	if err != nil || bound < 0 {
		return Timed{}, false, err
	}
	keepLargest := func(record Timed) error {
		if !ok || record.Timestamp > found.Timestamp {
			found, ok = record, true
		}
		if record.Timestamp == bound {
			return errStop
		}
		return nil
	}
	if err = l.eachRecordSince(bound, limit, keepLargest); err == nil && !ok {
		// The record that set the bound is deleted, or past the limit in a batch that straddles it.
		err = l.eachRecordSince(0, limit, keepLargest)
	}
	return found, ok && err == nil, err
}

// eachSegment visits the segments that hold offsets below limit. visit may let go of mu.
func (l *Log) eachSegment(limit int64, visit func(*segment) error) error {
	if err := l.unusable(); err != nil {
		return err
	}
	generation := l.meta.generation
	for offset := l.start.Load(); offset < min(limit, l.end.Load()); {
		seg := l.segments[l.segmentAt(offset)]
		offset = seg.end.offset
		cuts := seg.cuts.Load()
		err := l.suspect(seg, cuts, visit(seg))
		switch {
		case generation != l.meta.generation:
			return ErrGone
		case errors.Is(err, errStop):
			return nil
		case err != nil && seg.end.offset > l.start.Load(): // else it was deleted meanwhile, and does not count
			return err
		}
		offset = max(offset, l.start.Load())
	}
	return nil
}

// timestampBound returns the largest timestamp in the headers of the batches that begin below limit.
func (l *Log) timestampBound(limit int64) (int64, error) {
	bound := int64(batch.NoTimestamp)
	err := l.eachSegment(limit, func(seg *segment) error {
		timestamp, err := l.maxTimestampBelow(seg, limit, l.unlocked)
		bound = max(bound, timestamp)
		return err
	})
	return bound, err
}

// maxTimestampBelow is timestampBound for one segment.
func (l *Log) maxTimestampBelow(seg *segment, limit int64, run runner) (int64, error) {
	if seg.end.offset <= limit {
		return seg.maxTimestamp, nil
	}
	x, err := l.indexOf(seg, run)
	if err != nil {
		return batch.NoTimestamp, err
	}
	entry := x.last(seg, func(e indexEntry) bool { return e.offset <= limit })
	rest := l.stretch(seg, entry.boundary)
	err = run(func() error {
		_, err := rest.scan(lookupReadBytes, func(s *scanner) error {
			if s.header.BaseOffset() >= limit {
				return errStop
			}
			entry.maxTimestamp = max(entry.maxTimestamp, s.header.MaxTimestamp())
			return nil
		})
		return err
	})
	return entry.maxTimestamp, err
}

// eachRecordSince visits, without mu, the records below limit whose timestamp is sinceMs or later.
func (l *Log) eachRecordSince(sinceMs, limit int64, visit func(Timed) error) error {
	return l.eachSegment(limit, func(seg *segment) error {
		if seg.maxTimestamp < sinceMs {
			return nil
		}
		x, err := l.indexOf(seg, l.unlocked)
		if err != nil {
			return err
		}
		search := timeSearch{start: l.start.Load(), limit: limit, sinceMs: sinceMs, visit: visit}
		entry := x.last(seg, func(e indexEntry) bool { return e.maxTimestamp < sinceMs || e.offset <= search.start })
		rest := l.stretch(seg, entry.boundary)
		return l.unlocked(func() error {
			at, err := rest.scan(lookupReadBytes, search.visitBatch)
			if err == nil && at.position < rest.sizeBytes {
				return errStop
			}
			return err
		})
	})
}

type timeSearch struct {
	start, limit, sinceMs int64
	visit                 func(Timed) error
}

func (t timeSearch) visitBatch(s *scanner) error {
	if s.header.BaseOffset() >= t.limit {
		return errStop
	}
	if s.header.MaxTimestamp() < t.sinceMs || s.header.LastOffset() < t.start {
		return nil
	}
	b, err := s.whole()
	if err != nil {
		return err
	}
	err = b.Records(func(r *batch.Record) error {
		if r.Timestamp < t.sinceMs || r.Offset < t.start || r.Offset >= t.limit {
			return nil
		}
		return t.visit(Timed{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: b.LeaderEpoch()})
	})
	if err != nil && !errors.Is(err, errStop) {
		return s.damaged(err)
	}
	return err
}
