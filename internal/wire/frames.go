package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

const (
	sizeBytes      = 4
	minHeaderBytes = 10 // key, version, correlation id and the length of the client id

	// A connection's own buffer grows from the first size to the second as its traffic fills it. Frames that
	// fit need no budget, so no flood of large frames can hold up a heartbeat.
	minConnBufferBytes = 1 << 10
	maxConnBufferBytes = 32 << 10

	// largeFrameGrowth bounds the memory that a frame holds, as a multiple of the bytes that its peer has sent.
	largeFrameGrowth = 8
	// largeFrameTimeout is how long a frame may hold memory of the budget before it is whole.
	largeFrameTimeout = 30 * time.Second
)

// frameReader cuts a socket's bytes into frames. Small frames are served from where they were read; a large one
// is read into a pooled buffer of its own.
type frameReader struct {
	ctx    context.Context
	socket net.Conn
	// beforeRead is called before every read of the socket, any of which may block.
	beforeRead func() error

	buf        []byte
	start, end int // buf[start:end] is read and not yet served

	large   *Buffer // holds the frame being served, if that is a large one
	lease   lease
	largest int // the largest frame that the peer has completed; it is trusted with as much again
}

func (r *frameReader) init(ctx context.Context, socket net.Conn, beforeRead func() error) {
	*r = frameReader{ctx: ctx, socket: socket, beforeRead: beforeRead, buf: make([]byte, minConnBufferBytes)}
}

// peek returns the size and API key of the next frame.
func (r *frameReader) peek() (size int, key int16, err error) {
	if err := r.fill(sizeBytes); err != nil {
		return 0, 0, err
	}
	size = int(int32(binary.BigEndian.Uint32(r.buf[r.start:])))
	if size < minHeaderBytes {
		return 0, 0, fmt.Errorf("a frame of %d bytes cannot hold a request", size)
	}
	if err := r.fill(sizeBytes + 2); err != nil {
		return 0, 0, err
	}
	return size, int16(binary.BigEndian.Uint16(r.buf[r.start+sizeBytes:])), nil
}

// read returns the frame that peek announced. It is valid until release.
func (r *frameReader) read(size int, budget *Budget) ([]byte, error) {
	if sizeBytes+size > maxConnBufferBytes {
		return r.readLarge(size, budget)
	}
	if err := r.fill(sizeBytes + size); err != nil {
		return nil, err
	}
	r.start += sizeBytes + size
	return r.buf[r.start-size : r.start : r.start], nil
}

// release gives back the memory of the last frame.
func (r *frameReader) release() {
	if r.large != nil {
		r.large.Release()
		r.large = nil
	}
	r.lease.release()
}

// fill reads until need bytes are buffered, which must fit the largest connection buffer.
func (r *frameReader) fill(need int) error {
	for r.end-r.start < need {
		unserved := r.buf[r.start:r.end]
		if r.end == len(r.buf) && len(r.buf) < maxConnBufferBytes {
			r.buf = make([]byte, min(4*len(r.buf), maxConnBufferBytes))
		}
		r.start, r.end = 0, copy(r.buf, unserved)
		n, err := r.readSocket(r.buf[r.end:])
		r.end += n
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *frameReader) readSocket(into []byte) (int, error) {
	if err := r.beforeRead(); err != nil {
		return 0, err
	}
	return r.socket.Read(into)
}

func (r *frameReader) readLarge(size int, budget *Budget) ([]byte, error) {
	if size > r.largest {
		// An announcement alone earns no memory.
		if err := r.fill(maxConnBufferBytes); err != nil {
			return nil, err
		}
	}
	deadline := time.Now().Add(largeFrameTimeout)
	if err := r.setDeadline(deadline); err != nil {
		return nil, err
	}
	r.lease.budget = budget

	// The last read also takes the head of the next frame, if it is there, which saves that frame a read.
	const readAhead = minConnBufferBytes
	got := r.buf[r.start+sizeBytes : r.end]
	for len(got) < size {
		if r.large == nil || len(got) == cap(r.large.Bytes) {
			capacity := min(size, max(r.largest, largeFrameGrowth*len(got))) + readAhead
			if err := r.growLarge(got, capacity, deadline); err != nil {
				return nil, err
			}
			got = r.large.Bytes
		}
		n, err := r.readSocket(got[len(got):min(cap(got), size+readAhead)])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, fmt.Errorf("only %d of a frame's %d bytes arrived within %v", len(got), size, largeFrameTimeout)
		}
		if err != nil {
			return nil, err
		}
		got = got[:len(got)+n]
	}
	r.start, r.end = 0, copy(r.buf, got[size:])
	r.largest = max(r.largest, size)
	return got[:size:size], r.setDeadline(time.Time{})
}

// growLarge moves what has arrived of a large frame to a buffer of at least the given capacity.
func (r *frameReader) growLarge(got []byte, capacity int, deadline time.Time) error {
	if !r.lease.tryGrow(int64(capacity)) {
		if err := r.beforeRead(); err != nil {
			return err
		}
		if err := r.lease.awaitGrow(r.ctx, int64(capacity), deadline); err != nil {
			return err
		}
	}
	grown := NewBuffer(capacity)
	grown.Bytes = append(grown.Bytes, got...)
	if r.large != nil {
		r.large.Release()
	}
	r.large = grown
	return nil
}

// setDeadline looks at the context afterwards, since it may just have undone the deadline of an interrupt.
func (r *frameReader) setDeadline(deadline time.Time) error {
	if err := r.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	return r.ctx.Err()
}
