package commitlog

import (
	"fmt"
	"slices"
	"time"
)

// readSegments finds the longest sound run of batches.
func (r *recovery) readSegments() (err error) {
	if len(r.bases) == 0 {
		return nil
	}
	if r.bases[0] > r.meta.start {
		r.torn = r.errMissingBefore(r.bases[0], r.meta.start)
		return nil
	}
	if !r.restore() {
		r.dropSegments(0)
		r.misfits, r.changed = nil, true
		if r.state, _, err = r.readState(r.bases[0]); err != nil {
			return err
		}
	}
	for i := max(0, len(r.segments)-1); i < len(r.bases) && r.torn == nil; i++ {
		if i == len(r.segments) {
			if i > 0 && r.bases[i] != r.active().end.offset {
				r.torn = r.errMissingBefore(r.bases[i], r.active().end.offset)
				break
			}
			r.addSegment(r.bases[i])
		}
		if err := r.replay(r.segments[i], r.sizes[r.bases[i]]); isBadBatch(err) {
			r.torn = err
		} else if err != nil {
			return err
		}
		// A crash may have come between the rename of a merged segment and the removal of the others.
		for end := r.active().end.offset; end == r.meta.mergedEnd && i+1 < len(r.bases) && r.bases[i+1] < end; {
			for _, suffix := range segmentSuffixes {
				r.leftovers = append(r.leftovers, r.segmentPath(r.bases[i+1], suffix))
			}
			r.bases = slices.Delete(r.bases, i+1, i+2)
		}
	}
	return nil
}

func (r *recovery) addSegment(base int64) *segment {
	seg := newSegment(base, r.files.Handle(r.segmentPath(base, segmentSuffix)))
	r.segments = append(r.segments, seg)
	return seg
}

// restore takes the log up to the recovery point from the checkpoint, if the files agree with it.
func (r *recovery) restore() bool {
	summaries := slices.DeleteFunc(r.checkpoint.segments, func(s segmentSummary) bool { return s.base < r.bases[0] })
	if len(summaries) == 0 || len(summaries) > len(r.bases) {
		return false
	}
	for i, s := range summaries {
		isLast := i == len(summaries)-1 // it may have grown
		if s.base != r.bases[i] || isLast && r.sizes[s.base] < s.end.position {
			return false
		}
		seg := r.addSegment(s.base)
		if !isLast && r.sizes[s.base] != s.end.position {
			r.misfits[seg] = damaged(seg.file.Name(), min(r.sizes[s.base], s.end.position), "it holds %d bytes, not %d", r.sizes[s.base], s.end.position)
		}
		seg.end, seg.maxTimestamp, seg.bornMs, seg.indexEntries = s.end, s.maxTimestamp, s.bornMs, s.indexEntries
		if !r.readAborts(seg, s.aborts, s.abortsCRC) {
			return false
		}
	}
	r.state = r.checkpoint.state
	return true
}

// replay checks and tracks the batches from the segment's end to the file's.
func (r *recovery) replay(seg *segment, sizeBytes int64) error {
	if seg.end.position == sizeBytes {
		return nil
	}
	r.changed = true
	if _, err := r.indexOf(seg, locked); err != nil {
		return err
	}
	nowMs := time.Now().UnixMilli()
	rest := stretch{seg: seg, from: seg.end, sizeBytes: sizeBytes, gaps: r.meta.gaps}
	_, err := rest.scan(replayReadBytes, func(s *scanner) error {
		b, err := s.whole()
		if err != nil {
			return err
		}
		if last := r.state.epochs.last(); b.LeaderEpoch() >= 0 && b.LeaderEpoch() < last {
			r.isEpochRaised = s.at.offset == r.point
			return s.damaged(errEpochGoesBack(b.LeaderEpoch(), last))
		}
		if r.beforeGap = noOffset; b.BaseOffset() > s.at.offset {
			r.beforeGap = s.at.offset
			if s.at.offset < r.point && b.LastOffset() >= r.point {
				return s.damaged(fmt.Errorf("the batch at offset %d passes %d, where a synced one ends", b.BaseOffset(), r.point))
			}
		}
		if r.track(seg, b, nowMs); b.IsControl() {
			r.state.settle(r.checkpoint.highWatermark)
		}
		return nil
	})
	return err
}

// endsRenumbered reports whether what seems torn would fit, had the offset of the last batch not been raised. No
// checksum covers that, and in a log with gaps it can make a part of what was synced look like all of it.
func (r *recovery) endsRenumbered() bool {
	if r.torn == nil || r.beforeGap == noOffset || r.beforeGap >= r.point {
		return false
	}
	seg, fits := r.active(), false
	if next := len(r.segments); seg.end.position == r.sizes[seg.base] {
		return next < len(r.bases) && r.bases[next] < seg.end.offset
	}
	rest := stretch{seg: seg, from: boundary{offset: r.beforeGap + 1, position: seg.end.position}, sizeBytes: r.sizes[seg.base], gaps: true}
	_, _ = rest.scan(lookupReadBytes, func(s *scanner) error { // a failure leaves it torn
		fits = s.header.BaseOffset() < seg.end.offset
		return errStop
	})
	return fits
}

func (r *recovery) errMissingBefore(base, end int64) error {
	return damaged(r.segmentPath(base, segmentSuffix), 0, "it begins at offset %d, but the log before it ends at %d", base, end)
}
