package logdirs

import (
	"errors"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/vfs"
)

// manyLogs is from how many on one sync of the whole disk takes the place of one for each.
const manyLogs = 16

var endOfTime = time.Unix(1<<60, 0)

// schedule books a partition for a round.
func (d *Dir) schedule(p *partition, flushInterval time.Duration) {
	now := time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	due := d.periodEnd(now)
	if flushInterval > 0 && flushInterval < due.Sub(now) {
		due = now.Add(flushInterval)
	}
	if booked, ok := d.dirty[p]; !p.isRemoved && (!ok || due.Before(booked)) {
		d.dirty[p] = due
		d.wakeBy(due)
	}
}

// periodEnd and wakeBy need d.mu.
func (d *Dir) periodEnd(now time.Time) time.Time {
	if !d.periodDue.After(now) {
		d.periodDue = now.Add(d.set.options.SyncInterval)
	}
	return d.periodDue
}

func (d *Dir) wakeBy(due time.Time) {
	if d.nextDue.IsZero() || due.Before(d.nextDue) {
		d.nextDue = due
		flow.Nudge(d.wakeSync)
	}
}

func (d *Dir) syncLoop() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		d.mu.Lock()
		due := d.nextDue
		d.mu.Unlock()
		if timer.Stop(); !due.IsZero() {
			timer.Reset(time.Until(due))
		}
		select {
		case <-d.stop:
			return
		case <-d.wakeSync:
		case <-timer.C:
			began := time.Now()
			err := d.round(began)
			d.set.syncSeconds.Observe(time.Since(began).Seconds())
			if d.Err() != nil {
				return
			} else if err != nil {
				d.set.options.Logger.Warn("The background sync will be tried again", "path", d.path, "error", err)
			}
		}
	}
}

// prepared is a partition in a round.
type prepared struct {
	partition *partition
	log       *commitlog.Log
	pending   commitlog.Pending
}

// round syncs the partitions that are due by the given time, and then records their checkpoints: a recovery
// point must never be durable before the data below it.
func (d *Dir) round(by time.Time) error {
	due, err := d.takeDue(by)
	if err != nil {
		return err
	}
	var work []prepared
	now := time.Now()
	for _, p := range due {
		if log := p.opened(); log != nil {
			if pending := log.Prepare(now); pending.Checkpoint != nil {
				work = append(work, prepared{p, log, pending})
			}
		}
	}
	work, syncErr := d.syncLogs(work)
	if err := d.Err(); err != nil {
		return err
	}
	for _, w := range work {
		w.log.Confirm(w.pending)
	}
	return errors.Join(syncErr, d.record(work))
}

func (d *Dir) takeDue(by time.Time) ([]*partition, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var due []*partition
	later := map[*partition]time.Time{}
	d.nextDue = time.Time{}
	for p, at := range d.dirty {
		if at.After(by) {
			later[p] = at
			d.wakeBy(at)
		} else {
			due = append(due, p)
		}
	}
	d.dirty = later
	return due, d.failure
}

// syncLogs returns the work that is now durable. The rest is booked again.
func (d *Dir) syncLogs(work []prepared) ([]prepared, error) {
	if len(work) >= manyLogs {
		if err := vfs.SyncDisk(d.disk); err == nil {
			return work, nil
		} else if !errors.Is(err, errors.ErrUnsupported) {
			return nil, d.fail(err)
		}
	}
	var firstErr error
	synced := slices.DeleteFunc(work, func(w prepared) bool {
		if d.Err() != nil {
			return true
		}
		err := w.log.Sync()
		if err != nil && !errors.Is(err, commitlog.ErrClosed) {
			d.schedule(w.partition, 0)
			if firstErr == nil {
				firstErr = err
			}
		}
		return err != nil
	})
	return synced, firstErr
}

// record writes the checkpoints and the removals to the journal.
func (d *Dir) record(work []prepared) error {
	// Under one lock, so that a partition that was removed and made again ends up listed as it is now.
	d.mu.Lock()
	removed := d.removed
	d.removed = nil
	var trash []string
	for _, r := range removed {
		if d.journal.set(r.id, nil); r.trash != "" {
			trash = append(trash, r.trash)
		}
	}
	for _, w := range work {
		if p := w.partition; !p.isRemoved {
			p.checkpoint = w.pending.Checkpoint
			d.journal.set(p.id, p.checkpoint)
		}
	}
	d.mu.Unlock()

	// A directory must not come back under its old name once it is off the list, or half emptied.
	if len(trash) > 0 {
		if err := d.fs.SyncDir(d.path); err != nil {
			return d.fail(err)
		}
	}
	err := d.journal.commit()
	if err != nil && !vfs.IsShortage(err) {
		return d.fail(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.wakeBy(d.periodEnd(time.Now()))
	}
	// Even if the disk is too full for the journal: this is what makes room.
	if d.trash = append(d.trash, trash...); len(d.trash) > 0 {
		flow.Nudge(d.wakeTrash)
	}
	return err
}
