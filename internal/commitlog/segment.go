package commitlog

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"weak"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// The files of a segment are named by its base offset and one of these.
const (
	segmentSuffix = ".log"
	indexSuffix   = ".idx"
	abortsSuffix  = ".aborts"
	stateSuffix   = ".state"
)

var segmentSuffixes = []string{segmentSuffix, indexSuffix, abortsSuffix, stateSuffix}

// boundary is a place between two batches of a segment. Its offset is where the log ended when the file
// had that size, so the next batch begins at that offset or, after a gap, above it.
type boundary struct{ offset, position int64 }

// after returns the boundary that follows the batch at b.
func (b boundary) after(header batch.Batch) boundary {
	return boundary{offset: header.LastOffset() + 1, position: b.position + int64(header.Size())}
}

// segment is one file of batches. The log's mu guards all but the first three fields.
type segment struct {
	// base is where the log ended when the segment was made, so a lost segment never passes for a gap.
	base int64
	file *vfs.Handle
	// cuts counts truncations, by which a reader without the lock learns that its positions are void.
	cuts atomic.Int64

	end          boundary
	maxTimestamp int64
	// bornMs is the first batch's timestamp, from which the segment's age is counted.
	bornMs int64
	// firstAppendMs is when this run of the node appended that batch, or 0.
	firstAppendMs int64
	jitter        float64 // the part of SegmentJitter that applies

	// isReplaced is set once cleaning or a repair has given the name to another file.
	isReplaced bool
	damage     error     // the first that was found
	readAt     time.Time // when a Range of it was last given out

	// index is held while it is in use for appends, or unsaved. After that only loaded points to it, which
	// leaves it to the garbage collector to bound the memory of old indexes.
	index        *index
	loaded       weak.Pointer[index]
	indexEntries int
	indexUnsaved bool

	aborts        []abort // of the markers in this segment, in order
	abortsCRC     uint32
	abortsUnsaved bool
}

func newSegment(base int64, file *vfs.Handle) *segment {
	return &segment{base: base, file: file, end: boundary{offset: base}, maxTimestamp: batch.NoTimestamp, jitter: rand.Float64()}
}

func (s *segment) begin() boundary { return boundary{offset: s.base} }

func (s *segment) isEmpty() bool { return s.end.position == 0 }

// extend accounts for a batch at the end of a segment whose index is loaded.
func (s *segment) extend(b batch.Batch, indexIntervalBytes int) {
	if s.index.offer(indexEntry{s.end, s.maxTimestamp}, indexIntervalBytes) {
		s.indexEntries, s.indexUnsaved = len(s.index.entries), true
	}
	s.end, s.maxTimestamp = s.end.after(b), max(s.maxTimestamp, b.MaxTimestamp())
}

// readGrace is how long a Range outlasts the deletion or replacement of its segment, so that a reply on its way out
// need not be broken off.
const readGrace = 2 * time.Second

// retire comes before the segment's file is removed or replaced. Nobody opens its name afterwards.
func (s *segment) retire() {
	if vfs.ReplacesOpenFiles && time.Since(s.readAt) < readGrace {
		if _, err := s.file.Acquire(); err == nil {
			time.AfterFunc(readGrace, func() { s.file.Close(); s.file.Release() })
			return
		}
	}
	s.file.Close()
}

// use lends the open file.
func (s *segment) use(work func(vfs.File) error) error {
	file, err := s.file.Acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	return work(file)
}

func (l *Log) segmentPath(base int64, suffix string) string {
	return l.path(fmt.Sprintf("%020d%s", base, suffix))
}

// parseName returns the base offset and the suffix of one of a segment's files.
func parseName(name string) (base int64, suffix string, ok bool) {
	const digits = 20
	if len(name) <= digits || strings.Trim(name[:digits], "0123456789") != "" {
		return 0, "", false
	}
	base, err := strconv.ParseInt(name[:digits], 10, 64)
	return base, name[digits:], err == nil && slices.Contains(segmentSuffixes, name[digits:])
}

// active returns the segment that takes appends, or nil.
func (l *Log) active() *segment {
	if len(l.segments) == 0 {
		return nil
	}
	return l.segments[len(l.segments)-1]
}

// segmentAt returns the place in l.segments of the last one whose base is not above offset.
func (l *Log) segmentAt(offset int64) int {
	return max(0, sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > offset })-1)
}

// removeFiles removes those of a segment's files that exist.
func (l *Log) removeFiles(base int64, suffixes ...string) error {
	for _, suffix := range suffixes {
		if err := l.fs().Remove(l.segmentPath(base, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (l *Log) removeSegment(base int64) error { return l.removeFiles(base, segmentSuffixes...) }

func (l *Log) recountSize() {
	var total int64
	for _, seg := range l.segments {
		total += seg.end.position
	}
	l.sizeBytes.Store(total)
}
