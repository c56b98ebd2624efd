package commitlog

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

var errFrozen = protocol.Errorf(kerr.NotLeaderForPartition, "the partition is being moved to another directory")

// Copy is a log's files on their way to another directory, while the log stays in use.
type Copy struct {
	log  *Log
	dir  string
	done map[*segment]copied
}

type copied struct {
	cuts int64
	end  boundary
}

// NewCopy begins a copy in an empty directory.
func (l *Log) NewCopy(dir string) *Copy { return &Copy{log: l, dir: dir, done: map[*segment]copied{}} }

// Advance durably copies what the segments have gained since the last call, and returns how many bytes that was and
// the offset that the copy has reached. After ErrGone it can be called again.
func (c *Copy) Advance(pace Pace) (bytes, endOffset int64, err error) {
	l := c.log
	l.mu.Lock()
	var inputs []sealed
	for _, seg := range l.segments {
		inputs = append(inputs, l.seal(seg))
	}
	err = l.unusable()
	l.mu.Unlock()
	if err != nil {
		return 0, 0, err
	}
	for seg, done := range c.done {
		if !slices.ContainsFunc(inputs, func(s sealed) bool { return s.seg == seg && s.cuts == done.cuts }) {
			if err := l.fs().Remove(c.pathOf(seg)); err != nil {
				return 0, 0, err
			}
			delete(c.done, seg)
		}
	}
	for _, input := range inputs {
		done, isBegun := c.done[input.seg]
		if endOffset = input.endOffset; !isBegun || done.end.position < input.sizeBytes {
			if err := c.extend(input, done.end, pace); err != nil {
				return 0, 0, err
			}
			bytes += input.sizeBytes - done.end.position
		}
	}
	return bytes, endOffset, nil
}

func (c *Copy) pathOf(seg *segment) string {
	return filepath.Join(c.dir, filepath.Base(seg.file.Name()))
}

func (c *Copy) extend(input sealed, from boundary, pace Pace) error {
	file, err := c.log.fs().OpenFile(c.pathOf(input.seg), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	c.done[input.seg] = copied{cuts: input.cuts, end: from}
	if err = copyBytes(file, input.seg, from.position, input.sizeBytes, pace); err == nil {
		err = file.Sync()
	}
	if input.seg.cuts.Load() != input.cuts {
		err = ErrGone
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		c.done[input.seg] = copied{cuts: input.cuts, end: boundary{input.endOffset, input.sizeBytes}}
	}
	return err
}

// Finish freezes the log, and makes the copy whole and durable. The checkpoint holds for the copy, and is nil if
// the log was never written. Whatever the outcome, the log takes no write until Thaw.
func (c *Copy) Finish(now time.Time) (Checkpoint, error) {
	l := c.log
	if err := l.exclusively(func() error { l.isFrozen = true; return nil }); err != nil {
		return nil, err
	}
	checkpoint := l.Prepare(now).Checkpoint
	if _, _, err := c.Advance(unpaced); err != nil || checkpoint == nil {
		return nil, err
	}
	entries, err := l.fs().ReadDir(l.dir)
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasSuffix(name, segmentSuffix) && !strings.HasSuffix(name, vfs.TempSuffix) && !entry.IsDir() {
			err = errors.Join(err, c.copySmallFile(name))
		}
	}
	return checkpoint, errors.Join(err, l.fs().SyncDir(c.dir))
}

func (c *Copy) copySmallFile(name string) error {
	content, err := vfs.ReadFile(c.log.fs(), c.log.path(name))
	if err != nil {
		return err
	}
	return vfs.WriteFile(c.log.fs(), filepath.Join(c.dir, name), content)
}

// Thaw lets the log take writes again, after a move that came to nothing.
func (c *Copy) Thaw() {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.log.isFrozen = false
}
