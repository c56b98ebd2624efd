package replica

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
)

// AcksAll is the acks of a producer that waits for every in-sync replica.
const AcksAll = -1

// Produce is one partition's share of a Produce request.
type Produce struct {
	Records []byte // checked and stamped in place
	Version int16
	Acks    int16
	// Verified was taken before the coordinator vouched for a batch that opens a transaction.
	Verified commitlog.Guard
}

// Produced says where a batch was stored.
type Produced struct {
	FirstOffset, EndOffset int64
	AppendTimeMs           int64 // -1 unless the topic stamps its own time or, as in Kafka, the batch is a retry
	LeaderEpoch            int32
	// Committed is true if the batch needs no AwaitCommit. A retry that was found in the log may need one too.
	Committed bool
	isRetry   bool
}

// Produce checks a client's batch and appends it, on the caller's goroutine.
func (p *Partition) Produce(produce Produce, now time.Time) (Produced, error) {
	b, refusal := p.admit(produce, now)
	return p.store(b, refusal, produce, now)
}

func (p *Partition) admit(produce Produce, now time.Time) (batch.Batch, error) {
	rules := p.topic.settings.Load().rules
	rules.ProduceVersion = produce.Version
	return batch.Admit(produce.Records, &rules, now.UnixMilli())
}

// store takes admit's outcome, whose refusal yields to those that concern the whole partition.
func (p *Partition) store(b batch.Batch, refusal error, produce Produce, now time.Time) (Produced, error) {
	p.mu.Lock()
	defer p.unlock()
	switch closed := p.checkWrite(); { // once, since a hold may end at any moment
	case p.leader == nil:
		return Produced{}, kerr.NotLeaderForPartition
	case closed != nil:
		return Produced{}, closed
	case produce.Acks == AcksAll && !p.leader.MeetsMinimum():
		return Produced{}, p.notEnoughReplicas()
	case refusal != nil:
		return Produced{}, refusal
	case b.IsTransactional():
		if err := p.checkTransactional(b.Producer(), produce, now); err != nil {
			return Produced{}, err
		}
	}
	previousEnd := p.log.EndOffset()
	appended, err := p.log.Append(b, p.leaderEpoch, now)
	if err != nil {
		return Produced{}, err
	}
	p.appended(previousEnd, now)
	if !appended.Duplicate {
		p.topic.traffic.appended(appended.EndOffset-appended.FirstOffset, len(b))
	}
	produced := Produced{
		FirstOffset: appended.FirstOffset, EndOffset: appended.EndOffset, AppendTimeMs: -1,
		LeaderEpoch: p.leaderEpoch, Committed: p.log.HighWatermark() >= appended.EndOffset, isRetry: appended.Duplicate,
	}
	if b.IsLogAppendTime() || appended.Duplicate {
		produced.AppendTimeMs = appended.Timestamp
	}
	return produced, nil
}

func (p *Partition) notEnoughReplicas() error {
	return protocol.Errorf(kerr.NotEnoughReplicas,
		"The in-sync replicas of %s are fewer than min.insync.replicas, or span fewer racks than min.insync.racks.", p.name)
}

// AppendInternal appends a coordinator's batch, as the leader of leaderEpoch. The coordinator bounds its size.
func (p *Partition) AppendInternal(b batch.Batch, leaderEpoch int32) (endOffset int64, err error) {
	return p.appendAsLeader(leaderEpoch, p.checkWrite, func(now time.Time) error {
		_, err := p.log.AppendInternal(b, leaderEpoch, now)
		if err == nil {
			p.topic.traffic.appended(int64(b.Count()), len(b))
		}
		return err
	})
}

func (p *Partition) appendAsLeader(leaderEpoch int32, allow func() error, write func(now time.Time) error) (endOffset int64, err error) {
	p.mu.Lock()
	defer p.unlock()
	if p.checkLeader(leaderEpoch) != nil {
		return 0, kerr.NotLeaderForPartition
	}
	if err := allow(); err != nil {
		return 0, err
	}
	if !p.leader.MeetsMinimum() {
		return 0, p.notEnoughReplicas()
	}
	previousEnd, now := p.log.EndOffset(), time.Now()
	err = write(now)
	p.appended(previousEnd, now)
	return p.log.EndOffset(), err
}

// appended follows every write of a leader.
func (p *Partition) appended(previousEnd int64, now time.Time) {
	p.leader.Appended(previousEnd, now)
	p.onAppend.wakeAll()
	p.syncIfDue()
	p.review(now)
}
