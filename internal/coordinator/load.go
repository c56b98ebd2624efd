package coordinator

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
)

const loadChunkBytes = 1 << 20

// load replays the log to its end, not just to the high watermark: a leader keeps all that it holds, and the
// tail may have been acknowledged by the leader before it.
func (s *shard[M]) load() {
	began := time.Now()
	machine := s.runtime.options.NewMachine()
	end, err := Load(s.ctx, s.partition.Log(), machine)
	s.loadTime = time.Since(began)
	if err != nil {
		s.runtime.reload(s, fmt.Errorf("loading: %w", err))
		return
	}
	s.runtime.metrics.loadSeconds.Observe(s.loadTime.Seconds())

	s.mu.Lock()
	s.settings, s.driver, s.endOffset = s.runtime.options.Settings(), NewDriver(machine), end
	s.step(M.Start)
	s.mu.Unlock()
	close(s.loaded)
	s.run(func(M, *Step) {})
}

// Load replays a whole log into a new machine, and returns where it ends.
func Load(ctx context.Context, log *commitlog.Log, machine Machine) (end int64, err error) {
	if log == nil {
		return 0, kerr.KafkaStorageError
	}
	end = log.EndOffset()
	var chunk []byte
	for next := log.StartOffset(); next < end; {
		if ctx.Err() != nil {
			return 0, kerr.NotLeaderForPartition
		}
		found, err := log.Read(commitlog.ReadRequest{Offset: next, Limit: end, MaxBytes: loadChunkBytes, AtLeastOne: true})
		if err != nil {
			return 0, err
		}
		if found.Size() == 0 {
			break // compaction has left nothing between here and the end
		}
		if chunk, err = found.AppendTo(chunk[:0]); err != nil {
			return 0, err
		}
		for rest := chunk; len(rest) > 0; {
			var b batch.Batch
			if b, rest, err = batch.Next(rest); err == nil {
				err = replayBatch(machine, b, next)
			}
			if err != nil {
				return 0, fmt.Errorf("at offset %d: %w", next, err)
			}
			next = b.LastOffset() + 1
		}
	}
	return end, nil
}

func replayBatch(machine Machine, b batch.Batch, from int64) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	if marker, ok := b.Marker(); ok {
		return machine.Replay(Record{Marker: new(marker)})
	}
	if b.IsControl() {
		return nil // compaction has emptied it, long after all of its transaction's records
	}
	var producer *batch.Producer
	if b.IsTransactional() {
		producer = new(b.Producer())
	}
	return b.Records(func(record *batch.Record) error {
		if record.Offset < from {
			return nil
		}
		return machine.Replay(Record{Key: record.Key, Value: record.Value, Producer: producer})
	})
}
