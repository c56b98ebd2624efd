package commitlog

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds the checks that tie a leader's log to the transaction coordinators. Their answers stay true only
// while the producer's state does not change, so the caller keeps other writers out until it has appended.

// Guard is a moment in a leader's log, taken before a coordinator is asked about a transaction. The answer holds
// unless the log shows that the transaction has moved on since. The zero value vouches for nothing.
type Guard struct {
	isSet       bool
	leaderEpoch int32
	endOffset   int64
}

// ErrUnverified means that the coordinator must be asked, or asked again, whether a transaction holds this log.
var ErrUnverified = protocol.Errorf(kerr.InvalidTxnState, "The partition is not known to be part of the transaction.")

// firstTry is the lowest sequence that an unknown producer has offered, in a batch that awaited verification.
type firstTry struct {
	epoch    int16
	sequence int32
	seenMs   int64
}

// Guard returns the present moment.
func (l *Log) Guard(leaderEpoch int32) Guard {
	return Guard{isSet: true, leaderEpoch: leaderEpoch, endOffset: l.end.Load()}
}

// NeedsVerification reports whether a batch of this producer would open a transaction in the log.
func (l *Log) NeedsVerification(from batch.Producer, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.liveProducer(from.ID, now.UnixMilli())
	if p == nil && from.BaseSequence >= 0 && (l.config.MaxProducers == 0 || len(l.firstTries) < l.config.MaxProducers) {
		first, ok := l.firstTries[from.ID]
		if !ok || from.Epoch > first.epoch || from.Epoch == first.epoch && from.BaseSequence < first.sequence {
			if l.firstTries == nil {
				l.firstTries = map[int64]firstTry{}
			}
			l.firstTries[from.ID] = firstTry{epoch: from.Epoch, sequence: from.BaseSequence, seenMs: now.UnixMilli()}
		}
	}
	return !p.inTransaction() || p.epoch != from.Epoch
}

// CheckTransactional checks that a transactional batch continues an open transaction, or that no marker has
// overtaken it since its coordinator vouched for it. Such a batch would open a transaction that nobody ends.
func (l *Log) CheckTransactional(from batch.Producer, verified Guard, leaderEpoch int32) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.state.producers[from.ID]
	switch {
	case p.inTransaction() && p.epoch == from.Epoch:
		return nil
	case p != nil && from.Epoch < p.epoch:
		return errOldEpoch(from.ID, p.epoch, from.Epoch)
	case !verified.isSet, verified.leaderEpoch != leaderEpoch, p != nil && p.markerEnd > verified.endOffset:
		return ErrUnverified
	case p.inTransaction():
		return protocol.Errorf(kerr.InvalidTxnState, "producer %d has a transaction of epoch %d open, which a batch of epoch %d cannot join",
			from.ID, p.epoch, from.Epoch)
	}
	return nil
}

// CheckFirstSequence keeps the second batch of a producer that the log does not know from overtaking its first.
// From version 2 of transactions each one starts at sequence 0. Before it, the producer may just be forgotten.
func (l *Log) CheckFirstSequence(from batch.Producer, transactionVersion int, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.liveProducer(from.ID, now.UnixMilli()) != nil {
		return nil
	}
	want := from.BaseSequence
	if transactionVersion >= 2 {
		want = 0
	} else if first, ok := l.firstTries[from.ID]; ok && first.epoch == from.Epoch {
		want = min(want, first.sequence)
	}
	if from.BaseSequence != want {
		return errOutOfOrder(from, want)
	}
	delete(l.firstTries, from.ID)
	return nil
}

// CheckMarker checks a coordinator's marker. From version 2 of transactions a marker has the epoch after that of
// its data, so one with the epoch of an open transaction is a late copy, from the transaction before.
func (l *Log) CheckMarker(m batch.Marker, transactionVersion int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch p := l.state.producers[m.ProducerID]; {
	case p == nil:
		return nil
	case m.ProducerEpoch < p.epoch, m.ProducerEpoch == p.epoch && transactionVersion >= 2 && p.inTransaction():
		return errOldEpoch(m.ProducerID, p.epoch, m.ProducerEpoch)
	default:
		return p.checkCoordinatorEpoch(m)
	}
}

// OpenTransactions returns the producers that have a transaction open, oldest first.
func (l *Log) OpenTransactions() []ProducerState {
	l.mu.Lock()
	defer l.mu.Unlock()
	var open []ProducerState
	for _, t := range l.state.unstable {
		if p := l.state.producers[t.producerID]; t.markerOffset == noOffset && p != nil {
			open = append(open, p.describe(t.producerID))
		}
	}
	return open
}

// CheckIdle checks that a producer has written nothing since the guard was taken.
func (l *Log) CheckIdle(producerID int64, since Guard, leaderEpoch int32) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.state.producers[producerID]; p == nil || since.leaderEpoch != leaderEpoch || p.writtenEnd > since.endOffset {
		return ErrUnverified
	}
	return nil
}
