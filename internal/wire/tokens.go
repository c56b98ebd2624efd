package wire

import (
	"encoding/binary"
	"fmt"
)

// After SaslHandshake at version 0, a login's messages travel as bare frames, without a header.

// ReadToken returns the next bare frame. Only a handler may call it, and it ends the life of the frame before.
func (c *Conn) ReadToken(route Route) ([]byte, error) {
	c.frames.release()
	if err := c.frames.fill(sizeBytes); err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(c.frames.buf[c.frames.start:]))
	if size < 0 || size > route.MaxFrameBytes {
		return nil, fmt.Errorf("a SASL token of %d bytes is over the limit of %d", size, route.MaxFrameBytes)
	}
	return c.frames.read(size, route.Budget)
}

// WriteToken queues a bare frame. No deferred reply may be outstanding.
func (c *Conn) WriteToken(token []byte) {
	c.replies.mu.Lock()
	defer c.replies.mu.Unlock()
	c.replies.unwritten = append(binary.BigEndian.AppendUint32(c.replies.unwritten, uint32(len(token))), token...)
}
