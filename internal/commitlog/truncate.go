package commitlog

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Truncate durably removes the batches that reach offset or beyond, and all that was derived from them. The
// log then ends with the last batch that is left, which may be below offset. Below the start offset it is
// Reset. A crash midway leaves the log ending somewhere between the new end and the old.
func (l *Log) Truncate(offset int64) error {
	return l.exclusively(func() error {
		switch {
		case offset >= l.end.Load():
			return nil
		case offset < l.start.Load():
			return l.reset(offset)
		}
		return l.truncate(offset)
	})
}

func (l *Log) truncate(offset int64) error {
	// All that can fail without harm comes first.
	i := l.segmentAt(offset)
	seg := l.segments[i]
	x, err := l.indexOf(seg, locked)
	if err != nil {
		return err
	}
	end, _, err := l.seek(seg, seg.begin(), offsetGoal(offset), locked)
	if err != nil {
		return err
	}
	maxTimestamp, err := l.maxTimestampBelow(seg, end.offset, locked)
	if err != nil {
		return err
	}
	highWatermark := min(l.highWatermark.Load(), end.offset)
	rewound := l.state
	rewound.epochs = rewound.epochs[:rewound.epochs.below(end.offset)]
	if rewound.producedEnd > end.offset || end.offset <= l.start.Load() {
		if rewound, err = l.replayState(l.stretchesTo(i, end.position), highWatermark, l.config.ProducerExpiry); err != nil {
			return err
		}
	}
	m := l.meta
	m.start = min(m.start, end.offset)
	l.uncleanFrom(&m, end.offset)
	if err := l.beginCut(m, min(l.synced.Load(), end.offset)); err != nil {
		return err
	}

	later := l.dropSegments(i + 1)
	seg.cuts.Add(1)
	seg.end, seg.maxTimestamp, seg.damage = end, maxTimestamp, nil
	seg.setIndex(&index{entries: x.prefix(func(e indexEntry) bool { return e.position < end.position })})
	seg.cutAborts(end.offset)
	l.state = rewound
	l.rewindTo(end.offset)
	return l.finishCut(later)
}

// Reset durably drops every batch and all that was derived from them, and begins again at startOffset. A
// crash midway leaves the old log, cut short.
func (l *Log) Reset(startOffset int64) error {
	return l.exclusively(func() error { return l.reset(startOffset) })
}

func (l *Log) reset(startOffset int64) error {
	if startOffset < 0 {
		return protocol.Errorf(kerr.OffsetOutOfRange, "a log cannot start at offset %d", startOffset)
	}
	if len(l.segments) == 0 && startOffset == l.start.Load() {
		return nil
	}
	if err := l.create(); err != nil {
		return err
	}
	m := l.meta
	l.uncleanFrom(&m, 0)
	if len(l.segments) > 0 {
		if err := l.beginCut(m, 0); err != nil {
			return err
		}
		all := l.dropSegments(0)
		l.state = state{}
		l.rewindTo(l.start.Load())
		if err := l.finishCut(all); err != nil {
			return err
		}
	}
	m.start, m.gaps, m.horizonMs = startOffset, false, 0
	if err := l.beginCut(m, startOffset); err != nil {
		return err
	}
	l.rewindTo(startOffset)
	return nil
}

// beginCut durably withdraws every promise about the data from synced on, before any of it is touched.
func (l *Log) beginCut(m meta, synced int64) error {
	m.generation, m.synced, m.cut = newGeneration(), synced, true
	return l.setMeta(m)
}

// dropSegments forgets the segments from the i-th on, and returns their bases.
func (l *Log) dropSegments(i int) (bases []int64) {
	for _, seg := range l.segments[i:] {
		seg.cuts.Add(1)
		seg.file.Close()
		bases = append(bases, seg.base)
	}
	l.segments = slices.Delete(l.segments, i, len(l.segments))
	return bases
}

// rewindTo sets the offsets after the segments and the meta file have changed.
func (l *Log) rewindTo(end int64) {
	start := l.meta.start
	l.recent, l.cursors = nil, [len(l.cursors)]boundary{}
	l.state.epochs = l.state.epochs.from(start)
	l.end.Store(max(end, l.end.Load()))
	l.start.Store(start)
	l.setHighWatermark(min(max(l.highWatermark.Load(), start), end))
	l.synced.Store(min(max(l.synced.Load(), start), end))
	l.end.Store(end)
	l.recountSize()
	l.markDirty()
}

// finishCut makes the files match the segments that are left, durably: old batches that came back after a
// power cut could otherwise pass for the successors of new ones.
func (l *Log) finishCut(dropped []int64) error {
	for _, base := range slices.Backward(dropped) {
		if err := l.removeSegment(base); err != nil {
			return l.fail(err)
		}
	}
	if seg := l.active(); seg != nil {
		err := seg.use(func(file vfs.File) error {
			if err := file.Truncate(seg.end.position); err != nil {
				return err
			}
			return file.Sync()
		})
		if err == nil {
			err = l.removeFiles(seg.base, indexSuffix, abortsSuffix)
		}
		if err != nil {
			return l.fail(err)
		}
		seg.indexUnsaved = seg.index != nil && seg.indexEntries > 0
		seg.abortsUnsaved = len(seg.aborts) > 0
	}
	if err := l.fs().SyncDir(l.dir); err != nil {
		return l.fail(err)
	}
	return nil
}
