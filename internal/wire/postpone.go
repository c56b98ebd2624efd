package wire

// IsFollowed reports whether the peer has begun to send another request behind this one.
func (c *Call) IsFollowed() bool { return c.Conn.frames.end > c.Conn.frames.start }

// Postpone lets a handler do the work of several pipelined requests together. The connection calls work once, on its own
// goroutine: before it waits for anything, serves a request that is not pipelined, or ends. Only a handler may call it.
func (c *Conn) Postpone(work func()) { c.postponed = work }

// CatchUp does what was postponed, if anything. Only a handler may call it.
func (c *Conn) CatchUp() {
	if work := c.postponed; work != nil {
		c.postponed = nil
		work()
	}
}

func (c *Conn) beforeRead() error {
	if c.postponed != nil && hasArrived(c.socket) {
		return nil
	}
	return c.beforeWait()
}

func (c *Conn) beforeWait() error {
	c.CatchUp()
	return c.replies.flush()
}
