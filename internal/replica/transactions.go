package replica

import (
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
)

// TransactionVersion returns the version of transactions that a Produce of this version belongs to.
func TransactionVersion(produceVersion int16) int {
	if produceVersion >= 12 {
		return 2
	}
	return 1
}

// Guard reports whether a producer's coordinator must vouch for its next batch, and if so returns the guard to
// append it under. A replica that takes no batch needs none.
func (p *Partition) Guard(from batch.Producer, now time.Time) (guard commitlog.Guard, isNeeded bool) {
	p.mu.Lock()
	defer p.unlock()
	if p.leader == nil || !p.access.Writes || !p.log.NeedsVerification(from, now) {
		return commitlog.Guard{}, false
	}
	return p.log.Guard(p.leaderEpoch), true
}

// checkTransactional is called under the lock that the append holds, so that no marker can come in between.
func (p *Partition) checkTransactional(from batch.Producer, produce Produce, now time.Time) error {
	if err := p.log.CheckTransactional(from, produce.Verified, p.leaderEpoch); err != nil {
		return err
	}
	return p.log.CheckFirstSequence(from, TransactionVersion(produce.Version), now)
}

// AppendMarker appends a marker if check, which runs under the same lock, allows it. It calls done once, as
// AwaitCommit does.
func (p *Partition) AppendMarker(marker batch.Marker, check func(*commitlog.Log, int32) error, deadline time.Time, done func(error)) {
	var leaderEpoch int32
	end, err := p.appendAsLeader(anyEpoch, p.checkWrite, func(now time.Time) error {
		leaderEpoch = p.leaderEpoch
		if err := check(p.log, leaderEpoch); err != nil {
			return err
		}
		_, err := p.log.AppendInternal(batch.BuildMarker(marker, now.UnixMilli()), leaderEpoch, now)
		return err
	})
	if err != nil {
		done(err)
		return
	}
	p.AwaitCommit(end, leaderEpoch, deadline, done)
}

// OpenTransactions returns a leader's open transactions, and the moment at which they were open.
func (p *Partition) OpenTransactions() ([]commitlog.ProducerState, commitlog.Guard) {
	p.mu.Lock()
	defer p.unlock()
	if p.leader == nil {
		return nil, commitlog.Guard{}
	}
	return p.log.OpenTransactions(), p.log.Guard(p.leaderEpoch)
}
