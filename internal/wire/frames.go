package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	sizeBytes      = 4
	minHeaderBytes = 10 // key, version, correlation id and the length of the client id

	// A connection's own buffer grows from the first size as its traffic fills it: to the second in any case, and to
	// the third while its server has memory for that. Frames that fit need no budget, so no flood can hold up a heartbeat.
	minConnBufferBytes  = 1 << 10
	freeConnBufferBytes = 4 << 10
	maxConnBufferBytes  = 32 << 10

	// largeFrameGrowth bounds the memory that a frame asks for, as a multiple of the bytes that its peer has sent.
	largeFrameGrowth = 8
)

// frameReader cuts a socket's bytes into frames. Small frames are served from where they were read; a large one
// is read into a pooled buffer of its own.
type frameReader struct {
	ctx    context.Context
	socket *watchedSocket
	// beforeRead is called before every read of the socket, any of which may block, and beforeWait before a wait for memory.
	beforeRead, beforeWait func() error
	frame                  uint64 // the number of the next frame

	buf        []byte
	start, end int // buf[start:end] is read and not yet served
	buffers    *pool
	bufLease   lease

	large   *Buffer // holds the frame being served, if that is a large one
	lease   lease
	largest int // the largest frame that the peer has completed; it is trusted with as much again
}

func (r *frameReader) init(ctx context.Context, socket *watchedSocket, buffers *pool, beforeRead, beforeWait func() error) {
	r.ctx, r.socket, r.buffers, r.beforeRead, r.beforeWait = ctx, socket, buffers, beforeRead, beforeWait
	r.frame, r.buf = firstFrame, make([]byte, minConnBufferBytes)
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
	if sizeBytes+size <= maxConnBufferBytes {
		if err := r.fill(sizeBytes + size); err != nil {
			return nil, err
		}
	}
	if r.end-r.start < sizeBytes+size {
		return r.readLarge(size, budget.poolFor(size))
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
	r.frame++
}

// fill reads until need bytes are buffered, or until the buffer is full and cannot grow.
func (r *frameReader) fill(need int) error {
	for r.end-r.start < need {
		unserved := r.buf[r.start:r.end]
		if r.end == len(r.buf) && len(r.buf) < maxConnBufferBytes {
			if size := min(4*len(r.buf), maxConnBufferBytes); size <= freeConnBufferBytes || r.bufLease.tryGrow(r.buffers, size) {
				r.buf = make([]byte, size)
			}
		}
		if r.start, r.end = 0, copy(r.buf, unserved); r.end == len(r.buf) {
			return nil
		}
		awaited := r.frame
		if r.end == 0 {
			awaited = awaitsRequest
		}
		n, err := r.readSocket(awaited, r.buf[r.end:])
		r.end += n
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *frameReader) readSocket(awaited uint64, into []byte) (int, error) {
	if err := r.beforeRead(); err != nil {
		return 0, err
	}
	return r.socket.readAwaiting(awaited, into)
}

func (r *frameReader) readLarge(size int, memory *pool) ([]byte, error) {
	if size > r.largest {
		// An announcement alone earns no memory.
		if err := r.fill(minConnBufferBytes); err != nil {
			return nil, err
		}
	}
	// The last read also takes the head of the next frame, if it is there, which saves that frame a read.
	const readAhead = minConnBufferBytes
	got := r.buf[r.start+sizeBytes : r.end]
	for len(got) < size {
		if r.large == nil || len(got) == cap(r.large.Bytes) {
			capacity := min(size, max(r.largest, largeFrameGrowth*len(got))) + readAhead
			if err := r.growLarge(got, capacity, memory); err != nil {
				return nil, err
			}
			got = r.large.Bytes
		}
		n, err := r.readSocket(r.frame, got[len(got):min(cap(got), size+readAhead)])
		if err != nil {
			return nil, err
		}
		got = got[:len(got)+n]
	}
	r.start, r.end = 0, copy(r.buf, got[size:])
	r.largest = max(r.largest, size)
	return got[:size:size], nil
}

var errNoFrameMemory = errors.New("no memory became free for a frame: queued.max.request.bytes is used up")

// growLarge moves what has arrived of a large frame to a buffer of at least the given capacity.
func (r *frameReader) growLarge(got []byte, capacity int, memory *pool) error {
	if _, size := bufferClass(capacity); !r.lease.tryGrow(memory, size) {
		if err := r.beforeWait(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(r.ctx, frameTimeout, errNoFrameMemory)
		defer cancel()
		if err := r.lease.awaitGrow(ctx, memory, size); err != nil {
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
