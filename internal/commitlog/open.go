package commitlog

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"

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
