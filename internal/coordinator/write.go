package coordinator

import (
	"fmt"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
)

// batchTargetBytes is the size past which the records of further events start a new batch.
const batchTargetBytes = 512 << 10

// write is one batch on its way to being committed. With no records, it only waits for what is in the log.
type write struct {
	records   []Record
	sizeBytes int

	appended chan struct{} // closed once it is in the log
	done     chan struct{}
	err      error // set before done is closed
}

func (w *write) finish(err error) {
	w.err = err
	close(w.done)
}

// enqueue adds records to the batch that is next in line, so that concurrent events share an append.
// The caller holds mu.
func (s *shard[M]) enqueue(records []Record) {
	if len(s.queue) == 0 || !s.last.takes(records) {
		s.last = &write{appended: make(chan struct{}), done: make(chan struct{})}
		s.queue = append(s.queue, s.last)
	}
	s.last.add(records)
}

func sizeOf(run []Record) (bytes int) {
	for _, record := range run {
		bytes += len(record.Key) + len(record.Value)
	}
	return bytes
}

func (w *write) add(run []Record) {
	w.records, w.sizeBytes = append(w.records, run...), w.sizeBytes+sizeOf(run)
}

func (w *write) takes(run []Record) bool {
	return w.sizeBytes+sizeOf(run) <= batchTargetBytes && (len(run) == 0 || len(w.records) == 0 || run[0].joins(w.records[0]))
}

// barrier returns a write whose success means that all the machine has replayed is committed.
// The caller holds mu.
func (s *shard[M]) barrier() *write {
	// A new leader's log may end past the high watermark. So may one whose last write timed out, which leaves
	// the records in the log and the machine right: both only need to wait.
	if s.last == nil || isClosed(s.last.done) && s.last.err != nil {
		s.enqueue(nil)
	}
	return s.last
}

// writeNext appends the oldest queued write. If it reports more, the caller must see that it is called again.
func (s *shard[M]) writeNext() (more bool) {
	s.mu.Lock()
	w := s.queue[0]
	s.queue[0], s.queue = nil, s.queue[1:]
	s.mu.Unlock()

	if isClosed(s.retired) {
		return false
	}
	if err := s.append(w); err != nil {
		// writing stays set, so nothing that was decided on top of the lost records can reach the log.
		w.finish(err)
		s.runtime.reload(s, err)
		return false
	}
	close(w.appended)
	s.partition.AwaitCommit(s.endOffset, s.epoch, time.Now().Add(s.settings.CommitTimeout), w.finish)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = len(s.queue) > 0
	return s.writing
}

func (s *shard[M]) append(w *write) error {
	records := w.records
	w.records = nil
	if len(records) == 0 {
		return nil
	}
	b, err := BuildBatch(records, s.settings.Codec, time.Now().UnixMilli())
	if err != nil {
		return err
	}
	end, err := s.partition.AppendInternal(b, s.epoch)
	if err != nil {
		return err
	}
	if first := end - int64(len(records)); first != s.endOffset {
		return fmt.Errorf("the log holds records from offset %d to %d that were not replayed", s.endOffset, first)
	}
	s.endOffset = end
	s.failures.Store(0)
	s.runtime.metrics.batches.Inc()
	s.runtime.metrics.records.Add(float64(len(records)))
	return nil
}

// BuildBatch returns the batch that stores a run of records, or runs that join.
func BuildBatch(records []Record, codec batch.Codec, nowMs int64) (batch.Batch, error) {
	producer := batch.NoProducer
	switch first := records[0]; {
	case first.Marker != nil:
		return batch.BuildMarker(*first.Marker, nowMs), nil
	case first.Producer != nil:
		producer = batch.Producer{ID: first.Producer.ID, Epoch: first.Producer.Epoch, BaseSequence: -1, Transactional: true}
	}
	stamped := make([]batch.Record, len(records))
	for i, record := range records {
		stamped[i] = batch.Record{Timestamp: nowMs, Key: record.Key, Value: record.Value}
	}
	return batch.Build(nil, producer, codec, stamped)
}
