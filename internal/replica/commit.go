package replica

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/vfs"
)

// commitWaiter waits for the high watermark to reach endOffset within the current leader epoch.
type commitWaiter struct {
	endOffset int64
	deadline  time.Time
	done      func(error)
	err       error // the outcome, once settled
}

// AwaitCommit calls done once every in-sync replica holds what this broker appended below endOffset as the leader
// of leaderEpoch, or with the reason why that is no longer to be known. It calls done once, on any goroutine,
// perhaps before it returns; done must not block.
func (p *Partition) AwaitCommit(endOffset int64, leaderEpoch int32, deadline time.Time, done func(error)) {
	p.mu.Lock()
	defer p.unlock()
	w := commitWaiter{endOffset: endOffset, deadline: deadline, done: done}
	switch {
	case p.checkLeader(leaderEpoch) != nil:
		w.err = kerr.NotLeaderForPartition
	case p.log.HighWatermark() >= endOffset:
	case !p.leader.MeetsMinimum():
		w.err = kerr.NotEnoughReplicasAfterAppend
	default:
		at := len(p.waiters)
		for at > 0 && p.waiters[at-1].endOffset > endOffset {
			at--
		}
		p.waiters = slices.Insert(p.waiters, at, w)
		p.wakeBy(deadline)
		return
	}
	p.settled = append(p.settled, w)
}

// commit raises the high watermark, and releases those who waited for it.
func (p *Partition) commit(highWatermark int64) {
	if highWatermark <= p.log.HighWatermark() {
		return
	}
	p.log.SetHighWatermark(highWatermark)
	p.onCommit.wakeAll()
	n := 0
	for n < len(p.waiters) && p.waiters[n].endOffset <= highWatermark {
		n++
	}
	p.settled = append(p.settled, p.waiters[:n]...)
	p.waiters = slices.Delete(p.waiters, 0, n)
}

func (p *Partition) failWaiters(err error) {
	for _, w := range p.waiters {
		w.err = err
		p.settled = append(p.settled, w)
	}
	p.waiters = nil
}

func (p *Partition) expireWaiters(now time.Time) {
	p.waiters = slices.DeleteFunc(p.waiters, func(w commitWaiter) bool {
		if w.deadline.After(now) {
			p.wakeBy(w.deadline)
			return false
		}
		w.err = kerr.RequestTimedOut
		p.settled = append(p.settled, w)
		return true
	})
}

// isSyncDue reports whether the log holds as many unsynced records as the topic's flush.messages.
func (p *Partition) isSyncDue() bool {
	return p.log.EndOffset()-p.log.SyncedOffset() >= max(1, p.topic.settings.Load().flushMessages)
}

// syncIfDue starts a leader's group commit: whatever is appended during one sync shares the next.
func (p *Partition) syncIfDue() {
	if !p.syncing && p.isSyncDue() {
		p.syncing = true
		p.set.running.Go(func() {
			for again := true; again; {
				began := time.Now()
				err := p.log.Sync()
				p.set.metrics.commitSyncSeconds.Observe(time.Since(began).Seconds())
				again = p.synced(err)
			}
		})
	}
}

// shortageRetry follows a sync that never began, for want of a descriptor.
const shortageRetry = 100 * time.Millisecond

// synced takes in the outcome of a sync, and reports whether another is due.
func (p *Partition) synced(err error) (again bool) {
	p.mu.Lock()
	defer p.unlock()
	// Before the review, which then sees all that the background sync has made durable in this one's place.
	p.syncing = err == nil && p.leader != nil && p.isSyncDue()
	if err != nil {
		p.failWaiters(kerr.KafkaStorageError)
	}
	if now := time.Now(); p.leader != nil {
		if p.review(now); vfs.IsShortage(err) {
			p.wakeBy(now.Add(shortageRetry))
		}
	}
	return p.syncing
}
