package replica

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/fetcher"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/vfs"
)

var (
	errOutdated  = errors.New("the answer is to a position that the replica has left")
	errThrottled = errors.New("the replication throttle is used up")
)

// follower is a partition's sink for one leader epoch.
type follower struct {
	partition   *Partition
	leaderEpoch int32
	lastFailure string // a lasting failure is logged once
}

// Position is also the follower's claim to hold everything before it, so it syncs first where the topic asks.
func (f *follower) Position() (fetcher.Position, error) {
	p := f.partition
	p.mu.Lock()
	position := fetcher.Position{
		LeaderEpoch: f.leaderEpoch, Offset: p.log.EndOffset(), LastEpoch: p.log.LastEpoch(), StartOffset: p.log.StartOffset(),
	}
	err := p.checkEpoch(f.leaderEpoch)
	if p.isFollowerThrottled() && p.set.followerThrottle.Charge(0, time.Now()) > 0 {
		err = errThrottled
	}
	p.unlock()
	if err == nil && p.isSyncDue() {
		err = p.log.Sync()
	}
	return position, err
}

// Receive stores what the leader sent.
func (f *follower) Receive(from fetcher.Position, answer *kmsg.FetchResponseTopicPartition) error {
	p := f.partition
	p.mu.Lock()
	defer p.unlock()
	if p.checkEpoch(from.LeaderEpoch) != nil || p.leader != nil || from.Offset != p.log.EndOffset() {
		return errOutdated
	}
	now := time.Now()
	switch refusal := kerr.ErrorForCode(answer.ErrorCode); {
	case errors.Is(refusal, kerr.OffsetOutOfRange) && answer.LogStartOffset >= 0:
		// The leader no longer has what comes next, or, after an unclean election, never had this log's start.
		defer p.rewound()
		return f.report(p.log.Reset(answer.LogStartOffset))
	case refusal != nil:
		return refusal
	case answer.DivergingEpoch.EndOffset >= 0:
		// The answer's high watermark is of records that this log may not hold.
		defer p.rewound()
		return f.report(p.truncate(isr.EpochEnd{Epoch: answer.DivergingEpoch.Epoch, EndOffset: answer.DivergingEpoch.EndOffset}))
	}
	p.topic.traffic.ReplicationBytesIn.Add(int64(len(answer.RecordBatches)))
	if p.isFollowerThrottled() {
		p.set.followerThrottle.Charge(len(answer.RecordBatches), now)
	}
	return f.report(p.copy(answer, now))
}

func (p *Partition) isFollowerThrottled() bool {
	return !p.inISR && p.topic.settings.Load().followerThrottled.covers(p.id.Partition)
}

func (f *follower) report(err error) error {
	if err != nil && err.Error() != f.lastFailure {
		f.lastFailure = err.Error()
		f.partition.set.logger.Error("cannot follow the leader", "partition", f.partition.name.String(), "error", err)
	}
	return err
}

func (p *Partition) copy(answer *kmsg.FetchResponseTopicPartition, now time.Time) error {
	var refusal error // of a full disk, which is when the start offset matters most
	if len(answer.RecordBatches) > 0 {
		if refusal = p.log.AppendStamped(answer.RecordBatches, now); refusal != nil && !vfs.IsFull(refusal) {
			return refusal
		}
	}
	p.commit(min(answer.HighWatermark, p.log.EndOffset()))
	if start := min(answer.LogStartOffset, p.log.HighWatermark()); start > p.log.StartOffset() {
		return errors.Join(refusal, p.log.AdvanceStart(start))
	}
	return refusal
}

func (p *Partition) truncate(answer isr.EpochEnd) error {
	offset := isr.TruncationPoint(p.log, answer)
	if committed := p.log.HighWatermark(); offset < committed {
		p.set.logger.Warn("dropping committed records that the new leader does not have",
			"partition", p.name.String(), "from", offset, "to", committed)
	}
	err := p.log.Truncate(offset)
	if commitlog.IsDamage(err) && !p.isClaimant {
		// No repair can come first, since no other replica has the records that are to be cut.
		p.set.logger.Warn("copying a damaged replica anew, since it cannot be truncated", "partition", p.name.String(), "error", err)
		return p.log.Reset(0)
	}
	return err
}
