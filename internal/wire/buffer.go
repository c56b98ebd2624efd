package wire

import (
	"math/bits"
	"sync"
	"weak"
)

// Buffer is pooled memory for one frame.
type Buffer struct {
	Bytes []byte
	class int
}

// Class n holds 2^n bytes and some slack, since clients like to send a power of two plus headers. Class 0 is for
// the heads of replies.
const (
	bufferSlackBytes = 8 << 10
	tinyBufferBytes  = 2 << 10
)

// bufferPools leaves out the classes above 16 MiB. A pool keeps one buffer for each core out of the others' reach.
var bufferPools [25]sync.Pool

// lastHuge has the last buffer that was too large for them, until the collector takes it.
var lastHuge = make(chan weak.Pointer[Buffer], 1)

func takeHuge() *Buffer {
	select {
	case last := <-lastHuge:
		return last.Value()
	default:
		return nil
	}
}

// bufferClass returns the least class with that capacity, and the size of its buffers.
func bufferClass(capacity int) (class, sizeBytes int) {
	if capacity <= tinyBufferBytes {
		return 0, tinyBufferBytes
	}
	class = bits.Len(uint(max(capacity-bufferSlackBytes, bufferSlackBytes) - 1))
	return class, 1<<class + bufferSlackBytes
}

// NewBuffer returns an empty buffer with at least the given capacity.
func NewBuffer(capacity int) *Buffer {
	class, size := bufferClass(capacity)
	if class >= len(bufferPools) {
		if last := takeHuge(); last != nil && cap(last.Bytes) >= capacity && cap(last.Bytes) <= size {
			return last
		}
		return &Buffer{Bytes: make([]byte, 0, capacity), class: class}
	}
	if pooled, ok := bufferPools[class].Get().(*Buffer); ok {
		return pooled
	}
	return &Buffer{Bytes: make([]byte, 0, size), class: class}
}

// Release returns the buffer to its pool. Nothing may use its bytes afterwards.
func (b *Buffer) Release() {
	if b.Bytes = b.Bytes[:0]; b.class < len(bufferPools) {
		bufferPools[b.class].Put(b)
		return
	}
	takeHuge()
	select {
	case lastHuge <- weak.Make(b):
	default:
	}
}
