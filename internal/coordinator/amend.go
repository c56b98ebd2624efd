package coordinator

import (
	"time"

	"github.com/klamm-io/klamm/internal/batch"
)

// Amend runs one event on a machine that no Runtime has, and passes its records on in batches. Its replies, requests
// and timers come to nothing.
func Amend[M Machine](machine M, event func(M, *Step), store func(batch.Batch) error) error {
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
