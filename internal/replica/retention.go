package replica

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Expire deletes the segments that are past the retention. Each replica does so for itself, but a copy starts where
// its source does, and so keeps all that it has while its link is halted.
func (p *Partition) Expire(retention commitlog.Retention, now time.Time) error {
	if !p.IsWritable() {
		return nil
	}
	start := p.log.StartOffset()
	err := p.log.Expire(retention, now)
	if p.log.StartOffset() != start {
		p.startMoved()
	}
	return err
}

// startMoved has the fetches that wait tell their readers of a new start offset.
func (p *Partition) startMoved() {
	p.mu.Lock()
	defer p.unlock()
	p.onCommit.wakeAll()
}

// followerStarts is where the followers' logs start. A leader keeps it from its first DeleteRecords on.
type followerStarts struct {
	offsets map[int32]int64
	changed chan struct{} // closed, and replaced, whenever a wait for them may be over
}

func (s *followerStarts) notify() {
	if s != nil {
		close(s.changed)
		s.changed = make(chan struct{})
	}
}

func (s *followerStarts) note(follower int32, offset int64) {
	if s != nil && s.offsets[follower] != offset {
		s.offsets[follower] = offset
		s.notify()
	}
}

// DeleteRecords durably raises the leader's start offset, where -1 stands for the high watermark, and returns the
// offset that it stood for.
func (p *Partition) DeleteRecords(offset int64) (int64, error) {
	p.mu.Lock()
	err := cmp.Or(p.checkLeader(anyEpoch), p.checkWrite())
	p.unlock()
	if offset == -1 {
		offset = p.log.HighWatermark()
	}
	switch policy := p.Policy(); {
	case err != nil:
		return 0, err
	case policy.Compacts && !policy.Deletes:
		return 0, protocol.Errorf(kerr.PolicyViolation, "The cleanup.policy of %s does not allow deletion.", p.name.Topic)
	case offset < 0:
		return 0, kerr.OffsetOutOfRange
	}
	if err := p.log.AdvanceStart(offset); err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.unlock()
	if p.starts == nil && p.leader != nil {
		p.starts = &followerStarts{offsets: map[int32]int64{}, changed: make(chan struct{})}
	}
	p.onCommit.wakeAll()
	return offset, nil
}

// AwaitStart waits until no in-sync replica starts below offset, and returns the lowest start among them.
func (p *Partition) AwaitStart(ctx context.Context, offset int64) (lowWatermark int64, err error) {
	defer protocol.BeginWait(ctx).End()
	for {
		lowWatermark, changed := p.lowWatermark()
		switch {
		case changed == nil:
			return -1, kerr.NotLeaderForPartition
		case lowWatermark >= offset:
			return lowWatermark, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return lowWatermark, kerr.RequestTimedOut
		}
	}
}

func (p *Partition) lowWatermark() (lowest int64, changed <-chan struct{}) {
	p.mu.Lock()
	defer p.unlock()
	if p.starts == nil {
		return -1, nil
	}
	lowest = p.log.StartOffset()
	for _, id := range p.replicas {
		if _, inISR := p.leader.Progress(id); inISR {
			lowest = min(lowest, p.starts.offsets[id])
		}
	}
	return lowest, p.starts.changed
}
