package commitlog

import (
	"errors"
	"io"
	"slices"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Range is whole batches of one segment. It holds no descriptor, and fails with ErrGone once the segment has
// been truncated, and soon after it has been deleted or replaced.
type Range struct {
	seg      *segment
	cuts     int64
	from, to boundary
	gaps     bool
}

// Size returns the batches' size in bytes.
func (r Range) Size() int { return int(r.to.position - r.from.position) }

// NextOffset returns the offset to read from next.
func (r Range) NextOffset() int64 { return r.to.offset }

// Use lends the file, in which the batches are Size bytes from position. If Use fails, whatever work has
// read or sent must not be trusted. An empty range does not call work.
func (r Range) Use(work func(file vfs.File, position int64) error) error {
	if r.Size() == 0 {
		return nil
	}
	if r.seg.cuts.Load() != r.cuts {
		return ErrGone
	}
	file, err := r.seg.file.Acquire()
	if err != nil {
		return asDiskError(err)
	}
	defer r.seg.file.Release()
	if err = work(file, r.from.position); r.seg.cuts.Load() != r.cuts {
		return ErrGone
	}
	return err
}

// AppendTo appends the batches to dst. It checks what their readers cannot, since no CRC covers it: their
// lengths and base offsets.
func (r Range) AppendTo(dst []byte) ([]byte, error) {
	out := slices.Grow(dst, r.Size())[:len(dst)+r.Size()]
	batches := out[len(dst):]
	err := r.Use(func(file vfs.File, position int64) error {
		n, err := file.ReadAt(batches, position)
		if n < len(batches) && !errors.Is(err, io.EOF) {
			return asDiskError(err)
		}
		return r.check(batches[:n])
	})
	if err != nil {
		return dst, err
	}
	return out, nil
}

func (r Range) check(batches []byte) error {
	at := r.from
	for at.position < r.to.position {
		b, rest, err := batch.Next(batches)
		if err == nil {
			err = checkOffsets(b, at.offset, r.gaps)
		}
		if err != nil {
			return damaged(r.seg.file.Name(), at.position, "%v", err)
		}
		if len(rest) == 0 && at.after(b).position == r.to.position && at.after(b) != r.to {
			return damaged(r.seg.file.Name(), at.position, "the batch ends at offset %d, not %d", b.LastOffset()+1, r.to.offset)
		}
		at, batches = at.after(b), rest
	}
	return nil
}
