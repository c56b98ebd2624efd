package commitlog

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/internal/batch"
)

// Source returns committed batches of another replica, from the one that holds offset or follows it.
type Source func(offset int64) ([]byte, error)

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
	if !isDamage(err) {
		return err
	}
	r := repair{rewrite: l.newRewrite(input, l.cuts, l.config.IndexIntervalBytes, pace), start: l.start.Load(), epochs: slices.Clone(l.state.epochs)}
	return l.unlocked(func() error {
		defer r.abandon()
		if err := r.keepUpTo(sound); err != nil {
			return err
		}
		if err := r.fetchRest(source); err != nil {
			return err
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

func (r repair) fetchRest(source Source) error {
	end := r.last().endOffset
	for next := max(r.out.end.offset, r.start); next < end; {
		fetched, err := source(next)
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

func (r repair) take(b batch.Batch) error {
	base, epoch := b.BaseOffset(), b.LeaderEpoch()
	if base < r.out.end.offset || b.LastOffset() >= r.last().endOffset || epoch != noEpoch && epoch != r.epochs.at(max(base, r.start)) {
		return fmt.Errorf("the other replica's batch at offset %d is not of this log's history", base)
	}
	return r.add(b)
}
