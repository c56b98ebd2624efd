package commitlog

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
)

// Round is one pass of cleaning.
type Round struct {
	Compaction
	// Goal is a Backlog's. If the keys up to there do not fit in KeyBytes of memory, the round ends before it.
	Goal     int64
	KeyBytes int64
	// OthersCleaned is the least cleaned offset of the partition's other replicas. Tombstones and markers go only
	// if none of them is behind this log: it may still hold what they cancel.
	OthersCleaned int64
	Now           time.Time
	Pace          Pace
}

// Clean drops each record below the goal that has a later one of the same key there, and all aborted ones, and
// merges the segments that become small. Only one call may run at a time.
func (l *Log) Clean(round Round) error {
	c := l.newCleaner(round)
	if len(c.inputs) == 0 {
		return nil
	}
	err := c.mapKeys()
	for rest := c.inputs; err == nil && len(rest) > 0 && rest[0].seg.base < c.end; {
		rest, err = c.cleanSome(rest)
	}
	if err != nil {
		return err
	}
	return l.exclusively(func() error {
		if l.cuts != c.logCuts {
			return ErrGone
		}
		// An aborted record was dropped, or a tombstone counts as cleaned, on the word of what follows it.
		if err := l.flush(); err != nil {
			return err
		}
		m := l.meta
		m.cleaned, m.horizonMs = c.end, c.nextHorizonMs
		if err := l.unlocked(func() error { return l.storeMeta(m) }); err != nil {
			return l.writeFailed(err)
		}
		l.meta, l.wantedCleaned = m, max(l.wantedCleaned, c.Goal)
		return nil
	})
}

// cleaner is the state of one round. It works without the log's lock, on what it noted at the start.
type cleaner struct {
	Round
	sieve
	log     *Log
	config  Config
	logCuts int64
	inputs  []sealed
}

func (l *Log) newCleaner(round Round) *cleaner {
	l.mu.Lock()
	defer l.mu.Unlock()
	cleaned := l.cleanedOffset()
	c := &cleaner{Round: round, log: l, config: l.config, logCuts: l.cuts}
	if len(l.segments) > 0 {
		c.Goal = min(max(c.Goal, cleaned), l.lastStable.Load(), l.active().base)
	}
	c.sieve = l.newSieve(round, cleaned)
	c.end = c.Goal
	for _, seg := range l.segments {
		if seg.base < c.Goal && c.Goal >= cleaned {
			c.inputs = append(c.inputs, l.seal(seg))
		}
	}
	return c
}

// each visits the batches of an input, whole and checked.
func (c *cleaner) each(input sealed, visit func(b batch.Batch, position int64) error) error {
	end, err := input.scan(replayReadBytes, func(s *scanner) error {
		b, err := s.whole()
		if err == nil {
			err = c.Pace(len(b))
		}
		if err != nil {
			return err
		}
		return visit(b, s.at.position)
	})
	if err == nil && end.position == input.sizeBytes && end.offset != input.endOffset {
		err = errWrongEnd(input.seg, end, input.endOffset)
	}
	if IsDamage(err) {
		c.log.mu.Lock()
		defer c.log.mu.Unlock()
		return c.log.suspect(input.seg, input.cuts, err)
	}
	return err
}

// mapKeys notes the latest offset of each key in the uncleaned part, and ends the round where the map is full.
func (c *cleaner) mapKeys() error {
	c.keys = newKeyMap(c.begin, c.end, c.KeyBytes)
	note := func(r *batch.Record) error {
		if r.Offset >= c.begin && r.Offset < c.end && r.Key != nil && !c.keys.put(r.Key, r.Offset) {
			c.end = r.Offset
		}
		return nil
	}
	for _, input := range c.inputs {
		if input.endOffset <= c.begin || max(input.seg.base, c.begin) >= c.end {
			continue
		}
		err := c.each(input, func(b batch.Batch, _ int64) error {
			switch {
			case b.BaseOffset() >= c.end:
				return errStop
			case b.LastOffset() < c.begin || b.IsControl() || c.isAborted(b):
				return nil
			}
			return b.Records(note)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// cleanSome replaces as many inputs as fit in one segment, and returns the rest.
func (c *cleaner) cleanSome(inputs []sealed) (rest []sealed, err error) {
	w := c.log.newRewrite(inputs[0], c.logCuts, c.config.IndexIntervalBytes, c.Pace)
	defer w.abandon()
	if err := c.holdMarkersFor(inputs[0].seg); err != nil {
		return nil, err
	}
	for {
		// A segment's last batch says where it ends, so if that is dropped its shell may have to stay.
		var shell batch.Batch
		err := c.each(inputs[0], func(b batch.Batch, position int64) error {
			left, err := c.sift(b)
			switch {
			case err != nil:
				return err
			case left == nil && b.LastOffset()+1 == inputs[0].endOffset:
				shell = slices.Clone(c.shellOf(b))
				return nil
			case left == nil:
				return nil
			case &left[0] == &b[0]:
				return w.keep(b, position)
			}
			return w.add(left)
		})
		if err != nil {
			return nil, err
		}
		if inputs = inputs[1:]; len(inputs) > 0 && c.merges(w, inputs[0]) {
			w.inputs = append(w.inputs, inputs[0])
			continue
		}
		if shell != nil {
			// Its size tells whether it is the very shell that an earlier round left.
			if err := w.keep(shell, w.last().sizeBytes-int64(len(shell))); err != nil {
				return nil, err
			}
		}
		return inputs, w.install(func(*meta) {})
	}
}

// holdMarkersFor keeps the markers of the transactions that a segment's state file has as open. Without them a replay
// from that file would leave those open for good.
func (c *cleaner) holdMarkersFor(seg *segment) error {
	atBase, _, err := c.log.readState(seg.base)
	for id, p := range atBase.producers {
		if p.inTransaction() {
			c.open[id] = remains{hadRecords: true, hasRecords: true}
		}
	}
	return err
}

func (c *cleaner) merges(w *rewrite, next sealed) bool {
	return next.seg.base < c.end && w.out.end.position+next.sizeBytes <= c.config.SegmentBytes &&
		(c.MergeSpan < 0 || next.maxTimestamp-w.out.bornMs <= c.MergeSpan.Milliseconds())
}
