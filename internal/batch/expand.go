package batch

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

var errOverLimit = errors.New("over the limit")

// expand fills s.expanded with data that one of the codecs has compressed.
func (s *scratch) expand(codec Codec, data []byte, limitBytes int) (err error) {
	s.expanded = s.expanded[:0]
	switch codec {
	case Gzip:
		s.source.Reset(data)
		if err = s.gzip.Reset(&s.source); err == nil {
			err = s.readAll(&s.gzip, limitBytes)
		}
	case Snappy:
		err = s.expandSnappy(data, limitBytes)
	case LZ4:
		err = s.expandLZ4(data, limitBytes)
	default:
		err = s.expandZstd(data, limitBytes)
	}
	if len(s.expanded) > limitBytes {
		return errOverLimit
	}
	return err
}

// grow makes more room, up to a little past the limit, so that passing it can be told from reaching it.
func (s *scratch) grow(limitBytes int) {
	const firstBytes, spareBytes = 256 << 10, 1 << 10
	size := max(4*int64(cap(s.expanded)), firstBytes)
	if size >= int64(limitBytes) {
		size = int64(limitBytes) + spareBytes
	}
	s.expanded = append(make([]byte, 0, size), s.expanded...)
}

func (s *scratch) readAll(r io.Reader, limitBytes int) error {
	for len(s.expanded) <= limitBytes {
		if len(s.expanded) == cap(s.expanded) {
			s.grow(limitBytes)
		}
		n, err := r.Read(s.expanded[len(s.expanded):cap(s.expanded)])
		s.expanded = s.expanded[:len(s.expanded)+n]
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return errOverLimit
}

func (s *scratch) expandSnappy(data []byte, limitBytes int) error {
	if len(data) < len(xerialHeader) || string(data[:len(xerialMagic)]) != xerialMagic {
		return s.appendSnappyBlock(data, limitBytes)
	}
	for data = data[len(xerialHeader):]; len(data) > 0; {
		if len(data) < 4 || int64(be.Uint32(data)) > int64(len(data)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(data))
		if err := s.appendSnappyBlock(data[4:end], limitBytes); err != nil {
			return err
		}
		data = data[end:]
	}
	return nil
}

func (s *scratch) appendSnappyBlock(block []byte, limitBytes int) error {
	// No element of a block yields more than 64 bytes for 3, which bounds what a few bytes can make us allocate.
	const maxRatio = 22
	size, err := snappy.DecodedLen(block)
	if err != nil || size/maxRatio > len(block) {
		return snappy.ErrCorrupt
	}
	start := len(s.expanded)
	if size > limitBytes-start {
		return errOverLimit
	}
	s.expanded = slices.Grow(s.expanded, size)[:start+size]
	// The lenient decoder also takes S2, which other clients cannot read.
	_, err = snappy.DecodeStrict(s.expanded[start:start+size:start+size], block)
	return err
}

func (s *scratch) expandZstd(data []byte, limitBytes int) (err error) {
	if s.zstd == nil {
		if s.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return err
		}
	}
	// A frame need not tell its size, so the buffer grows until the content fits, and is kept for the next.
	if cap(s.expanded) == 0 {
		s.grow(limitBytes)
	}
	for {
		out, err := s.zstd.DecodeAll(data, s.expanded)
		if !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			s.expanded = out
			return err
		}
		if cap(s.expanded) > limitBytes {
			return errOverLimit
		}
		s.grow(limitBytes)
	}
}

func (s *scratch) expandLZ4(data []byte, limitBytes int) error {
	frame, err := firstLZ4Frame(data)
	if err != nil {
		return err
	}
	if s.lz4 == nil {
		s.lz4 = lz4.NewReader(nil)
	}
	s.source.Reset(frame)
	s.lz4.Reset(&s.source)
	return s.readAll(s.lz4, limitBytes)
}

// The start of an LZ4 frame, and the flags that follow it.
const (
	lz4Magic   = "\x04\x22\x4d\x18"
	lz4FlagsAt = len(lz4Magic)

	lz4ContentChecksum   = 0x04
	lz4ContentSize       = 0x08
	lz4BlockChecksum     = 0x10
	lz4IndependentBlocks = 0x20
)

// lz4HeaderChecksumAt returns where a frame's header ends with its one byte of checksum.
func lz4HeaderChecksumAt(frame []byte) (at int, ok bool) {
	at = lz4FlagsAt + 2
	if len(frame) <= at || string(frame[:lz4FlagsAt]) != lz4Magic {
		return 0, false
	}
	if frame[lz4FlagsAt]&lz4ContentSize != 0 {
		at += 8
	}
	return at, at < len(frame)
}

// firstLZ4Frame keeps to what the Java client can read, which is one frame of independent blocks. To accept
// more would store a batch that stops every Java consumer.
func firstLZ4Frame(data []byte) ([]byte, error) {
	checksumAt, ok := lz4HeaderChecksumAt(data)
	if !ok {
		return nil, errors.New("no frame header")
	}
	flags := data[lz4FlagsAt]
	if flags&lz4IndependentBlocks == 0 {
		return nil, errors.New("its blocks depend on each other")
	}
	for at := int64(checksumAt) + 1; at+4 <= int64(len(data)); {
		size := int64(binary.LittleEndian.Uint32(data[at:]) &^ (1 << 31))
		at += 4 + size
		if size == 0 {
			if flags&lz4ContentChecksum != 0 {
				at += 4
			}
			if at > int64(len(data)) {
				break
			}
			return data[:at], nil
		}
		if flags&lz4BlockChecksum != 0 {
			at += 4
		}
	}
	return nil, errors.New("the frame is cut off")
}
