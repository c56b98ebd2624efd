package link

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/fetcher"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/replica"
)

// halt is why a copy cannot go on without giving something up. It is stored nowhere: the copy keeps asking, and the
// source's answer shows it again to any later leader.
type halt struct {
	reason string
	// goOn gives that up, if it concerns this partition alone.
	goOn func() error
	// isReplaced says that the source has another topic of the name.
	isReplaced bool
}

func (h *halt) Error() string { return h.reason }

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

// lastHeard returns when the source last said all that there is to say of the partition.
func (p *partitionCopy) lastHeard() time.Time {
	if p.trouble == nil && p.loop != nil {
		if heard := time.UnixMilli(p.loop.heardMs.Load()); heard.After(p.heardAt) {
			return heard
		}
	}
	return p.heardAt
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

// checkTombstones warns when batches come cleaned after the copy was out of touch, or behind, for as long as a tombstone
// lasts. A primary keeps them for its standby.
func (p *partitionCopy) checkTombstones(end int64, batches []byte) {
	policy, log := p.partition.Policy(), p.partition.Log()
	if !policy.Compacts || log.StartOffset() == end || p.warning != "" || p.copier.started.Pair != nil {
		return
	}
	since := p.lastHeard()
	if isBehind := !p.nextAt.IsZero(); isBehind && p.wholeAt.Before(since) {
		since = p.wholeAt
	}
	if since.IsZero() { // what came after the newest record may have been written at once
		newest, _, _ := log.MaxTimestamp(end)
		since = time.UnixMilli(newest.Timestamp)
	}
	if time.Since(since) <= policy.Compaction.DeleteRetention {
		return
	}
	for b, rest, err := batch.Next(batches); err == nil; b, rest, err = batch.Next(rest) {
		if b.BaseOffset() > end || b.Count() <= b.LastOffsetDelta() {
			p.warning = "the link was down or behind for longer than delete.retention.ms, and may have missed tombstones, so deleted keys may live on here. " +
				"Delete this topic to have it copied afresh"
			p.copier.Logger.Warn("a mirror may have missed tombstones", "link", p.copier.started.Name, "partition", p.partition.Name().String())
			return
		}
		end = b.LastOffset() + 1
	}
}

func (p *partitionCopy) diverged(end int64, shared isr.EpochEnd) error {
	return &halt{
		reason: fmt.Sprintf("the source has lost the records that this copy holds from offset %d to %d. Resume with --accept-loss to drop them here too",
			isr.TruncationPoint(p.partition.Log(), shared), end),
		goOn: func() error { return p.partition.TruncateCopy(end, shared) },
	}
}

// observe takes in the source's high watermark.
func (p *partitionCopy) observe(sourceEnd int64) {
	now, end := time.Now(), p.partition.Log().EndOffset()
	switch {
	case end >= sourceEnd:
		p.wholeAt, p.nextAt = now, time.Time{}
	case p.nextAt.IsZero():
		if heard := p.lastHeard(); heard.After(p.wholeAt) {
			p.wholeAt = heard
		}
		p.nextAt, p.nextEnd = now, sourceEnd
	case end >= p.nextEnd:
		p.wholeAt, p.nextAt, p.nextEnd = p.nextAt, now, sourceEnd
	}
	p.sourceEnd = sourceEnd
	if end >= sourceEnd || !p.copier.link().Paused {
		p.heardAt = now
	}
}

func (p *partitionCopy) followStart() {
	p.mu.Lock()
	start := p.sourceStart
	p.mu.Unlock()
	if err := p.partition.FollowStart(start); err != nil {
		p.copier.Logger.Debug("cannot follow the source's start offset", "partition", p.partition.Name().String(), "error", err)
	}
}

func (p *partitionCopy) needsBounds(isPaused bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return isPaused || p.outside != nil
}

// takeBounds explains an OFFSET_OUT_OF_RANGE, if there was one.
func (p *partitionCopy) takeBounds(source bounds) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if source.err != nil {
		p.copier.isLost.Store(true)
		return
	}
	p.observe(source.end)
	at := p.outside
	if p.outside = nil; at == nil {
		return
	}
	restart := func() error { return p.partition.RestartCopy(at.Offset, source.start) }
	switch isNew := at.LastEpoch < 0 && p.partition.Log().StartOffset() == at.Offset; {
	case at.Offset >= source.start && at.Offset <= source.end:
		p.copier.lose() // it was a deposed leader that did not know the copy's last epoch
	case isNew, at.Offset < source.start && p.copier.started.Pair != nil:
		// Nobody reads a standby, and it would have deleted the missed records too.
		p.sourceStart = source.start
		p.setTrouble(errors.Join(restart(), errNotStarted))
		p.loop.refetch(p)
	case at.Offset < source.start:
		p.setTrouble(&halt{goOn: restart, reason: fmt.Sprintf(
			"the source has deleted offsets %d to %d before they were copied. Resume with --accept-loss to drop this copy's records and go on from there",
			at.Offset, source.start)})
	default:
		p.setTrouble(p.diverged(at.Offset, isr.EpochEnd{Epoch: at.LastEpoch, EndOffset: source.end}))
	}
}

// refetch ends a partition's back-off. The loop may be nil.
func (l *loop) refetch(p *partitionCopy) {
	if l != nil {
		l.Add(p.original.PartitionID, p)
	}
}

// halted returns why the copy waits for an operator, or nil.
func (p *partitionCopy) halted() *halt {
	p.mu.Lock()
	defer p.mu.Unlock()
	h, _ := errors.AsType[*halt](p.trouble)
	return h
}

// acceptLoss has a halted copy go on.
func (p *partitionCopy) acceptLoss(h *halt) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := h.goOn(); err != nil {
		return err
	}
	p.copier.Logger.Warn("a mirror goes on after a loss", "link", p.copier.started.Name, "partition", p.partition.Name().String())
	p.trouble, p.sourceStart = errNotStarted, 0
	return nil
}

// silenceLimit is how long a loop may go without a reply before its partitions count as out of touch.
const silenceLimit = 4 * fetchWait

func (p *partitionCopy) status(now time.Time) admin.MirrorPartition {
	p.mu.Lock()
	defer p.mu.Unlock()
	end := p.partition.Log().HighWatermark()
	s := admin.MirrorPartition{Partition: p.original.Partition, EndOffset: end, SourceEndOffset: p.sourceEnd, Warning: p.warning}
	whole := p.wholeAt
	if heard := p.lastHeard(); p.nextAt.IsZero() && heard.After(whole) {
		whole = heard
	}
	if s.LagRecords = max(0, p.sourceEnd-end); !p.nextAt.IsZero() || now.Sub(whole) > silenceLimit {
		s.LagSeconds = now.Sub(whole).Round(time.Millisecond).Seconds()
	}
	trouble := p.trouble
	if _, isHalt := errors.AsType[*halt](trouble); isHalt {
		s.Halted = trouble.Error()
		return s
	}
	if p.loop != nil && p.loop.failure.Load() != nil {
		trouble = *p.loop.failure.Load()
	}
	if trouble != nil && !p.copier.link().Paused {
		s.Problem = trouble.Error()
	}
	return s
}
