package sim

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
)

const maxLag = 2 * time.Second

// replica ties a log to the rules of package isr, as package replica does in a node.
type replica struct {
	*run
	partition *partition
	topicID   protocol.UUID
	log       *storedLog
	described *metadata.Partition

	fetchedAt time.Time // when its latest fetch set out
	leadership
}

// leadership is zero unless the replica leads.
type leadership struct {
	leader    *isr.Leader
	waiters   []waiter
	parked    [maxBrokers + 1]*fetchRequest // by follower
	isSyncing bool
	suspects  []commitlog.ProducerState // the transactions that were open at the last tick
	// The partition of an internal topic has its coordinator.
	txns   *shard[*txn.Machine]
	groups *shard[*group.Machine]
}

type waiter struct {
	endOffset int64
	done      func(error)
}

func (r *replica) isHeld() bool { return r.replicas[r.partition.slot] == r }

func (r *replica) assume(view isr.View) {
	isNewEpoch := r.described == nil || r.described.LeaderEpoch != view.Partition.LeaderEpoch
	if r.described = view.Partition; isNewEpoch {
		r.resign()
	}
	switch leads := r.described.Leader == r.id; {
	case leads && isNewEpoch:
		r.Counts[LeaderEpochs]++
		r.leader, r.partition.hasChanged = isr.NewLeader(view, r.log.EndOffset(), maxLag, r.now), true
		r.coordinate()
		r.review()
	case leads:
		if r.leader.Update(view, r.now); !r.leader.MeetsMinimum() {
			r.failWaiters(kerr.NotEnoughReplicasAfterAppend)
		}
		r.review()
	case isNewEpoch:
		if r.Sabotage == TruncateToHighWatermark {
			r.truncate(r.log.HighWatermark())
		}
		r.fetch()
	}
}

func (r *replica) resign() {
	r.txns.retire()
	r.groups.retire()
	r.failWaiters(kerr.NotLeaderForPartition)
	r.leadership = leadership{}
}

func (r *replica) tick() {
	if r.oneIn(8) {
		r.takeCheckpoint(r.log)
	}
	if r.oneIn(r.plan.compactionOdds) {
		r.compact()
	}
	if r.partition.Topic == dataTopic && r.oneIn(r.plan.retentionOdds) {
		r.expire()
	}
	if r.oneIn(40) {
		r.audit(r.random.Int64N(r.log.HighWatermark() + 1))
	}
	if r.leader != nil {
		r.review()
		r.seekOrphans()
	} else if r.now.Sub(r.fetchedAt) > requestTimeout {
		r.fetch()
	}
}

// write has add append to a leader's log.
func (r *replica) write(b batch.Batch, add func() (commitlog.Appended, error)) (commitlog.Appended, error) {
	switch {
	case r.leader == nil:
		return commitlog.Appended{}, kerr.NotLeaderForPartition
	case !r.leader.MeetsMinimum() && (b.ProducerID() >= 0 || r.partition.Topic != dataTopic): // acks=1 is taken all the same
		return commitlog.Appended{}, kerr.NotEnoughReplicas
	}
	appended, err := add()
	if err != nil || appended.Duplicate {
		return appended, err
	}
	r.checkFresh(b)
	r.leader.Appended(appended.FirstOffset, r.now)
	r.wakeFetches()
	r.review()
	r.ambush(r.broker)
	return appended, nil
}

func (r *replica) writeInternal(b batch.Batch) error {
	_, err := r.write(b, func() (commitlog.Appended, error) { return r.log.AppendInternal(b, r.leader.Epoch(), r.now) })
	return err
}

func (r *replica) sync() {
	if r.isSyncing = false; r.leader != nil {
		r.must(r.log.Sync())
		r.review()
	}
}

func (r *replica) review() {
	state := isr.Log{End: r.log.EndOffset(), Held: r.log.EndOffset(), HighWatermark: r.log.HighWatermark()}
	if r.plan.isSynced {
		if state.Held = r.log.SyncedOffset(); state.Held < state.End && !r.isSyncing {
			r.isSyncing = true
			r.later(r.within(2*r.plan.latency), r.sync)
		}
	}
	if state.HighWatermark = r.leader.HighWatermark(state, r.now); r.Sabotage == CommitAlone {
		state.HighWatermark = state.End
	}
	if state.HighWatermark > r.log.HighWatermark() {
		r.commitUpTo(state.HighWatermark)
		r.releaseWaiters()
	}
	if proposal, ok := r.leader.Propose(state, r.now); ok {
		r.propose(proposal)
	}
}

// awaitCommit calls done, which must not write, once the high watermark has reached endOffset in this leader epoch.
func (r *replica) awaitCommit(endOffset int64, done func(error)) {
	switch {
	case r.leader == nil:
		done(kerr.NotLeaderForPartition)
	case r.log.HighWatermark() >= endOffset:
		done(nil)
	case !r.leader.MeetsMinimum():
		done(kerr.NotEnoughReplicasAfterAppend)
	default:
		r.waiters = append(r.waiters, waiter{endOffset, done})
	}
}

func (r *replica) releaseWaiters() {
	r.waiters = slices.DeleteFunc(r.waiters, func(w waiter) bool {
		if w.endOffset > r.log.HighWatermark() {
			return false
		}
		w.done(nil)
		return true
	})
}

func (r *replica) failWaiters(err error) {
	for _, w := range r.waiters {
		w.done(err)
	}
	r.waiters = nil
}

func (r *replica) propose(proposal isr.Proposal) {
	asked := kmsg.AlterPartitionRequestTopicPartition{
		Partition: r.partition.Partition, LeaderEpoch: proposal.LeaderEpoch, PartitionEpoch: proposal.PartitionEpoch,
	}
	for _, member := range proposal.ISR {
		asked.NewEpochISR = append(asked.NewEpochISR,
			kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.ID, BrokerEpoch: member.BrokerEpoch})
	}
	req := &kmsg.AlterPartitionRequest{Version: 3, BrokerID: r.id, BrokerEpoch: r.epoch, Topics: []kmsg.AlterPartitionRequestTopic{
		{TopicID: r.topicID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{asked}},
	}}
	isAccepted := false
	r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
		decision, resp := c.AlterPartition(image, req, r.now)
		return decision, func() { isAccepted = isAccepted || resp.ErrorCode == 0 && resp.Topics[0].Partitions[0].ErrorCode == 0 }
	})
	r.later(r.within(requestTimeout), func() {
		if r.leader != nil && !isAccepted { // no answer counts as a refusal
			r.leader.Refused(proposal)
		}
	})
}
