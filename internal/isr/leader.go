// Package isr holds the rules of a partition's replication: who is in sync, how far the high watermark may go,
// and where two logs part. It does no I/O and reads no clock.
package isr

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Leader is what a replica knows while it leads one leader epoch. A new epoch takes a new Leader, since progress
// that a follower reported to an earlier one says nothing about this log.
type Leader struct {
	self  int32
	epoch int32
	// began is the log end at election. It is no part of the log's epoch history: the leader of a mirror stores
	// its source's epochs, and none of its own.
	began  int64
	maxLag time.Duration

	// The committed state. It comes only from the metadata image, never from the controller's replies, so the
	// leader sees ISR changes and changes of the minimum in the order that the controller made them.
	partitionEpoch int32
	brokerEpoch    int64
	meetsMinimum   bool
	followers      []follower

	proposal proposalState
}

// follower is the leader's view of one other replica.
type follower struct {
	id  int32
	dir protocol.UUID

	inISR bool // in the committed ISR
	// proposed is set once any proposal of this partition epoch has added the follower. The controller may
	// accept such a proposal however late it arrives, so only a new partition epoch clears it.
	proposed bool
	// admissibleEpoch is the broker epoch that the controller would admit to the ISR, or -1 for none.
	admissibleEpoch int64

	// From its fetches in this leader epoch. Before the first, endOffset and brokerEpoch are -1.
	brokerEpoch int64
	endOffset   int64
	fetchedAt   time.Time
	leaderEnd   int64     // the leader's log end at fetchedAt
	caughtUpAt  time.Time // the last time at which the follower is known to have had the whole log
}

// View is one partition in one metadata image.
type View struct {
	Image     *metadata.Image
	Topic     *metadata.Topic
	Partition *metadata.Partition
}

// NewLeader begins the leadership that view shows. A follower that stays behind for maxLag leaves the ISR.
func NewLeader(view View, logEnd int64, maxLag time.Duration, now time.Time) *Leader {
	l := &Leader{
		self: view.Partition.Leader, epoch: view.Partition.LeaderEpoch, began: logEnd, maxLag: maxLag,
		partitionEpoch: view.Partition.PartitionEpoch,
	}
	l.Update(view, now)
	return l
}

// Update takes in a later image of the same leader epoch.
func (l *Leader) Update(view View, now time.Time) {
	p := view.Partition
	isNewEpoch := p.PartitionEpoch != l.partitionEpoch
	if isNewEpoch {
		l.partitionEpoch, l.proposal = p.PartitionEpoch, noProposal
	}
	if self := view.Image.Broker(l.self); self != nil {
		l.brokerEpoch = self.Epoch
	}
	l.meetsMinimum = view.Image.Meets(view.Image.Minimum(view.Topic, p), p.ISR)

	offline := view.Image.OfflineReplicas(p)
	followers := make([]follower, 0, len(p.Replicas)-1)
	for i, id := range p.Replicas {
		if id == l.self {
			continue
		}
		f := follower{id: id, dir: p.Dirs[i], brokerEpoch: -1, endOffset: -1}
		if known := l.follower(id); known != nil && known.dir == f.dir {
			f = *known
		}
		wasInISR := f.inISR
		f.inISR = slices.Contains(p.ISR, id)
		if f.inISR && !wasInISR {
			f.caughtUpAt = now
		}
		f.proposed = f.proposed && !isNewEpoch
		f.admissibleEpoch = -1
		if b := view.Image.Broker(id); b != nil && !b.Fenced && !b.ShuttingDown && !slices.Contains(offline, id) {
			f.admissibleEpoch = b.Epoch
		}
		followers = append(followers, f)
	}
	l.followers = followers
}

func (l *Leader) follower(id int32) *follower {
	for i := range l.followers {
		if l.followers[i].id == id {
			return &l.followers[i]
		}
	}
	return nil
}

// Epoch returns the leader epoch.
func (l *Leader) Epoch() int32 { return l.epoch }

// Began returns the log end at election. Until the high watermark reaches it, an earlier leader may have shown
// clients a higher one.
func (l *Leader) Began() int64 { return l.began }

// MeetsMinimum reports whether the committed ISR is large enough, and on enough racks, to commit anything.
func (l *Leader) MeetsMinimum() bool { return l.meetsMinimum }

