package wire

import (
	"math/bits"
	"sync"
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

var bufferPools [32]sync.Pool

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
	if pooled, ok := bufferPools[class].Get().(*Buffer); ok {
		return pooled
	}
	return &Buffer{Bytes: make([]byte, 0, size), class: class}
}

// Release returns the buffer to its pool. Nothing may use its bytes afterwards.
func (b *Buffer) Release() {
	b.Bytes = b.Bytes[:0]
	bufferPools[b.class].Put(b)
}
