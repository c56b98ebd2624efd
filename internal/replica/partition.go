package replica

import (
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// anyEpoch is the leader epoch of a request that names none.
const anyEpoch = -1

// Partition is this broker's replica of one partition. It ties the log to the rules of package isr. While idle it
// has no goroutine and no running timer.
type Partition struct {
	set    *Set
	topic  *topic
	id     protocol.PartitionID
	name   protocol.TopicPartition
	dir    protocol.UUID
	log    *commitlog.Log // nil if it could not be opened; such a Partition is never handed out
	source int32          // the broker that it is fetched from; touched only by Apply
	// isBeingAdded is set while a reassignment that adds it is under way; touched only by Apply.
	isBeingAdded bool

	// mu is held for every write to the log, so that none happens under an epoch that has ended.
	// Release it with unlock.
	mu          sync.Mutex
	leaderEpoch int32
	leader      *isr.Leader // nil unless leading
	replicas    []int32
	dirs        []protocol.UUID // beside replicas
	inISR       bool
	// isClaimant says that the controller takes this log for complete, or for the best there may be.
	isClaimant bool
	access     metadata.Access
	stopped    bool
	syncing    bool
	// redirectedUntil is how long consumers may be reading from followers.
	redirectedUntil time.Time

	starts *followerStarts // nil unless leading

	waiters []commitWaiter // in order of end offset
	settled []commitWaiter // their callbacks run in unlock
	// The fetches that have seen all there is: followers wait for an append, consumers for a commit.
	onAppend, onCommit watchList

	// One timer serves the deadlines of the waiters, the lag of the followers and a sync that is to be tried again. It
	// may fire for nothing.
	timer   *time.Timer
	timerAt time.Time // zero while it is not running
}

// ID returns the partition's lasting name.
func (p *Partition) ID() protocol.PartitionID { return p.id }

// Name returns its topic's name and its index.
func (p *Partition) Name() protocol.TopicPartition { return p.name }

// Dir returns the id of the directory that holds it.
func (p *Partition) Dir() protocol.UUID { return p.dir }

// Log returns its log, for reading.
func (p *Partition) Log() *commitlog.Log { return p.log }

// IsLeader reports whether this broker leads it.
func (p *Partition) IsLeader() bool {
	p.mu.Lock()
	defer p.unlock()
	return p.leader != nil
}

// unlock releases the lock and then calls back the waiters that were settled under it.
func (p *Partition) unlock() {
	settled := p.settled
	p.settled = nil
	p.mu.Unlock()
	for _, w := range settled {
		w.done(w.err)
	}
}

// assume takes the role that view gives this broker, and reports whether it is of a new leader epoch.
func (p *Partition) assume(view isr.View, access metadata.Access, now time.Time) (changed bool) {
	p.mu.Lock()
	defer p.unlock()
	described := view.Partition
	p.replicas, p.inISR = described.Replicas, slices.Contains(described.ISR, p.set.self)
	p.isClaimant = slices.Contains(described.Claimants(), p.set.self)
	if p.access.Reads && !access.Reads {
		p.onCommit.wakeAll()
	}
	if !slices.Equal(p.dirs, described.Dirs) {
		p.onAppend.wakeAll() // the leader forgets how far a follower that has moved is, and an idle one would not say it again
	}
	p.access, p.dirs = access, described.Dirs
	leads := described.Leader == p.set.self
	changed = described.LeaderEpoch != p.leaderEpoch || leads != (p.leader != nil)
	switch {
	case changed:
		p.resign()
		p.leaderEpoch = described.LeaderEpoch
		if leads {
			p.leader = isr.NewLeader(view, p.log.EndOffset(), p.set.settings.Load().maxLag, now)
		}
	case leads:
		p.leader.Update(view, now)
		p.starts.notify()
	}
	if leads {
		if !p.leader.MeetsMinimum() {
			p.failWaiters(kerr.NotEnoughReplicasAfterAppend)
		}
		p.syncIfDue()
		p.review(now)
	}
	return changed
}

// resign ends a leader epoch. Its waiters fail, since a later leader may give their offsets to other records.
func (p *Partition) resign() {
	p.starts.notify()
	p.leader, p.starts = nil, nil
	p.failWaiters(kerr.NotLeaderForPartition)
	p.onAppend.wakeAll()
	p.onCommit.wakeAll()
}

// stop ends the replica for good.
func (p *Partition) stop() {
	p.mu.Lock()
	defer p.unlock()
	p.stopped = true
	p.resign()
	if p.timer != nil {
		p.timer.Stop()
	}
}

// checkEpoch compares the leader epoch that a request names with this replica's.
func (p *Partition) checkEpoch(epoch int32) error {
	switch {
	case p.stopped:
		return kerr.NotLeaderForPartition
	case epoch == anyEpoch || epoch == p.leaderEpoch:
		return nil
	case epoch < p.leaderEpoch:
		return kerr.FencedLeaderEpoch
	}
	return kerr.UnknownLeaderEpoch
}

// checkLeader is checkEpoch for what only the leader answers.
func (p *Partition) checkLeader(epoch int32) error {
	if err := p.checkEpoch(epoch); err != nil {
		return err
	}
	if p.leader == nil {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// review does whatever a leader's latest change of state calls for.
func (p *Partition) review(now time.Time) {
	log := isr.Log{End: p.log.EndOffset(), HighWatermark: p.log.HighWatermark()}
	if log.Held = log.End; p.topic.settings.Load().isSynced() {
		log.Held = p.log.SyncedOffset()
	}
	log.HighWatermark = p.leader.HighWatermark(log, now)
	p.commit(log.HighWatermark)
	if proposal, ok := p.leader.Propose(log, now); ok {
		p.set.proposals.add(p, proposal)
	}
	if at, ok := p.leader.NextReview(log.End, now); ok {
		p.wakeBy(at)
	}
}

// wakeBy makes sure that the timer fires no later than at.
func (p *Partition) wakeBy(at time.Time) {
	if !p.timerAt.IsZero() && !at.Before(p.timerAt) {
		return
	}
	if p.timerAt = at; p.timer == nil {
		p.timer = time.AfterFunc(time.Until(at), p.onTimer)
	} else {
		p.timer.Reset(time.Until(at))
	}
}

func (p *Partition) onTimer() {
	p.mu.Lock()
	defer p.unlock()
	p.timerAt = time.Time{}
	if p.leader != nil {
		now := time.Now()
		p.syncIfDue()
		p.review(now)
		p.expireWaiters(now)
	}
}

// rewound follows a cut of the log outside an election. The followers find that they diverge.
func (p *Partition) rewound() {
	if p.leader != nil {
		now := time.Now()
		p.leader.Rewound(p.log.EndOffset(), now)
		p.review(now)
	}
	p.onAppend.wakeAll()
	p.onCommit.wakeAll()
}
