package wire

import (
	"context"
	"errors"
)

// largeReplyItems is where a reply becomes one that only a few connections may build at a time.
const largeReplyItems = 1000

var errNoReplyMemory = errors.New("no memory became free for a reply: other peers are not taking theirs")

// AwaitRoom comes before the work on a reply that may be far larger than its request. It blocks while the memory
// for replies is used up by those that their peers have not taken yet. Only a handler may call it.
func (c *Conn) AwaitRoom() error {
	if !c.replies.memory.isShort() {
		return nil
	}
	return c.leaseForReply(maxGatherBytes) // a guess, which lets those who waited go on a few at a time
}

// Describing is told of the partitions or settings that a handler is about to add to its reply. Once they are many, it
// blocks until there is room and it is this connection's turn. The handler must then wait for nothing more.
func (c *Conn) Describing(items int) {
	if c.described += items; c.described <= largeReplyItems || c.hasTurn {
		return
	}
	c.turns <- struct{}{}
	c.hasTurn = true
	if err := c.AwaitRoom(); err != nil {
		c.cancel(err)
		c.interrupt(0)
	}
}

func (c *Conn) leaseForReply(sizeBytes int) error {
	switch memory := c.replies.memory; {
	case c.isNode.Load():
		c.replyLease.force(memory, sizeBytes)
	case !c.replyLease.tryGrow(memory, sizeBytes):
		ctx, cancel := context.WithTimeoutCause(c.ctx, frameTimeout, errNoReplyMemory)
		defer cancel()
		return c.replyLease.awaitGrow(ctx, memory, sizeBytes)
	}
	return nil
}

// endRequest gives back all that the request has held.
func (c *Conn) endRequest() {
	c.frames.release()
	c.replyLease.release()
	if c.hasTurn {
		<-c.turns
	}
	c.described, c.hasTurn = 0, false
}
