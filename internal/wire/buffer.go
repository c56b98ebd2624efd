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

// Class n holds 2^n bytes and some slack, since clients like to send a power of two plus headers.
const bufferSlackBytes = 8 << 10

var bufferPools [32]sync.Pool

// NewBuffer returns an empty buffer with at least the given capacity.
func NewBuffer(capacity int) *Buffer {
	class := bits.Len(uint(max(capacity-bufferSlackBytes, bufferSlackBytes) - 1))
	if pooled, ok := bufferPools[class].Get().(*Buffer); ok {
		return pooled
	}
	return &Buffer{Bytes: make([]byte, 0, 1<<class+bufferSlackBytes), class: class}
}

// Release returns the buffer to its pool. Nothing may use its bytes afterwards.
func (b *Buffer) Release() {
	b.Bytes = b.Bytes[:0]
	bufferPools[b.class].Put(b)
}
