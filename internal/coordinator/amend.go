package coordinator

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
)

// Amend loads a log that no Runtime has into a new machine, runs one event, and passes its records on in batches. Its
// replies, requests and timers come to nothing.
func Amend[M Machine](ctx context.Context, log *commitlog.Log, machine M, event func(M, *Step), store func(batch.Batch) error) error {
	if _, err := Load(ctx, log, machine); err != nil {
		return err
	}
	var w write
	now := time.Now()
	flush := func() error {
		b, err := BuildBatch(w.records, batch.None, now.UnixMilli())
		if w = (write{}); err != nil {
			return err
		}
		return store(b)
	}
	for _, run := range NewDriver(machine).Run(now, event).Runs {
		if len(w.records) > 0 && !w.takes(run) {
			if err := flush(); err != nil {
				return err
			}
		}
		w.add(run)
	}
	if len(w.records) == 0 {
		return nil
	}
	return flush()
}
