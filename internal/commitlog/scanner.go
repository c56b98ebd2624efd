package commitlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sync"
	"syscall"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// How much a scanner reads at once: a lookup needs only the batches up to the next index entry.
const (
	lookupReadBytes = 16 << 10
	replayReadBytes = 256 << 10
)

// stretch is the bytes of a segment from a boundary to a size. It can be read without the log's lock.
type stretch struct {
	seg       *segment
	from      boundary
	sizeBytes int64
	gaps      bool
}

func (l *Log) stretch(seg *segment, from boundary) stretch {
	return stretch{seg: seg, from: from, sizeBytes: seg.end.position, gaps: l.meta.gaps}
}

// scanner walks the batches of a stretch.
type scanner struct {
	stretch
	at        boundary    // before the current batch
	header    batch.Batch // of the current batch
	file      vfs.File
	readBytes int
	window    []byte // the file's bytes from windowAt
	windowAt  int64
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// errStop ends a scan early and without an error.
var errStop = errors.New("stop")

// scan calls visit for each batch, and returns the boundary before the batch at which it stopped or failed,
// or else the last one.
func (st stretch) scan(readBytes int, visit func(*scanner) error) (boundary, error) {
	if st.from.position >= st.sizeBytes {
		return st.from, nil
	}
	s := scanners.Get().(*scanner)
	*s = scanner{stretch: st, at: st.from, readBytes: readBytes, window: s.window[:0]}
	err := s.run(visit)
	at := s.at
	if *s = (scanner{window: s.window}); cap(s.window) <= 8*replayReadBytes {
		scanners.Put(s)
	}
	if errors.Is(err, errStop) {
		err = nil
	}
	return at, asDiskError(err)
}

func (s *scanner) run(visit func(*scanner) error) (err error) {
	if s.file, err = s.seg.file.Acquire(); err != nil {
		return s.unreadable(err)
	}
	defer s.seg.file.Release()
	for readBytes := s.readBytes; s.at.position < s.sizeBytes; {
		if err := s.readHeader(); err != nil {
			return err
		}
		next := s.next()
		if err := visit(s); err != nil {
			return err
		}
		// Reading ahead is wasted where the next header is likely to lie past it.
		if s.readBytes = readBytes; next.position-s.at.position > int64(readBytes) {
			s.readBytes = batch.HeaderBytes
		}
		s.at = next
	}
	return nil
}

// next returns the boundary after the current batch.
func (s *scanner) next() boundary { return s.at.after(s.header) }

func (s *scanner) readHeader() error {
	buf, err := s.read(int(min(batch.HeaderBytes, s.sizeBytes-s.at.position)))
	if err != nil {
		return err
	}
	if s.header, err = batch.Peek(buf); err != nil {
		return s.damaged(err)
	}
	if s.next().position > s.sizeBytes {
		return s.damaged(batch.ErrPartial)
	}
	if err := checkOffsets(s.header, s.at.offset, s.gaps); err != nil {
		return s.damaged(err)
	}
	return nil
}

// whole returns the current batch, with its CRC checked.
func (s *scanner) whole() (batch.Batch, error) {
	buf, err := s.read(s.header.Size())
	if err != nil {
		return nil, err
	}
	s.header = buf[:batch.HeaderBytes]
	if err := batch.Batch(buf).CheckCRC(); err != nil {
		return nil, s.damaged(err)
	}
	return buf, nil
}

// read returns n bytes from the current position.
func (s *scanner) read(n int) ([]byte, error) {
	skip := s.at.position - s.windowAt
	if skip+int64(n) > int64(len(s.window)) {
		size := int(min(int64(max(n, s.readBytes)), s.sizeBytes-s.at.position))
		if size > cap(s.window) {
			s.window = make([]byte, size)
		}
		got, err := s.file.ReadAt(s.window[:size], s.at.position)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, s.unreadable(err)
		}
		if s.window, s.windowAt, skip = s.window[:got], s.at.position, 0; got < n {
			return nil, s.damaged(batch.ErrPartial)
		}
	}
	return s.window[skip:][:n], nil
}

func (s *scanner) damaged(cause error) error {
	return damaged(s.seg.file.Name(), s.at.position, "%v", cause)
}

// unreadable takes a file's absence, or a bad sector, for damage to that segment alone and not for a fault of the disk.
func (s *scanner) unreadable(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EIO) {
		return &DamageError{File: s.seg.file.Name(), Position: s.at.position, Cause: err.Error(), isUnreadable: true}
	}
	return err
}

// checkOffsets checks that a batch may follow a log that ends at end.
func checkOffsets(b batch.Batch, end int64, gaps bool) error {
	base, delta := b.BaseOffset(), int64(b.LastOffsetDelta())
	if base < end || base > end && !gaps {
		return fmt.Errorf("a batch begins at offset %d, where the one before ends at %d", base, end)
	}
	if delta < 0 || base >= math.MaxInt64-delta {
		return fmt.Errorf("the batch at offset %d has the impossible offset delta %d", base, delta)
	}
	return nil
}
