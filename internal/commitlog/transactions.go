package commitlog

import (
	"hash/crc32"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// transaction is one whose outcome is not committed yet.
type transaction struct {
	producerID, firstOffset int64
	markerOffset            int64 // noOffset while it is open
}

// abort is an aborted transaction.
type abort struct {
	transaction
	// stableOffset is where the first transaction that was open after the marker began, or else the offset
	// after the marker. No later abort begins below it.
	stableOffset int64
}

func (s *state) begin(p *producer, b batch.Batch) {
	p.transactionStart = b.BaseOffset()
	s.unstable = append(s.unstable, transaction{producerID: b.ProducerID(), firstOffset: b.BaseOffset(), markerOffset: noOffset})
}

// finish closes p's open transaction.
func (s *state) finish(p *producer, markerOffset int64) abort {
	ended := abort{stableOffset: markerOffset + 1}
	if i := s.unstableBelow(p.transactionStart); i < len(s.unstable) {
		s.unstable[i].markerOffset = markerOffset
		ended.transaction = s.unstable[i]
	}
	for ; s.knownEnded < len(s.unstable); s.knownEnded++ {
		if t := s.unstable[s.knownEnded]; t.markerOffset == noOffset {
			ended.stableOffset = t.firstOffset
			break
		}
	}
	p.transactionStart = noOffset
	return ended
}

// settle forgets the transactions whose markers are committed.
func (s *state) settle(highWatermark int64) {
	isSettled := func(t transaction) bool { return t.markerOffset != noOffset && t.markerOffset < highWatermark }
	if slices.ContainsFunc(s.unstable[:s.unstableBelow(highWatermark)], isSettled) {
		s.unstable, s.knownEnded = slices.DeleteFunc(s.unstable, isSettled), 0
	}
}

// unstableBelow returns how many unstable transactions begin below offset.
func (s *state) unstableBelow(offset int64) int {
	return sort.Search(len(s.unstable), func(i int) bool { return s.unstable[i].firstOffset >= offset })
}

func (s *state) firstUnstable(highWatermark int64) int64 {
	if len(s.unstable) == 0 {
		return highWatermark
	}
	return min(highWatermark, s.unstable[0].firstOffset)
}

// AbortedTransaction tells a reader to skip a producer's records from an offset to its next marker.
type AbortedTransaction struct {
	ProducerID, FirstOffset int64
}

// Aborted returns the aborted transactions that overlap the offsets from from up to to, wherever they end,
// in the order of their markers. Below the start offset it fails with OFFSET_OUT_OF_RANGE, since a Range outlasts
// the deletion of its segment, and of the aborts with it.
func (l *Log) Aborted(from, to int64) ([]AbortedTransaction, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.unusable(); err != nil || from >= to {
		return nil, err
	}
	if from < l.start.Load() {
		return nil, kerr.OffsetOutOfRange
	}
	var found []AbortedTransaction
	for _, seg := range l.segments[l.segmentAt(from):] {
		for _, a := range seg.aborts[abortsBelow(seg.aborts, from):] {
			if a.firstOffset < to {
				found = append(found, AbortedTransaction{ProducerID: a.producerID, FirstOffset: a.firstOffset})
			}
			if a.stableOffset >= to {
				return found, nil
			}
		}
	}
	return found, nil
}

// abortsBelow returns how many of a segment's aborts have their marker below offset.
func abortsBelow(aborts []abort, offset int64) int {
	return sort.Search(len(aborts), func(i int) bool { return aborts[i].markerOffset >= offset })
}

func (a abort) encode(dst []byte) []byte {
	return put(dst, a.producerID, a.firstOffset, a.markerOffset, a.stableOffset)
}

func (s *segment) addAbort(a abort) {
	s.aborts = append(s.aborts, a)
	s.abortsCRC = crc32.Update(s.abortsCRC, crc32.IEEETable, a.encode(nil))
	s.abortsUnsaved = true
}

func (s *segment) cutAborts(end int64) {
	kept := s.aborts[:abortsBelow(s.aborts, end)]
	s.aborts, s.abortsCRC, s.abortsUnsaved = nil, 0, false
	for _, a := range kept {
		s.addAbort(a)
	}
}

func (l *Log) writeAborts(seg *segment, aborts []abort) error {
	payload := put(nil, sideFormat, int64(len(aborts)))
	for _, a := range aborts {
		payload = a.encode(payload)
	}
	return vfs.WriteUnsynced(l.fs(), l.segmentPath(seg.base, abortsSuffix), payload)
}

// readAborts gives the segment the first aborts of its file, and reports whether they are those that a
// checkpoint describes.
func (l *Log) readAborts(seg *segment, count int, crc uint32) bool {
	if count == 0 {
		return true
	}
	d, _ := l.readSide(l.segmentPath(seg.base, abortsSuffix)) // whatever the cause, the segments have it all
	for range min(count, d.count()) {
		seg.addAbort(abort{transaction{d.next(), d.next(), d.next()}, d.next()})
	}
	seg.abortsUnsaved = false
	return !d.bad && len(seg.aborts) == count && seg.abortsCRC == crc
}
