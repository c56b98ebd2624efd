package commitlog

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Appended says where a batch lies.
type Appended struct {
	FirstOffset, EndOffset int64
	// Timestamp is the batch's largest, which under LogAppendTime is the time of the append.
	Timestamp int64
	// Duplicate is set if the batch was a retry. The other fields then describe the first copy, which may
	// not be committed yet.
	Duplicate bool
}

// Append stores a client's batch, which batch.Admit has passed, and stamps it in place with its offset and
// the leader's epoch. More batches may follow in b if each Continues the one before: then all are stored, or
// none, as when the first is a retry.
func (l *Log) Append(b batch.Batch, leaderEpoch int32, now time.Time) (Appended, error) {
	nowMs := now.UnixMilli()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkLeader(leaderEpoch); err != nil {
		return Appended{}, err
	}
	if b.ProducerID() >= 0 {
		p := l.liveProducer(b.ProducerID(), nowMs)
		if first, ok := p.findRetry(b); ok {
			return first, nil
		}
		if err := l.checkRoomFor(b.ProducerID()); err != nil {
			return Appended{}, err
		}
		if err := p.checkClient(b, l.end.Load()); err != nil {
			return Appended{}, err
		}
	}
	return l.stampAndWrite(b, leaderEpoch, nowMs)
}

// AppendInternal is Append for a coordinator's records and markers, which have no sequences.
func (l *Log) AppendInternal(b batch.Batch, leaderEpoch int32, now time.Time) (Appended, error) {
	nowMs := now.UnixMilli()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkLeader(leaderEpoch); err != nil {
		return Appended{}, err
	}
	if err := l.liveProducer(b.ProducerID(), nowMs).checkCoordinator(b); err != nil {
		return Appended{}, err
	}
	return l.stampAndWrite(b, leaderEpoch, nowMs)
}

func (l *Log) checkLeader(leaderEpoch int32) error {
	if err := l.unwritable(); err != nil {
		return err
	}
	if last := l.state.epochs.last(); leaderEpoch < last {
		return protocol.Errorf(kerr.NotLeaderForPartition, "leader epoch %d is over: the log has a batch of epoch %d", leaderEpoch, last)
	}
	return nil
}

func (l *Log) stampAndWrite(b batch.Batch, leaderEpoch int32, nowMs int64) (Appended, error) {
	if int64(len(b)) > l.config.SegmentBytes {
		return Appended{}, protocol.Errorf(kerr.RecordListTooLarge, "the batch has %d bytes, more than the %d of a segment", len(b), l.config.SegmentBytes)
	}
	first := l.end.Load()
	for rest, offset := b, first; len(rest) > 0; rest, offset = rest[rest.Size():], rest.LastOffset()+1 {
		rest.Stamp(offset, leaderEpoch)
		if err := checkOffsets(rest, offset, l.meta.gaps); err != nil {
			return Appended{}, protocol.Errorf(kerr.InvalidRecord, "%v", err)
		}
	}
	if err := l.write(b, nowMs); err != nil {
		return Appended{}, err
	}
	return Appended{FirstOffset: first, EndOffset: l.end.Load(), Timestamp: b.MaxTimestamp()}, nil
}
