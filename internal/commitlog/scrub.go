package commitlog

import (
	"errors"
	"slices"
)

// suspect passes on the outcome of reading a segment. Damage is noted for repair, unless the segment changed while it
// was read.
func (l *Log) suspect(seg *segment, cuts int64, err error) error {
	if !IsDamage(err) {
		return err
	}
	if l.closed || seg.isReplaced || seg.cuts.Load() != cuts || seg.end.offset <= l.start.Load() {
		return ErrGone
	}
	if seg.damage == nil {
		seg.damage = err
		l.logger.Error("A segment is damaged", "error", err)
		if l.owner != nil {
			l.owner.Damaged()
		}
	}
	return err
}

// Damage returns the damage that is known and not yet repaired, or nil.
func (l *Log) Damage() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		if seg.damage != nil {
			return seg.damage
		}
	}
	return nil
}

// Scrub reads the whole log, and notes the segments that are damaged.
func (l *Log) Scrub(pace Pace) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range slices.Clone(l.segments) {
		if err := l.unusable(); err != nil {
			return err
		}
		if _, err := l.scrub(seg, pace); err != nil && !IsDamage(err) && !errors.Is(err, ErrGone) {
			return err
		}
	}
	return nil
}

// scrub returns how far a segment is sound.
func (l *Log) scrub(seg *segment, pace Pace) (sound boundary, err error) {
	x := l.inspect(seg, seg.begin(), seg.end)
	x.isDeep, x.pace = true, pace
	return l.carryOut(x, seg.cuts.Load())
}
