package commitlog

import (
	"bytes"
	"math"
	"sort"
	"weak"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// index finds offsets and times in a segment. Entries are only appended, so a copy of the slice can be read
// without the lock.
type index struct{ entries []indexEntry }

type indexEntry struct {
	boundary
	// maxTimestamp is the largest of the segment's batches before the boundary.
	maxTimestamp int64
}

// offer adds an entry if it is far enough from the last. The distance grows with the root of the position,
// which keeps the index of 1 GiB to about 4,000 entries, at most 512 KiB apart.
func (x *index) offer(entry indexEntry, intervalBytes int) bool {
	distance := entry.position
	if n := len(x.entries); n > 0 {
		distance -= x.entries[n-1].position
	}
	if distance < int64(intervalBytes) || float64(distance) < 16*math.Sqrt(float64(entry.position)) {
		return false
	}
	x.entries = append(x.entries, entry)
	return true
}

// prefix returns the entries before the first that is not wanted.
func (x *index) prefix(wanted func(indexEntry) bool) []indexEntry {
	n := sort.Search(len(x.entries), func(i int) bool { return !wanted(x.entries[i]) })
	return x.entries[:n:n]
}

// last returns the last entry that is wanted, or else one for the segment's beginning.
func (x *index) last(seg *segment, wanted func(indexEntry) bool) indexEntry {
	if found := x.prefix(wanted); len(found) > 0 {
		return found[len(found)-1]
	}
	return indexEntry{boundary: seg.begin(), maxTimestamp: batch.NoTimestamp}
}

// runner runs file I/O on behalf of one who holds mu: Log.unlocked, or locked.
type runner func(work func() error) error

func locked(work func() error) error { return work() }

// indexOf returns a segment's index, from memory, from its file, or failing that from the segment. The
// active segment's is kept, since appends add to it.
func (l *Log) indexOf(seg *segment, run runner) (*index, error) {
	if seg.index != nil {
		return seg.index, nil
	}
	x := seg.loaded.Value()
	if x == nil {
		var err error
		if x, err = l.loadIndex(seg, run); err != nil {
			return nil, err
		}
	}
	if seg == l.active() {
		seg.index = x
	}
	return x, nil
}

func (l *Log) loadIndex(seg *segment, run runner) (x *index, err error) {
	if seg.indexEntries == 0 {
		return &index{}, nil
	}
	all, cuts := l.stretch(seg, seg.begin()), seg.cuts.Load()
	wantEntries, intervalBytes, rebuilt := seg.indexEntries, l.config.IndexIntervalBytes, false
	err = run(func() (err error) {
		if x = l.readIndex(all); x == nil || len(x.entries) < wantEntries {
			x, err = rebuildIndex(all, intervalBytes)
			rebuilt = true
		}
		return err
	})
	switch {
	case seg.cuts.Load() != cuts:
		return nil, ErrGone
	case err != nil:
		return nil, err
	case seg.index != nil: // an append or another reader was quicker
		return seg.index, nil
	case rebuilt:
		seg.setIndex(x)
		l.markDirty()
	default:
		seg.loaded = weak.Make(x)
	}
	return x, nil
}

// setIndex gives the segment an index that its file does not hold.
func (s *segment) setIndex(x *index) {
	s.index, s.loaded = x, weak.Pointer[index]{}
	s.indexEntries, s.indexUnsaved = len(x.entries), len(x.entries) > 0
}

// rebuildIndex indexes the batches up to any bad one, so that those before it can still be read.
func rebuildIndex(all stretch, intervalBytes int) (*index, error) {
	x, maxTimestamp := &index{}, int64(batch.NoTimestamp)
	_, err := all.scan(replayReadBytes, func(s *scanner) error {
		x.offer(indexEntry{s.at, maxTimestamp}, intervalBytes)
		maxTimestamp = max(maxTimestamp, s.header.MaxTimestamp())
		return nil
	})
	if isBadBatch(err) {
		err = nil
	}
	return x, err
}

// anchorBytes of a batch reach from its base offset to its CRC. An index file ends with those of the batch
// at its last entry, so it is never taken for the index of other data.
const anchorBytes = 21

func readAnchor(seg *segment, entries []indexEntry) ([]byte, error) {
	anchor := make([]byte, anchorBytes)
	return anchor, seg.use(func(file vfs.File) error {
		_, err := file.ReadAt(anchor, entries[len(entries)-1].position)
		return err
	})
}

func (l *Log) writeIndex(seg *segment, entries []indexEntry) error {
	anchor, err := readAnchor(seg, entries)
	if err != nil {
		return err
	}
	payload := put(nil, sideFormat, int64(len(entries)))
	last := indexEntry{boundary: seg.begin()}
	for _, entry := range entries {
		payload = put(payload, entry.offset-last.offset, entry.position-last.position, entry.maxTimestamp-last.maxTimestamp)
		last = entry
	}
	return vfs.WriteUnsynced(l.fs(), l.segmentPath(seg.base, indexSuffix), append(payload, anchor...))
}

// readIndex returns nil unless the file is sound.
func (l *Log) readIndex(all stretch) *index {
	d, _ := l.readSide(l.segmentPath(all.seg.base, indexSuffix)) // whatever the cause, the segment has it all
	x := &index{entries: make([]indexEntry, d.count())}
	last := indexEntry{boundary: all.seg.begin()}
	for i := range x.entries {
		entry := indexEntry{boundary{last.offset + d.next(), last.position + d.next()}, last.maxTimestamp + d.next()}
		d.require(entry.offset > last.offset && entry.position > last.position)
		x.entries[i], last = entry, entry
	}
	if d.bad || len(x.entries) == 0 {
		return nil
	}
	if anchor, err := readAnchor(all.seg, x.entries); err != nil || !bytes.Equal(anchor, d.rest) {
		return nil
	}
	// The file may be newer than the checkpoint that the segment was restored from.
	x.entries = x.prefix(func(entry indexEntry) bool { return entry.position < all.sizeBytes })
	return x
}
