package commitlog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
)

// keptBatches is how many batches a producer may have in flight, and so may retry.
const keptBatches = 5

const noOffset = -1

// producer is what the log knows of one producer id. The checks take nil for one that it does not know.
type producer struct {
	epoch            int16
	coordinatorEpoch int32
	// batches are the latest of this epoch, oldest first.
	batches []producedBatch
	// transactionStart is the first offset of its open transaction, or noOffset.
	transactionStart int64
	lastTimestamp    int64
	// seenMs is when its last batch arrived here. Expiry goes by this rather than by the batch's timestamp,
	// or a producer of old events would be forgotten between a batch and its retry.
	seenMs int64
	// Its last batch, and its last marker, end at these offsets. They are only compared with a Guard, which
	// does not outlive a leader epoch, so they are not saved.
	writtenEnd, markerEnd int64
}

type producedBatch struct {
	firstOffset, timestamp    int64
	baseSequence, offsetDelta int32
}

func (p *producer) lastSequence() int32 {
	if len(p.batches) == 0 {
		return -1
	}
	last := p.batches[len(p.batches)-1]
	return batch.AddSequence(last.baseSequence, last.offsetDelta)
}

func (p *producer) inTransaction() bool { return p != nil && p.transactionStart != noOffset }

func (p *producer) isExpired(nowMs int64, expiry time.Duration) bool {
	return expiry > 0 && !p.inTransaction() && nowMs-p.seenMs >= expiry.Milliseconds()
}

func (l *Log) liveProducer(id, nowMs int64) *producer {
	if p := l.state.producers[id]; p != nil && !p.isExpired(nowMs, l.config.ProducerExpiry) {
		return p
	}
	return nil
}

// checkRoomFor refuses a new producer rather than forget an old one, whose retry would then be stored twice.
func (l *Log) checkRoomFor(id int64) error {
	if limit := l.config.MaxProducers; limit > 0 && len(l.state.producers) >= limit && l.state.producers[id] == nil {
		return protocol.Errorf(kerr.PolicyViolation, "the partition remembers the %d producer ids that max.producer.ids.per.partition allows; "+
			"reuse producers, or lower producer.id.expiration.ms", limit)
	}
	return nil
}

// findRetry returns where the first copy of b lies.
func (p *producer) findRetry(b batch.Batch) (Appended, bool) {
	if p == nil || p.epoch != b.ProducerEpoch() {
		return Appended{}, false
	}
	for _, kept := range p.batches {
		if kept.baseSequence == b.BaseSequence() && kept.offsetDelta == b.LastOffsetDelta() {
			end := kept.firstOffset + int64(kept.offsetDelta) + 1
			return Appended{FirstOffset: kept.firstOffset, EndOffset: end, Timestamp: kept.timestamp, Duplicate: true}, true
		}
	}
	return Appended{}, false
}

// checkClient checks a client's batch for a log that ends at logEnd.
func (p *producer) checkClient(b batch.Batch, logEnd int64) error {
	if err := p.checkEpoch(b); err != nil {
		return err
	}
	var want int32
	switch {
	case p == nil && logEnd > 0:
		// It may have been forgotten. In a log that was never written it cannot have been, and to take its
		// second batch there would shut out the first.
		return nil
	case p != nil && p.epoch == b.ProducerEpoch():
		want = batch.AddSequence(p.lastSequence(), 1)
	}
	if b.BaseSequence() != want {
		return errOutOfOrder(b.Producer(), want)
	}
	return p.checkTransaction(b)
}

func errOutOfOrder(from batch.Producer, want int32) error {
	return protocol.Errorf(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d in epoch %d, where %d is next",
		from.ID, from.BaseSequence, from.Epoch, want)
}

// checkCoordinator checks a batch that a coordinator writes in the producer's name.
func (p *producer) checkCoordinator(b batch.Batch) error {
	if err := p.checkEpoch(b); err != nil {
		return err
	}
	if marker, ok := b.Marker(); ok {
		return p.checkCoordinatorEpoch(marker)
	}
	return p.checkTransaction(b)
}

func (p *producer) checkCoordinatorEpoch(marker batch.Marker) error {
	if p != nil && marker.CoordinatorEpoch < p.coordinatorEpoch {
		return protocol.Errorf(kerr.TransactionCoordinatorFenced, "the marker for producer %d is from coordinator epoch %d, but the log has one from %d",
			marker.ProducerID, marker.CoordinatorEpoch, p.coordinatorEpoch)
	}
	return nil
}

func (p *producer) checkEpoch(b batch.Batch) error {
	if p != nil && b.ProducerEpoch() < p.epoch {
		return errOldEpoch(b.ProducerID(), p.epoch, b.ProducerEpoch())
	}
	return nil
}

func errOldEpoch(producerID int64, current, sent int16) error {
	return protocol.Errorf(kerr.InvalidProducerEpoch, "producer %d is in epoch %d, past the batch's %d", producerID, current, sent)
}

func (p *producer) checkTransaction(b batch.Batch) error {
	if p.inTransaction() && !b.IsTransactional() {
		return protocol.Errorf(kerr.InvalidTxnState, "producer %d has a transaction open, but the batch is not transactional", b.ProducerID())
	}
	return nil
}

// record notes a stored batch, whatever it is: a follower must not reject what its leader took.
func (p *producer) record(b batch.Batch, nowMs int64) {
	if p.epoch != b.ProducerEpoch() {
		p.epoch, p.batches = b.ProducerEpoch(), p.batches[:0]
	}
	p.lastTimestamp, p.seenMs, p.writtenEnd = b.MaxTimestamp(), nowMs, b.LastOffset()+1
	if b.IsControl() || b.BaseSequence() < 0 {
		return
	}
	if len(p.batches) == keptBatches {
		p.batches = slices.Delete(p.batches, 0, 1)
	}
	p.batches = append(p.batches, producedBatch{
		firstOffset: b.BaseOffset(), timestamp: b.MaxTimestamp(), baseSequence: b.BaseSequence(), offsetDelta: b.LastOffsetDelta(),
	})
}

// ProducerState describes a producer, as DescribeProducers does. What it has none of is -1.
type ProducerState struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastTimestamp    int64
	CoordinatorEpoch int32
	// TransactionStart is the first offset of its open transaction.
	TransactionStart int64
}

func (p *producer) describe(id int64) ProducerState {
	return ProducerState{
		ID: id, Epoch: p.epoch, LastSequence: p.lastSequence(), LastTimestamp: p.lastTimestamp,
		CoordinatorEpoch: p.coordinatorEpoch, TransactionStart: p.transactionStart,
	}
}

// Producers returns the producers that the log remembers, by id.
func (l *Log) Producers() []ProducerState {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []ProducerState
	for id, p := range l.state.producers {
		all = append(all, p.describe(id))
	}
	slices.SortFunc(all, func(a, b ProducerState) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// ExpireProducers frees the memory of expired producers. Each checkpoint does so too, so only an idle log
// needs it.
func (l *Log) ExpireProducers(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expireProducers(now.UnixMilli())
}

func (l *Log) expireProducers(nowMs int64) {
	maps.DeleteFunc(l.firstTries, func(_ int64, first firstTry) bool {
		return nowMs-first.seenMs >= l.config.ProducerExpiry.Milliseconds()
	})
	maps.DeleteFunc(l.state.producers, func(_ int64, p *producer) bool { return p.isExpired(nowMs, l.config.ProducerExpiry) })
}
