package commitlog

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/vfs"
)

// Open opens a log, or an empty one if there is no directory. It reads the batches past the recovery point
// and cuts off a torn tail. Damage below that point fails it with a *DamageError, and changes nothing, unless the
// checkpoint says what the damaged segment held: then the rest is served, and that one awaits Repair.
func Open(options Options) (*Log, error) {
	l := &Log{
		files:   options.Files,
		dir:     options.Dir,
		topicID: options.TopicID,
		owner:   options.Owner,
		logger:  options.Logger,
		config:  options.Config.withDefaults(),
	}
	l.turnEnded.L = &l.mu
	if l.logger == nil {
		l.logger = slog.New(slog.DiscardHandler)
	}
	l.mu.Lock()
	defer l.mu.Unlock()

	l.dirty = true // the owner hears of the log only once it is open
	r := recovery{Log: l, beforeGap: noOffset, misfits: map[*segment]error{}}
	if err := r.run(options.Checkpoint, options.Survey); err != nil {
		l.closeFiles()
		return nil, asDiskError(err)
	}
	if l.dirty = false; r.changed {
		l.markDirty()
	}
	for seg, damage := range r.misfits {
		_ = l.suspect(seg, 0, damage)
	}
	return l, nil
}

// recovery is the work of Open.
type recovery struct {
	*Log
	bases      []int64         // of the segment files, from the one that holds the start offset
	sizes      map[int64]int64 // by base
	leftovers  []string        // files that belong to none of those
	checkpoint checkpoint
	// point is the recovery point: all below it was once synced.
	point int64
	// torn says why the log ends before its files do.
	torn error
	// beforeGap is where the log ended before its last batch, if that follows a gap, and otherwise noOffset.
	beforeGap int64
	// isEpochRaised says that the last synced batch has a higher epoch than a sound one after it, which no tear causes.
	isEpochRaised bool
	misfits       map[*segment]error // closed segments whose files are missing, or not of their size
	changed       bool               // the log is not as its checkpoint has it
}

func (r *recovery) run(stored Checkpoint, survey *Survey) (err error) {
	if survey == nil {
		survey, err = TakeSurvey(r.fs(), r.dir)
	}
	r.meta = survey.meta
	if c := decodeCheckpoint(stored); c.generation == r.meta.generation {
		r.checkpoint = c
	}
	r.list(survey.files)
	switch {
	case errors.Is(err, ErrNoIdentity) && stored == nil && len(r.bases) == 0:
		return nil
	case errors.Is(err, ErrNoIdentity):
		return damaged(r.path(metaName), 0, "it is missing or empty")
	case err != nil:
		return err
	case r.meta.topicID != r.topicID:
		return fmt.Errorf("%s holds the topic with id %v, not %v", r.dir, r.meta.topicID, r.topicID)
	}

	vouched := r.checkpoint.generation != 0
	r.point = max(r.meta.synced, r.checkpoint.end)
	if r.owner == nil {
		noted, err := r.notedRecoveryPoint()
		if err != nil {
			return err
		}
		r.point = max(r.point, noted)
	}
	// After kill -9 the files are all there, but nobody has synced them.
	r.unsyncedDir, r.unsyncedNew = true, !vouched
	r.changed = !vouched

	if err := r.readSegments(); err != nil {
		return err
	}
	end := r.meta.start
	if last := r.active(); last != nil {
		end = last.end.offset
	}
	if end < r.point || r.isEpochRaised || r.endsRenumbered() {
		return r.errShort(end)
	}
	if end < r.meta.start { // a Reset was under way
		r.dropSegments(0)
		end = r.meta.start
	}
	if len(r.segments) == 0 {
		r.state = state{}
	}
	r.synced.Store(r.point)
	r.highWatermark.Store(r.checkpoint.highWatermark)
	r.rewindTo(end)

	if err := r.removeLeftovers(); err != nil {
		return err
	}
	if r.torn != nil || len(r.segments) < len(r.bases) {
		return r.cutTail()
	}
	// The process may have been killed between making a change and making it durable.
	if r.meta.cut && !vouched {
		return r.syncCut()
	}
	if r.meta.start != r.checkpoint.start {
		r.changed = true
		return r.fs().SyncDir(r.dir)
	}
	return nil
}

// list sorts the directory's files into bases and leftovers.
func (r *recovery) list(files []surveyed) {
	r.sizes = map[int64]int64{}
	for _, file := range files {
		if base, suffix, ok := parseName(file.name); ok && suffix == segmentSuffix {
			r.bases, r.sizes[base] = append(r.bases, base), file.sizeBytes
		}
	}
	for _, s := range r.checkpoint.segments {
		if s.end.offset > r.meta.start {
			r.bases = append(r.bases, s.base) // even if its file is missing
		}
	}
	slices.Sort(r.bases)
	for r.bases = slices.Compact(r.bases); len(r.bases) > 1 && r.bases[1] <= r.meta.start; {
		r.bases = r.bases[1:]
	}
	for _, file := range files {
		base, _, ok := parseName(file.name)
		_, kept := slices.BinarySearch(r.bases, base)
		if ok && !kept || strings.HasSuffix(file.name, vfs.TempSuffix) {
			r.leftovers = append(r.leftovers, r.path(file.name))
		}
	}
}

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
		if err := r.replay(r.segments[i], r.sizes[r.bases[i]]); mayBeTear(err) {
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

// errShort explains why the log ends below its recovery point.
func (r *recovery) errShort(end int64) error {
	if r.torn != nil {
		return r.torn
	}
	name, position := r.segmentPath(end, segmentSuffix), int64(0)
	if last := r.active(); last != nil {
		name, position = last.file.Name(), last.end.position
	}
	return damaged(name, position, "the log ends here, at offset %d, but was synced up to %d", end, r.point)
}

func (r *recovery) removeLeftovers() error {
	if len(r.leftovers) == 0 {
		return nil
	}
	// The start offset or the rename that makes them leftovers must be durable before they go.
	if err := r.fs().SyncDir(r.dir); err != nil {
		return err
	}
	for _, name := range r.leftovers {
		if err := r.fs().Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return r.fs().SyncDir(r.dir)
}

func (r *recovery) cutTail() error {
	if damage, ok := errors.AsType[*DamageError](r.torn); ok {
		r.logger.Warn("Cutting off the end of a log, which a crash tore before it was synced",
			"file", damage.File, "position", damage.Position, "cause", damage.Cause, "endOffset", r.end.Load())
	}
	r.changed = true
	if seg := r.active(); seg != nil {
		if _, err := r.indexOf(seg, locked); err != nil {
			return err
		}
	}
	// On a full disk the cut must go ahead without the new generation, which it can: no promise is withdrawn.
	if err := r.beginCut(r.meta, r.point); err != nil && r.failure != nil {
		return err
	}
	return r.finishCut(r.bases[len(r.segments):])
}

func (r *recovery) syncCut() error {
	if seg := r.active(); seg != nil {
		if err := seg.use(vfs.File.Sync); err != nil {
			return err
		}
	}
	return r.fs().SyncDir(r.dir)
}
