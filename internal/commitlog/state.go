package commitlog

import (
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// state is what follows from the batches up to some offset. Only apply adds to it, so a leader, a follower
// and a recovery all arrive at the same.
type state struct {
	epochs    epochHistory
	producers map[int64]*producer
	// producedEnd is the end of the last batch with a producer id. A cut above it changes no producer.
	producedEnd int64
	unstable    []transaction // by first offset
	// knownEnded of them, from the first on, have a marker. A replay that lacks the high watermark piles them up.
	knownEnded int
}

// apply takes in the next batch, of which it needs more than the header only for a control batch. It
// returns the transaction that the batch aborts, if any.
func (s *state) apply(b batch.Batch, nowMs int64, expiry time.Duration) (abort, bool) {
	if b.LeaderEpoch() > s.epochs.last() {
		s.epochs = append(s.epochs, epochStart{epoch: b.LeaderEpoch(), offset: b.BaseOffset()})
	}
	if b.ProducerID() < 0 {
		return abort{}, false
	}
	marker, isMarker := b.Marker()
	if b.IsControl() && !isMarker {
		return abort{}, false
	}
	p := s.producers[b.ProducerID()]
	if p == nil || p.isExpired(nowMs, expiry) {
		p = s.addProducer(b.ProducerID())
	}
	p.record(b, nowMs)
	s.producedEnd = b.LastOffset() + 1

	switch {
	case isMarker:
		p.coordinatorEpoch, p.markerEnd = marker.CoordinatorEpoch, p.writtenEnd
		if p.inTransaction() {
			return s.finish(p, b.BaseOffset()), !marker.Commit
		}
	case b.IsTransactional() && !p.inTransaction() && b.Count() > 0: // cleaning may keep a shell without its marker
		s.begin(p, b)
	}
	return abort{}, false
}

func (s *state) addProducer(id int64) *producer {
	if s.producers == nil {
		s.producers = map[int64]*producer{}
	}
	p := &producer{epoch: -1, coordinatorEpoch: -1, transactionStart: noOffset}
	s.producers[id] = p
	return p
}

func (s *state) encode(dst []byte) []byte {
	dst = put(dst, int64(len(s.epochs)))
	for _, e := range s.epochs {
		dst = put(dst, int64(e.epoch), e.offset)
	}
	dst = put(dst, s.producedEnd, int64(len(s.producers)))
	for id, p := range s.producers {
		dst = put(dst, id, int64(p.epoch), int64(p.coordinatorEpoch), p.transactionStart, p.lastTimestamp, p.seenMs, int64(len(p.batches)))
		for _, b := range p.batches {
			dst = put(dst, b.firstOffset, b.timestamp, int64(b.baseSequence), int64(b.offsetDelta))
		}
	}
	dst = put(dst, int64(len(s.unstable)))
	for _, t := range s.unstable {
		dst = put(dst, t.producerID, t.firstOffset, t.markerOffset)
	}
	return dst
}

func decodeState(d *decoder) state {
	var s state
	for range d.count() {
		s.epochs = append(s.epochs, epochStart{epoch: int32(d.next()), offset: d.next()})
	}
	s.producedEnd = d.next()
	for range d.count() {
		p := s.addProducer(d.next())
		p.epoch, p.coordinatorEpoch = int16(d.next()), int32(d.next())
		p.transactionStart, p.lastTimestamp, p.seenMs = d.next(), d.next(), d.next()
		for range d.count() {
			p.batches = append(p.batches, producedBatch{d.next(), d.next(), int32(d.next()), int32(d.next())})
		}
		d.require(len(p.batches) <= keptBatches)
	}
	for range d.count() {
		s.unstable = append(s.unstable, transaction{d.next(), d.next(), d.next()})
	}
	return s
}

// saveState writes the state file of a segment that is about to be made.
func (l *Log) saveState(base int64) error {
	if len(l.segments) == 0 {
		return nil
	}
	if base == l.start.Load() {
		// Once this segment exists, Open deletes those before it, and nothing is left to replay.
		return l.storeState(base, &l.state)
	}
	// Without the file the state is replayed from further back.
	_ = vfs.WriteUnsynced(l.fs(), l.segmentPath(base, stateSuffix), l.state.encode(put(nil, sideFormat)))
	return nil
}

// storeState durably writes the state file of a segment.
func (l *Log) storeState(base int64, s *state) error {
	return vfs.WriteChecked(l.fs(), l.segmentPath(base, stateSuffix), s.encode(put(nil, sideFormat)))
}

// readState returns the state at a segment's base, or an empty one if its file is not sound.
func (l *Log) readState(base int64) (s state, isSound bool, err error) {
	d, err := l.readSide(l.segmentPath(base, stateSuffix))
	if s = decodeState(d); !d.finished() {
		return state{}, false, err
	}
	return s, true, nil
}

// replayState returns the state at the end of the stretches, which are consecutive and begin with the log's
// first segment. It reads from the last one that has a state file, and needs no lock.
func (l *Log) replayState(stretches []stretch, highWatermark int64, expiry time.Duration) (s state, err error) {
	first := len(stretches)
	for isSound := false; !isSound && first > 0; {
		first--
		if s, isSound, err = l.readState(stretches[first].seg.base); err != nil {
			return state{}, err
		}
	}
	nowMs := time.Now().UnixMilli()
	for _, st := range stretches[first:] {
		_, err := st.scan(replayReadBytes, func(scan *scanner) (err error) {
			b := scan.header
			if b.IsControl() {
				if b, err = scan.whole(); err != nil {
					return err
				}
				s.settle(highWatermark)
			}
			s.apply(b, nowMs, expiry)
			return nil
		})
		if err != nil {
			return state{}, err
		}
	}
	return s, nil
}

// stretchesTo returns the log up to a position in its i-th segment.
func (l *Log) stretchesTo(i int, position int64) []stretch {
	var all []stretch
	for _, seg := range l.segments[:i+1] {
		all = append(all, l.stretch(seg, seg.begin()))
	}
	all[i].sizeBytes = position
	return all
}
