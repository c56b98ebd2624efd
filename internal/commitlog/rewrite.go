package commitlog

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Pace is told of the bytes that background work has read or written. It may sleep, and ends the work with an error.
type Pace func(bytes int) error

func unpaced(int) error { return nil }

// sealed is a closed segment as it was at one time. It can be read without the log's lock.
type sealed struct {
	stretch
	cuts                 int64
	endOffset            int64
	bornMs, maxTimestamp int64
	aborts               []abort
}

func (l *Log) seal(seg *segment) sealed {
	return sealed{
		stretch: l.stretch(seg, seg.begin()), cuts: seg.cuts.Load(), endOffset: seg.end.offset,
		bornMs: seg.bornMs, maxTimestamp: seg.maxTimestamp, aborts: seg.aborts,
	}
}

// rewrite builds the one segment that is to take the place of some consecutive ones. It makes no file as long as
// it is given what the first of them holds.
type rewrite struct {
	log           *Log
	pace          Pace
	intervalBytes int
	inputs        []sealed
	logCuts       int64 // when its owner chose what to keep

	out     *segment // accounts for the batches added; it gets its file last
	hasGaps bool

	name    string
	file    vfs.File
	buffer  []byte
	written int64
}

const rewriteBufferBytes = 1 << 20

func (l *Log) newRewrite(first sealed, logCuts int64, intervalBytes int, pace Pace) *rewrite {
	out := newSegment(first.seg.base, nil)
	out.index, out.bornMs = &index{}, first.bornMs
	return &rewrite{log: l, pace: pace, intervalBytes: intervalBytes, inputs: []sealed{first}, logCuts: logCuts, out: out}
}

func (w *rewrite) last() sealed { return w.inputs[len(w.inputs)-1] }

// keep adds the batch that lies at a position of the last input.
func (w *rewrite) keep(b batch.Batch, position int64) error {
	if w.file == nil && len(w.inputs) == 1 && position == w.out.end.position {
		w.account(b)
		return nil
	}
	return w.add(b)
}

// add adds a batch that no input holds as it is.
func (w *rewrite) add(b batch.Batch) error {
	if w.file == nil {
		if err := w.begin(); err != nil {
			return err
		}
	}
	w.account(b)
	if w.buffer = append(w.buffer, b...); len(w.buffer) >= rewriteBufferBytes {
		return w.flush()
	}
	return nil
}

func (w *rewrite) account(b batch.Batch) {
	w.hasGaps = w.hasGaps || b.BaseOffset() > w.out.end.offset
	w.out.extend(b, w.intervalBytes)
	if !b.IsControl() {
		return
	}
	// An abort is listed for as long as its marker is there, which is what tells a reader where it ends.
	aborts := w.last().aborts
	if i := abortsBelow(aborts, b.BaseOffset()); i < len(aborts) && aborts[i].markerOffset == b.BaseOffset() {
		w.out.addAbort(aborts[i])
	}
}

