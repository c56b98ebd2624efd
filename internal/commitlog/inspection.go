package commitlog

import (
	"fmt"
	"slices"
	"time"
)

// inspection checks a part of a segment against all that the log knows of it. It needs no lock.
type inspection struct {
	stretch
	// until is a boundary that the batches must arrive at. The header after it is checked too.
	until  boundary
	start  int64
	epochs epochHistory
	// isDeep has every byte read, for the checksums. Otherwise only what they do not cover is checked.
	isDeep bool
	pace   Pace
}

func (l *Log) inspect(seg *segment, from, until boundary) inspection {
	if until.position == seg.end.position {
		until = seg.end // which, unlike a boundary that was found by reading, no damage has touched
	}
	return inspection{
		stretch: l.stretch(seg, from), until: until, start: l.start.Load(), epochs: slices.Clone(l.state.epochs), pace: unpaced,
	}
}

// carryOut runs an inspection without mu, and notes the damage that it finds.
func (l *Log) carryOut(x inspection, cuts int64) (sound boundary, err error) {
	err = l.unlocked(func() (err error) {
		sound, err = x.run()
		return err
	})
	return sound, l.suspect(x.seg, cuts, err)
}

// run returns the boundary up to which the batches are sound.
func (x inspection) run() (sound boundary, err error) {
	const headerReadBytes = 8 << 10 // past batches larger than this it is quicker to skip
	readBytes := headerReadBytes
	if x.isDeep {
		readBytes = replayReadBytes
	}
	// A base offset that was raised looks like a gap, until the batch after it seems to overlap.
	doubtful, isInDoubt := x.from, false
	at, err := x.scan(readBytes, func(s *scanner) error {
		if s.at.position >= x.until.position {
			return errStop
		}
		base, epoch := s.header.BaseOffset(), s.header.LeaderEpoch()
		doubtful, isInDoubt = s.at, base > s.at.offset
		if want := x.epochs.at(base); epoch != want && epoch != noEpoch && base >= x.start {
			return s.damaged(fmt.Errorf("the batch has leader epoch %d, where the log was written in epoch %d", epoch, want))
		}
		if !x.isDeep {
			return nil
		}
		if _, err := s.whole(); err != nil {
			return err
		}
		return x.pace(s.header.Size())
	})
	if err == nil && at != x.until {
		err = errWrongEnd(x.seg, at, x.until.offset)
		isInDoubt = true
	}
	switch {
	case !IsDamage(err):
		return at, err
	case !x.isDeep:
		x.isDeep = true // only a checksum tells whether a header is bad, or the length before it
		return x.run()
	case isInDoubt:
		return doubtful, err
	}
	return at, err
}

func errWrongEnd(seg *segment, at boundary, want int64) error {
	return damaged(seg.file.Name(), at.position, "the batches end at offset %d, not %d", at.offset, want)
}

// vouchFor cuts a range short of any damage. A batch's checksum, which its reader checks, leaves out its offset, so
// without this one flipped bit could send a consumer past any number of records.
func (l *Log) vouchFor(r *Range) error {
	seg := r.seg
	isRecent := seg == l.active() && len(l.recent) > 0 && r.from.position >= l.recent[0].position
	if seg.damage == nil && (isRecent || r.from.offset >= l.synced.Load()) {
		return nil // it has hardly left memory
	}
	x := l.inspect(seg, r.from, r.to)
	x.isDeep = seg.damage != nil || l.isRetry(r.from)
	sound, err := l.carryOut(x, r.cuts)
	if !IsDamage(err) || sound.position <= r.from.position {
		return err
	}
	if sound.position < r.to.position {
		r.to = sound
	}
	return nil
}

// isRetry guesses whether a reader asks again because it has found a bad checksum. Readers in step look the same,
// so it says yes at most once a second.
func (l *Log) isRetry(from boundary) bool {
	isRepeat := from.offset == l.lastOldRead
	if l.lastOldRead = from.offset; !isRepeat {
		return false
	}
	second := time.Now().Unix()
	isFirst := second != l.lastRetrySecond
	l.lastRetrySecond = second
	return isFirst
}
