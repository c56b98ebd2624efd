package commitlog

import (
	"errors"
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

// AppendStamped stores batches that a leader has numbered, all of them or none. They may leave gaps, and a
// cut-off one at the end is ignored, since a fetch may end so. An empty log also takes a batch that begins
// below its start offset and reaches past it, and then starts with that batch.
func (l *Log) AppendStamped(batches []byte, now time.Time) error {
	run, err := checkRun(batches)
	if err != nil || len(run.batches) == 0 {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if run.first.BaseOffset() != l.end.Load() || run.gaps && !l.meta.gaps {
		l.takeTurn()
		defer l.endTurn()
	}
	if err := l.unwritable(); err != nil {
		return err
	}
	if last := l.state.epochs.last(); run.firstEpoch >= 0 && run.firstEpoch < last {
		return errEpochGoesBack(run.firstEpoch, last)
	}
	if err := l.makeFit(run); err != nil {
		return err
	}
	return l.write(run.batches, now.UnixMilli())
}

// stampedRun is whole, sound batches in order.
type stampedRun struct {
	batches    []byte
	first      batch.Batch
	firstEpoch int32 // -1 if no batch has one
	gaps       bool  // between the batches
}

func checkRun(batches []byte) (stampedRun, error) {
	run := stampedRun{firstEpoch: noEpoch}
	end, epoch := int64(0), int32(noEpoch)
	for rest := batches; ; {
		b, after, err := batch.Next(rest)
		if errors.Is(err, batch.ErrPartial) {
			run.batches = batches[:len(batches)-len(rest)]
			return run, nil
		} else if err != nil {
			return run, err
		}
		if err := b.CheckCRC(); err != nil {
			return run, err
		}
		if run.first == nil {
			run.first, end = b, max(0, b.BaseOffset())
		}
		run.gaps = run.gaps || b.BaseOffset() > end
		if err := checkOffsets(b, end, run.gaps); err != nil {
			return run, protocol.Errorf(kerr.InvalidRecord, "%v", err)
		}
		if b.LeaderEpoch() >= 0 && b.LeaderEpoch() < epoch {
			return run, errEpochGoesBack(b.LeaderEpoch(), epoch)
		}
		epoch = max(epoch, b.LeaderEpoch())
		if run.firstEpoch < 0 {
			run.firstEpoch = epoch
		}
		rest, end = after, b.LastOffset()+1
	}
}

func errEpochGoesBack(epoch, last int32) error {
	return protocol.Errorf(kerr.InvalidRecord, "a batch of leader epoch %d cannot follow one of epoch %d", epoch, last)
}

// makeFit prepares the log for a run that does not simply continue it, in which case the caller has the turn.
func (l *Log) makeFit(run stampedRun) error {
	base, end := run.first.BaseOffset(), l.end.Load()
	if base < end {
		if l.start.Load() < end || run.first.LastOffset() < end {
			return protocol.Errorf(kerr.InvalidRecord, "a batch begins at offset %d, but the log ends at %d", base, end)
		}
		if err := l.reset(base); err != nil {
			return err
		}
	}
	if l.meta.gaps || !run.gaps && base <= end {
		return nil
	}
	if err := l.create(); err != nil {
		return err
	}
	m := l.meta
	m.gaps = true
	return l.setMeta(m)
}

// write appends checked batches with one call to the file system.
func (l *Log) write(batches []byte, nowMs int64) error {
	if err := l.admit(); err != nil {
		return err
	}
	seg := l.active()
	if seg == nil || l.isFull(seg, batches, nowMs) {
		if err := l.roll(); err != nil {
			return err
		}
		seg = l.active()
	}
	if _, err := l.indexOf(seg, locked); err != nil {
		return err
	}
	file, err := seg.file.Acquire()
	if err != nil {
		return l.writeFailed(err)
	}
	defer seg.file.Release()
	if _, err := file.WriteAt(batches, seg.end.position); err != nil {
		if undoErr := file.Truncate(seg.end.position); undoErr != nil {
			return l.fail(errors.Join(err, undoErr))
		}
		return l.writeFailed(err)
	}
	if seg.isEmpty() {
		seg.firstAppendMs = nowMs
	}
	for rest := batch.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		before := seg.end
		l.track(seg, rest[:rest.Size()], nowMs)
		l.remember(before, seg.end)
	}
	l.sizeBytes.Add(int64(len(batches)))
	l.end.Store(seg.end.offset)
	l.markDirty()
	return nil
}

// isFull judges age by timestamps, as Kafka does, so that replicas roll alike however late they copy.
func (l *Log) isFull(seg *segment, batches []byte, nowMs int64) bool {
	return !seg.isEmpty() &&
		(seg.end.position+int64(len(batches)) > l.config.SegmentBytes || l.isOld(seg, timestampOr(batches, nowMs)-seg.bornMs))
}

func (l *Log) isOld(seg *segment, ageMs int64) bool {
	jitter := seg.jitter * float64(min(l.config.SegmentJitter, l.config.SegmentAge))
	return l.config.SegmentAge > 0 && ageMs > (l.config.SegmentAge-time.Duration(jitter)).Milliseconds()
}

func timestampOr(b batch.Batch, nowMs int64) int64 {
	if b.MaxTimestamp() < 0 {
		return nowMs
	}
	return b.MaxTimestamp()
}

// roll begins a new segment. It syncs no batches: should a power cut keep this one and shorten the one before,
// the two no longer meet, and recovery drops it.
func (l *Log) roll() error {
	if err := l.create(); err != nil {
		return err
	}
	base := l.end.Load()
	if err := l.saveState(base); err != nil {
		return l.writeFailed(err)
	}
	file, err := l.files.Create(l.segmentPath(base, segmentSuffix))
	if err != nil {
		_ = l.removeFiles(base, stateSuffix)
		return l.writeFailed(err)
	}
	l.segments = append(l.segments, newSegment(base, file))
	l.recent, l.unsyncedDir = l.recent[:0], true
	return nil
}

// track accounts for a batch at the end of the last segment, whose index is loaded. Appends and recovery
// both come through here.
func (l *Log) track(seg *segment, b batch.Batch, nowMs int64) {
	if seg.isEmpty() {
		seg.bornMs = timestampOr(b, nowMs)
	}
	seg.extend(b, l.config.IndexIntervalBytes)
	if aborted, ok := l.state.apply(b, nowMs, l.config.ProducerExpiry); ok {
		seg.addAbort(aborted)
	}
}

// A busy log remembers up to maxRecent boundaries, and each checkpoint cuts them to idleRecent.
const (
	maxRecent  = 512
	idleRecent = 16
)

func (l *Log) remember(before, after boundary) {
	switch len(l.recent) {
	case 0:
		l.recent = append(l.recent, before)
	case maxRecent:
		l.recent = append(l.recent[:0], l.recent[maxRecent/2:]...)
	}
	l.recent = append(l.recent, after)
}
