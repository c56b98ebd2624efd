package link

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/fetcher"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/replica"
)

var (
	errPaused    = errors.New("the link is paused")
	errFollowers = errors.New("the followers here are behind")
)

// largeAppendBytes is the size from which the next fetch but one waits for the followers, who could otherwise fall
// out of the ISR.
const largeAppendBytes = 1 << 20

// partitionCopy is the fetcher.Sink of one mirrored partition that this broker leads. Its log's end is its only
// checkpoint.
type partitionCopy struct {
	copier    *copier
	partition *replica.Partition
	original  original
	// neededEpoch is the leader epoch that the partition must have to take its next batches, or 0.
	neededEpoch atomic.Int32

	mu     sync.Mutex
	loop   *loop
	leader leader
	// trouble is the outcome of the last attempt.
	trouble error
	warning string
	// outside is set from an OFFSET_OUT_OF_RANGE at this position until the source's bounds explain it.
	outside *fetcher.Position
	// awaited must be committed before the next fetch.
	awaited int64

	sourceStart, sourceEnd int64
	// heardAt is the time of the latest word of this partition. A loop that is well vouches for the idle ones.
	heardAt time.Time
	// The copy has all that the source had at wholeAt. It will have all of nextAt once it reaches nextEnd.
	wholeAt, nextAt time.Time
	nextEnd         int64
}

func newPartitionCopy(c *copier, partition *replica.Partition, o original) *partitionCopy {
	return &partitionCopy{copier: c, partition: partition, original: o, sourceEnd: -1, wholeAt: time.Now(), trouble: errNotStarted}
}

var errNotStarted = errors.New("the source has not answered yet")

func (p *partitionCopy) setRoute(to *loop, at leader, reason error) (from *loop, hasChanged bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	from, hasChanged = p.loop, to != p.loop || at != p.leader
	if reason != nil {
		p.setTrouble(reason)
	}
	p.heardAt = p.lastHeard()
	p.loop, p.leader = to, at
	return from, hasChanged
}

func (p *partitionCopy) setTrouble(err error) {
	if h, ok := errors.AsType[*halt](err); ok && (p.trouble == nil || p.trouble.Error() != h.reason) {
		p.copier.Logger.Warn("a mirror has halted", "link", p.copier.started.Name, "partition", p.partition.Name().String(), "reason", h.reason)
	}
	p.heardAt = p.lastHeard()
	p.trouble = err
}

// Position implements fetcher.Sink.
func (p *partitionCopy) Position() (fetcher.Position, error) {
	s, err := p.partition.Standing()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err != nil:
	case p.copier.link().Paused:
		err = errPaused
	case s.Committed.Offset < min(p.awaited, s.End):
		err = errFollowers
	}
	return fetcher.Position{LeaderEpoch: p.leader.epoch, Offset: s.End, LastEpoch: s.LastEpoch, StartOffset: -1}, err
}

// Receive implements fetcher.Sink.
func (p *partitionCopy) Receive(from fetcher.Position, answer *kmsg.FetchResponseTopicPartition) (err error) {
	if p.copier.link().Paused {
		return errPaused
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if from.LeaderEpoch != p.leader.epoch || p.loop == nil {
		return errNoLeader // it is the answer of a leader that has been left
	}
	switch refusal := kerr.ErrorForCode(answer.ErrorCode); {
	case errors.Is(refusal, kerr.OffsetOutOfRange):
		p.outside = &from
		flow.Nudge(p.copier.wake)
		return refusal
	case refusal != nil:
		p.copier.lose()
		err = fmt.Errorf("the source answers: %w", refusal)
	case answer.DivergingEpoch.EndOffset >= 0:
		err = p.diverged(from.Offset, isr.EpochEnd{Epoch: answer.DivergingEpoch.Epoch, EndOffset: answer.DivergingEpoch.EndOffset})
	default:
		err = withUnpacked(answer.RecordBatches, func(batches []byte) error { return p.store(from.Offset, batches) })
		p.outside = nil
		if p.observe(answer.HighWatermark); answer.LogStartOffset > p.sourceStart {
			flow.Nudge(p.copier.wake)
		}
		p.sourceStart = answer.LogStartOffset
	}
	p.setTrouble(err)
	return err
}

func (p *partitionCopy) store(end int64, batches []byte) error {
	if len(batches) == 0 {
		return nil
	}
	p.checkTombstones(end, batches)
	err := p.partition.AppendCopy(end, batches)
	if behind, ok := errors.AsType[*replica.EpochBehindError](err); ok {
		p.neededEpoch.Store(behind.Epoch)
		flow.Nudge(p.copier.wake)
	}
	if errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.CorruptMessage) || errors.Is(err, kerr.UnsupportedForMessageFormat) {
		return &halt{reason: fmt.Sprintf("the source's batches from offset %d cannot be stored (%v). Delete them at the source, or use klamm mirror-maker", end, err)}
	}
	if p.awaited = 0; len(batches) >= largeAppendBytes {
		p.awaited = end
	}
	return err
}

func (p *partitionCopy) followStart() {
	p.mu.Lock()
	start := p.sourceStart
	p.mu.Unlock()
	if err := p.partition.FollowStart(start); err != nil {
		p.copier.Logger.Debug("cannot follow the source's start offset", "partition", p.partition.Name().String(), "error", err)
	}
}
