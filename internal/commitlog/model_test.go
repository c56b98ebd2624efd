package commitlog

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/internal/batch"
)

// model is a log as a plain list, from which every answer is worked out the slow way.
type model struct {
	batches []batch.Batch // since the last Reset, those below start too
	origin  int64         // where the log ends without any
	start   int64
}

func (m model) end() int64 {
	if len(m.batches) == 0 {
		return m.origin
	}
	return m.batches[len(m.batches)-1].LastOffset() + 1
}

func (m model) cutTo(end int64) model {
	if end < m.start {
		return model{origin: end, start: end}
	}
	m.batches = slices.DeleteFunc(slices.Clone(m.batches), func(b batch.Batch) bool { return b.LastOffset() >= end })
	m.start = min(m.start, m.end())
	return m
}

func (m model) from(offset int64) []batch.Batch {
	return slices.DeleteFunc(slices.Clone(m.batches), func(b batch.Batch) bool { return b.LastOffset() < offset })
}

func join(batches []batch.Batch) []byte { return slices.Concat(batches...) }

// replay returns the producers and all transactions, of which the aborted ones come by marker as well.
func (m model) replay() (producers map[int64]ProducerState, all, aborted []transaction) {
	producers = map[int64]ProducerState{}
	for _, b := range m.batches {
		if b.ProducerID() < 0 {
			continue
		}
		p, known := producers[b.ProducerID()]
		if !known {
			p = ProducerState{ID: b.ProducerID(), CoordinatorEpoch: -1, TransactionStart: -1}
		}
		if !known || p.Epoch != b.ProducerEpoch() {
			p.Epoch, p.LastSequence = b.ProducerEpoch(), -1
		}
		p.LastTimestamp = b.MaxTimestamp()
		if marker, ok := b.Marker(); ok {
			if i := slices.IndexFunc(all, func(t transaction) bool { return t.firstOffset == p.TransactionStart }); i >= 0 {
				if all[i].markerOffset = b.BaseOffset(); !marker.Commit {
					aborted = append(aborted, all[i])
				}
			}
			p.CoordinatorEpoch, p.TransactionStart = marker.CoordinatorEpoch, -1
		} else if p.LastSequence = b.LastSequence(); b.IsTransactional() && p.TransactionStart < 0 {
			p.TransactionStart = b.BaseOffset()
			all = append(all, transaction{p.ID, b.BaseOffset(), noOffset})
		}
		producers[p.ID] = p
	}
	return producers, all, aborted
}

func (m model) records(limit int64) (all []Timed) {
	for _, b := range m.batches {
		_ = b.Records(func(r *batch.Record) error {
			if r.Offset >= m.start && r.Offset < limit {
				all = append(all, Timed{r.Offset, r.Timestamp, b.LeaderEpoch()})
			}
			return nil
		})
	}
	return all
}

// check compares all that takes no argument.
func (m model) check(r *rig) {
	t := r.t
	t.Helper()
	equal(t, "start", r.StartOffset(), m.start)
	equal(t, "end", r.EndOffset(), m.end())
	if !bytes.Equal(r.contents(), join(m.from(m.start))) {
		t.Fatalf("the log's content differs from the model's")
	}
	producers, _, _ := m.replay()
	want := slices.SortedFunc(maps.Values(producers), func(a, b ProducerState) int { return cmp.Compare(a.ID, b.ID) })
	if got := r.Producers(); !slices.Equal(got, want) {
		t.Fatalf("producers: got %+v, want %+v", got, want)
	}
	m.checkAborted(r, m.start, m.end())
	lastEpoch := int32(-1)
	for _, b := range m.batches {
		if lastEpoch = b.LeaderEpoch(); b.BaseOffset() >= m.start {
			equal(t, "epoch at an offset", r.EpochAt(b.BaseOffset()), lastEpoch)
		}
	}
	equal(t, "last epoch", r.LastEpoch(), lastEpoch)
}

func (m model) checkAborted(r *rig, from, to int64) {
	_, _, aborted := m.replay()
	var want []AbortedTransaction
	for _, t := range aborted {
		if from < to && t.markerOffset >= from && t.firstOffset < to {
			want = append(want, AbortedTransaction{t.producerID, t.firstOffset})
		}
	}
	got, err := r.Aborted(from, to)
	if r.must(err); !slices.Equal(got, want) {
		r.t.Fatalf("aborted from %d to %d: got %v, want %v", from, to, got, want)
	}
}

// checkStable allows for markers that were committed once, if the high watermark has since gone back.
func (m model) checkStable(r *rig, highestWatermark int64) {
	_, all, _ := m.replay()
	stableAt := func(committed int64) int64 {
		stable := r.HighWatermark()
		for _, t := range all {
			if t.markerOffset == noOffset || t.markerOffset >= committed {
				stable = min(stable, t.firstOffset)
			}
		}
		return max(stable, m.start)
	}
	least, most := stableAt(r.HighWatermark()), stableAt(max(highestWatermark, r.HighWatermark()))
	if got := r.LastStableOffset(); got < least || got > most {
		r.t.Fatalf("last stable offset: got %d, want %d to %d", got, least, most)
	}
}

func (m model) checkRead(r *rig, req ReadRequest) {
	got, next, err := r.read(req)
	r.must(err)
	var want []byte
	wantNext := req.Offset
	for _, b := range m.from(req.Offset) {
		fits := len(want)+len(b) <= req.MaxBytes || want == nil && req.AtLeastOne
		startsSegment := want != nil && r.segments[r.segmentAt(wantNext)].base == wantNext
		if b.LastOffset() >= req.Limit || !fits || startsSegment {
			break
		}
		want, wantNext = append(want, b...), b.LastOffset()+1
	}
	if !bytes.Equal(got, want) || next != wantNext {
		r.t.Fatalf("%+v: got %d bytes up to %d, want %d up to %d", req, len(got), next, len(want), wantNext)
	}
}

func (m model) checkTimes(r *rig, timestamp, limit int64) {
	var first, largest Timed
	var hasFirst, hasLargest bool
	for _, record := range m.records(limit) {
		if !hasFirst && record.Timestamp >= timestamp {
			first, hasFirst = record, true
		}
		if !hasLargest || record.Timestamp > largest.Timestamp {
			largest, hasLargest = record, true
		}
	}
	got, ok, err := r.OffsetForTime(timestamp, limit)
	if r.must(err); got != first || ok != hasFirst {
		r.t.Fatalf("time %d below %d: got %+v, want %+v", timestamp, limit, got, first)
	}
	got, ok, err = r.MaxTimestamp(limit)
	if r.must(err); got != largest || ok != hasLargest {
		r.t.Fatalf("largest time below %d: got %+v, want %+v", limit, got, largest)
	}
}
