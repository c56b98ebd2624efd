package wire

import (
	"github.com/klamm-io/klamm/internal/vfs"
)

const (
	// minSendfileBytes is where sendfile's saved copy begins to pay for its system calls.
	minSendfileBytes = 32 << 10
	// maxGatherBytes bounds the memory of a reply that is copied.
	maxGatherBytes = 256 << 10
)

// writeSpliced writes encoded with the records at their places. Large ranges go by sendfile where socket and file
// allow it; all else is gathered into as few writes as its size permits.
func (c *Conn) writeSpliced(encoded []byte, splices []splice) error {
	direct := newDirectSocket(&c.watched)
	copiedBytes := len(encoded)
	for _, s := range splices {
		if size := s.records.Size(); direct == nil || size < minSendfileBytes {
			copiedBytes += size
		}
	}
	gatherBytes := min(copiedBytes, maxGatherBytes)
	if len(splices) == 0 {
		gatherBytes = 0
	}
	defer c.replyLease.release()
	if _, size := bufferClass(gatherBytes); cap(encoded)+size > keptBufferBytes {
		if err := c.leaseForReply(cap(encoded) + size); err != nil {
			return err
		}
	}
	if len(splices) == 0 {
		_, err := c.watched.Write(encoded)
		return err
	}
	buffer := NewBuffer(gatherBytes)
	defer buffer.Release()

	g := gatherer{socket: &c.watched, direct: direct, out: buffer.Bytes}
	done := 0
	for _, s := range splices {
		g.out = append(g.out, encoded[done:s.at]...)
		done = s.at
		if err := g.add(s.records); err != nil {
			return err
		}
	}
	g.out = append(g.out, encoded[done:]...)
	return g.flush()
}

type gatherer struct {
	socket *watchedSocket
	direct *directSocket // nil where sendfile cannot be used
	out    []byte
}

func (g *gatherer) flush() error {
	if len(g.out) == 0 {
		return nil
	}
	_, err := g.socket.Write(g.out)
	g.out = g.out[:0]
	return err
}

func (g *gatherer) add(records Records) (err error) {
	size := records.Size()
	if size >= minSendfileBytes {
		return records.Use(func(file vfs.File, position int64) error { return g.addLarge(file, position, size) })
	}
	if len(g.out)+size > cap(g.out) {
		if err := g.flush(); err != nil {
			return err
		}
	}
	g.out, err = records.AppendTo(g.out)
	return err
}

func (g *gatherer) addLarge(file vfs.File, position int64, size int) error {
	if fd, ok := vfs.Descriptor(file); ok && g.direct != nil {
		head := g.out
		g.out = g.out[:0]
		return g.direct.send(head, fd, position, size)
	}
	for size > 0 {
		if len(g.out) == cap(g.out) {
			if err := g.flush(); err != nil {
				return err
			}
		}
		chunk := g.out[len(g.out):min(cap(g.out), len(g.out)+size)]
		if _, err := file.ReadAt(chunk, position); err != nil {
			return err
		}
		g.out = g.out[:len(g.out)+len(chunk)]
		position += int64(len(chunk))
		size -= len(chunk)
	}
	return nil
}