// Progress returns a follower's log end, or -1 if it has not fetched in this epoch, and whether it is in the
// committed ISR.
func (l *Leader) Progress(id int32) (endOffset int64, inISR bool) {
	if f := l.follower(id); f != nil {
		return f.endOffset, f.inISR
	}
	return -1, false
}

// Dir returns the directory of a follower that the leader accepts. When it changes, its progress is forgotten.
func (l *Leader) Dir(id int32) protocol.UUID { return l.follower(id).dir }

// Appended notes that the log has grown from previousEnd. An idle follower does not name the partition in its
// fetches, so this is when its lag begins.
func (l *Leader) Appended(previousEnd int64, now time.Time) {
	for i := range l.followers {
		if f := &l.followers[i]; f.endOffset == previousEnd {
			f.caughtUpAt = now
		}
	}
}

// Rewound notes that the log of a mirror has been cut back. What the followers have reported was of the longer log.
func (l *Leader) Rewound(logEnd int64, now time.Time) {
	l.began = min(l.began, logEnd)
	for i := range l.followers {
		f := &l.followers[i]
		if f.endOffset = -1; f.inISR {
			f.caughtUpAt = now
		}
	}
}

// Fetch is a follower's claim to hold everything below Offset.
type Fetch struct {
	Replica     int32
	BrokerEpoch int64
	Offset      int64
}

// Accepts reports whether the fetch is from a replica of the partition, and not from an earlier run of it.
func (l *Leader) Accepts(fetch Fetch) bool {
	f := l.follower(fetch.Replica)
	return f != nil && fetch.BrokerEpoch >= max(f.brokerEpoch, f.admissibleEpoch)
}

// Fetched counts a fetch that the leader accepts. The caller has checked its leader epoch, and that the
// follower's log does not diverge.
func (l *Leader) Fetched(fetch Fetch, logEnd int64, now time.Time) {
	f := l.follower(fetch.Replica)
	switch {
	case fetch.Offset >= logEnd:
		f.caughtUpAt = now
	case f.endOffset >= 0 && fetch.Offset >= f.leaderEnd && f.fetchedAt.After(f.caughtUpAt):
		// Under steady load a healthy follower never sees the very end.
		f.caughtUpAt = f.fetchedAt
	}
	f.brokerEpoch, f.endOffset, f.fetchedAt, f.leaderEnd = fetch.BrokerEpoch, fetch.Offset, now, logEnd
}

// Log is the leader's own log.
type Log struct {
	End int64
	// Held is how far the leader's own copy counts: End, or what is synced where the topic asks for that.
	Held          int64
	HighWatermark int64
}

// HighWatermark returns how far the log is committed now.
func (l *Leader) HighWatermark(log Log, now time.Time) int64 {
	if !l.meetsMinimum {
		// The controller counts on this: a replica that left a too small ISR is still complete.
		return log.HighWatermark
	}
	committed := log.Held
	for i := range l.followers {
		if f := &l.followers[i]; l.waitsFor(f, log.End, now) {
			committed = min(committed, f.endOffset)
		}
	}
	return max(committed, log.HighWatermark)
}

// waitsFor is true of whoever the controller may elect, and of a follower about to join them, which under steady
// load could otherwise never reach the high watermark.
func (l *Leader) waitsFor(f *follower, logEnd int64, now time.Time) bool {
	return f.inISR || f.proposed || f.isAdmissible() && l.keepsUp(f, logEnd, now)
}

func (f *follower) isAdmissible() bool {
	return f.admissibleEpoch >= 0 && f.brokerEpoch == f.admissibleEpoch
}

func (l *Leader) keepsUp(f *follower, logEnd int64, now time.Time) bool {
	return f.endOffset == logEnd || now.Sub(f.caughtUpAt) < l.maxLag
}

// NextReview returns when the passing of time alone may next change the ISR or the high watermark, if ever.
func (l *Leader) NextReview(logEnd int64, now time.Time) (at time.Time, ok bool) {
	for i := range l.followers {
		f := &l.followers[i]
		if f.endOffset == logEnd {
			continue
		}
		if due := f.caughtUpAt.Add(l.maxLag); due.After(now) && (!ok || due.Before(at)) {
			at, ok = due, true
		}
	}
	return at, ok
}
