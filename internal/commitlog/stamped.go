package commitlog

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
)

// AppendStamped stores batches that a leader has numbered, all of them or none. They may leave gaps, and a
// cut-off one at the end is ignored, since a fetch may end so. An empty log also takes a batch that begins
// below its start offset and reaches past it, and then starts with that batch.
func (l *Log) AppendStamped(batches []byte, now time.Time) error {
	run, err := checkRun(batches)
	if err != nil || len(run.batches) == 0 {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if run.first.BaseOffset() != l.end.Load() || run.gaps && !l.meta.gaps {
		l.takeTurn()
		defer l.endTurn()
	}
	if err := l.unwritable(); err != nil {
		return err
	}
	if last := l.state.epochs.last(); run.firstEpoch >= 0 && run.firstEpoch < last {
		return errEpochGoesBack(run.firstEpoch, last)
	}
	if err := l.makeFit(run); err != nil {
		return err
	}
	return l.write(run.batches, now.UnixMilli())
}

// stampedRun is whole, sound batches in order.
type stampedRun struct {
	batches    []byte
	first      batch.Batch
	firstEpoch int32 // -1 if no batch has one
	gaps       bool  // between the batches
}

func checkRun(batches []byte) (stampedRun, error) {
	run := stampedRun{firstEpoch: noEpoch}
	end, epoch := int64(0), int32(noEpoch)
	for rest := batches; ; {
		b, after, err := batch.Next(rest)
		if errors.Is(err, batch.ErrPartial) {
			run.batches = batches[:len(batches)-len(rest)]
			return run, nil
		} else if err != nil {
			return run, err
		}
		if err := b.CheckCRC(); err != nil {
			return run, err
		}
		if run.first == nil {
			run.first, end = b, max(0, b.BaseOffset())
		}
		run.gaps = run.gaps || b.BaseOffset() > end
		if err := checkOffsets(b, end, run.gaps); err != nil {
			return run, protocol.Errorf(kerr.InvalidRecord, "%v", err)
		}
		if b.LeaderEpoch() >= 0 && b.LeaderEpoch() < epoch {
			return run, errEpochGoesBack(b.LeaderEpoch(), epoch)
		}
		epoch = max(epoch, b.LeaderEpoch())
		if run.firstEpoch < 0 {
			run.firstEpoch = epoch
		}
		rest, end = after, b.LastOffset()+1
	}
}

func errEpochGoesBack(epoch, last int32) error {
	return protocol.Errorf(kerr.InvalidRecord, "a batch of leader epoch %d cannot follow one of epoch %d", epoch, last)
}

// makeFit prepares the log for a run that does not simply continue it, in which case the caller has the turn.
func (l *Log) makeFit(run stampedRun) error {
	base, end := run.first.BaseOffset(), l.end.Load()
	if base < end {
		if l.start.Load() < end || run.first.LastOffset() < end {
			return protocol.Errorf(kerr.InvalidRecord, "a batch begins at offset %d, but the log ends at %d", base, end)
		}
		if err := l.reset(base); err != nil {
			return err
		}
	}
	if l.meta.gaps || !run.gaps && base <= end {
		return nil
	}
	if err := l.create(); err != nil {
		return err
	}
	m := l.meta
	m.gaps = true
	return l.setMeta(m)
}
