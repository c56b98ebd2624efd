package commitlog

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/internal/batch"
)

// Source returns committed batches of another replica, from the one that holds offset or follows it. If offset is below
// this log's last stable offset, it also returns the aborted transactions that overlap them.
type Source func(offset int64) ([]byte, []AbortedTransaction, error)

// Repair rewrites each damaged segment, with the source's batches from the damage on. One that fails does not keep
// the others from being tried.
func (l *Log) Repair(source Source, pace Pace) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, seg := range slices.Clone(l.segments) {
		if seg.damage != nil {
			errs = append(errs, l.repair(seg, source, pace))
		}
	}
	return errors.Join(errs...)
}

func (l *Log) repair(seg *segment, source Source, pace Pace) error {
	if seg == l.active() {
		if err := l.closeActive(); err != nil {
			return err
		}
	}
	if seg.end.offset > l.highWatermark.Load() {
		return fmt.Errorf("the records of %s are not all committed yet", seg.file.Name())
	}
	input := l.seal(seg)
	sound, err := l.scrub(seg, pace)
	if err == nil {
		seg.damage = nil // the file was restored, or the disk's error has passed
	}
	if !IsDamage(err) {
		return err
	}
	r := repair{rewrite: l.newRewrite(input, l.cuts, l.config.IndexIntervalBytes, pace), start: l.start.Load(), epochs: slices.Clone(l.state.epochs)}
	if sound.offset < r.start {
		sound = seg.begin() // no replica serves what lies in between, and half of a history would mislead a replay
	}
	return l.unlocked(func() error {
		defer r.abandon()
		if err := r.keepUpTo(sound); err != nil {
			return err
		}
		if err := r.fetchRest(source); err != nil {
			return err
		}
		if sound.offset < r.start {
			if err := l.exclusively(r.restate); err != nil {
				return err
			}
		}
		// The source may hold records that this log had cleaned away.
		if err := r.install(func(m *meta) { l.uncleanFrom(m, sound.offset) }); err != nil {
			return err
		}
		l.logger.Info("Repaired a segment from another replica", "file", seg.file.Name(), "position", sound.position)
		return nil
	})
}

type repair struct {
	*rewrite
	start  int64
	epochs epochHistory
}

func (r repair) keepUpTo(sound boundary) error {
	prefix := r.last().stretch
	prefix.sizeBytes = sound.position
	_, err := prefix.scan(replayReadBytes, func(s *scanner) error { return r.keep(s.header, s.at.position) })
	return err
}

// restate rewrites the state file of a segment that loses its batches below the start offset. Those may have begun an
// epoch, or ended a transaction that the file has as open.
func (r repair) restate() error {
	l, atStart := r.log, state{epochs: r.epochs[:r.epochs.below(r.start+1)]}
	if err := l.storeState(r.out.base, &atStart); err != nil {
		return l.writeFailed(err)
	}
	return nil
}

func (r repair) fetchRest(source Source) error {
	end := r.last().endOffset
	for next := max(r.out.end.offset, r.start); next < end; {
		fetched, aborted, err := source(next)
		if err != nil {
			return err
		}
		run, err := checkRun(fetched)
		if err != nil {
			return err
		}
		if len(run.batches) == 0 {
			return fmt.Errorf("the other replica does not have offset %d yet", next)
		}
		for rest := batch.Batch(run.batches); len(rest) > 0 && next < end; rest = rest[rest.Size():] {
			b := rest[:rest.Size()]
			if b.LastOffset() < next {
				return fmt.Errorf("the other replica answers for offset %d with a batch that ends before it", next)
			}
			if next = b.LastOffset() + 1; b.BaseOffset() >= end {
				break
			}
			at := slices.IndexFunc(aborted, func(t AbortedTransaction) bool { return t.covers(b) })
			if at >= 0 && b.IsControl() {
				aborted = slices.Delete(aborted, at, at+1)
			} else if at >= 0 {
				if b, err = r.disarm(b); err != nil {
					return err
				}
			}
			if err := r.take(b); err != nil {
				return err
			}
		}
	}
	if r.out.end.offset < end { // the source has cleaned away this segment's last batch
		return r.add(batch.Placeholder(end-1, r.epochs.at(end-1)))
	}
	return nil
}

func (t AbortedTransaction) covers(b batch.Batch) bool {
	return b.IsTransactional() && t.ProducerID == b.ProducerID() && t.FirstOffset <= b.LastOffset()
}

// disarm empties an aborted batch unless this log lists its abort. A log that was replayed or copied after cleaning
// does not, and would take the records for committed.
func (r repair) disarm(b batch.Batch) (batch.Batch, error) {
	known, err := r.log.Aborted(b.LastOffset(), b.LastOffset()+1)
	if err != nil || slices.ContainsFunc(known, func(t AbortedTransaction) bool { return t.covers(b) }) {
		return b, err
	}
	return b.Emptied(nil), nil
}

func (r repair) take(b batch.Batch) error {
	base, epoch := b.BaseOffset(), b.LeaderEpoch()
	if epoch != noEpoch && len(r.epochs) > 0 && base < r.epochs[0].offset {
		return nil // this log was copied from one that had cleaned it away
	}
	if base < r.out.end.offset || b.LastOffset() >= r.last().endOffset || epoch != noEpoch && epoch != r.epochs.at(max(base, r.start)) {
		return fmt.Errorf("the other replica's batch at offset %d is not of this log's history", base)
	}
	return r.add(b)
}