// begin makes the file, and copies into it what has been kept so far.
func (w *rewrite) begin() error {
	l := w.log
	// With the turn, since once the log is closed its directory's name may be another topic's.
	err := l.exclusively(func() (err error) {
		if err := l.admit(); err != nil {
			return err
		}
		w.name = l.segmentPath(w.out.base, fmt.Sprintf("%s.%v%s", segmentSuffix, protocol.NewUUID(), vfs.TempSuffix))
		w.file, err = l.fs().OpenFile(w.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		return asDiskError(err)
	})
	if err != nil {
		return err
	}
	w.written = w.out.end.position
	return copyBytes(w.file, w.inputs[0].seg, 0, w.written, w.pace)
}

// copyBytes copies a part of a segment to the same place in a file.
func copyBytes(to vfs.File, from *segment, position, end int64, pace Pace) error {
	buffer := make([]byte, min(end-position, rewriteBufferBytes))
	for position < end {
		chunk := buffer[:min(end-position, rewriteBufferBytes)]
		err := from.use(func(file vfs.File) error {
			_, err := file.ReadAt(chunk, position)
			return err
		})
		if err == nil {
			_, err = to.WriteAt(chunk, position)
		}
		if err != nil {
			return asDiskError(err)
		}
		if err := pace(len(chunk)); err != nil {
			return err
		}
		position += int64(len(chunk))
	}
	return nil
}

func (w *rewrite) flush() error {
	n, err := w.file.WriteAt(w.buffer, w.written)
	if err != nil {
		return asDiskError(err)
	}
	w.buffer, w.written = w.buffer[:0], w.written+int64(n)
	return w.pace(n)
}

// abandon removes the file, unless it has been installed.
func (w *rewrite) abandon() {
	if w.file != nil {
		_ = w.file.Close()
		_ = w.log.fs().Remove(w.name) // else the next Open does
	}
}

// install puts the new segment in the place of the inputs, if it differs. edit changes the meta file in the same
// step. It fails with ErrGone if an input has since been deleted, or the log truncated.
func (w *rewrite) install(edit func(*meta)) error {
	if w.file == nil {
		return nil
	}
	if err := w.flush(); err != nil {
		return err
	}
	l := w.log
	if err := errors.Join(w.file.Sync(), w.file.Close()); err != nil {
		l.Fail(err)
		return asDiskError(err)
	}
	return l.exclusively(func() error {
		first, ok := l.placeOf(w.inputs)
		if !ok || l.cuts != w.logCuts {
			return ErrGone
		}
		if err := w.announce(edit); err != nil {
			return err
		}
		return w.swap(first)
	})
}

// placeOf returns where in the log some segments are, if they are all still as they were.
func (l *Log) placeOf(inputs []sealed) (first int, ok bool) {
	first = l.segmentAt(inputs[0].seg.base)
	for i, input := range inputs {
		if first+i >= len(l.segments)-1 || l.segments[first+i] != input.seg || input.seg.cuts.Load() != input.cuts {
			return 0, false
		}
	}
	return first, true
}

// announce durably voids all that describes the old files, and tells a recovery where the new one will end.
func (w *rewrite) announce(edit func(*meta)) error {
	l, old := w.log, w.inputs[0].seg
	// The records for whose sake others are dropped must not be the ones that a power cut takes.
	if err := l.flush(); err != nil {
		return err
	}
	m := l.meta
	m.generation, m.synced, m.cut = newGeneration(), l.synced.Load(), true
	m.gaps, m.mergedEnd = m.gaps || w.hasGaps, w.out.end.offset
	edit(&m)
	old.abortsUnsaved = len(old.aborts) > 0
	l.markDirty()
	err := l.unlocked(func() error {
		if err := l.removeFiles(old.base, indexSuffix, abortsSuffix); err != nil {
			return err
		}
		if err := l.syncDir(); err != nil {
			return err
		}
		return l.storeMeta(m)
	})
	if err != nil {
		return l.writeFailed(err)
	}
	l.meta = m
	return nil
}

// swap takes effect with one rename. After a crash, the segments that the new one overlaps are leftovers.
func (w *rewrite) swap(first int) error {
	l, out, old := w.log, w.out, w.inputs[0].seg
	release := func() {}
	if vfs.ReplacesOpenFiles {
		if _, err := old.file.Acquire(); err == nil {
			release = old.file.Release // so that its blocks, which can take long to free, do not go under the lock
		}
	}
	for _, input := range w.inputs {
		input.seg.isReplaced = true
		input.seg.retire()
	}
	if err := l.fs().Rename(w.name, old.file.Name()); err != nil {
		release()
		return l.fail(err)
	}
	w.file, out.file = nil, l.files.Handle(old.file.Name())
	l.segments = slices.Replace(l.segments, first, first+len(w.inputs), out)
	l.cursors = [len(l.cursors)]boundary{}
	l.recountSize()

	err := l.unlocked(func() error {
		release()
		if err := l.syncDir(); err != nil || len(w.inputs) == 1 {
			return err
		}
		for _, input := range w.inputs[1:] {
			if err := l.removeSegment(input.seg.base); err != nil {
				return err
			}
		}
		return l.syncDir()
	})
	if err != nil {
		return l.fail(err)
	}
	if l.dirty = true; l.owner != nil {
		l.owner.Dirty(100 * time.Millisecond) // until the next checkpoint, a restart would read the whole log
	}
	return nil
}
