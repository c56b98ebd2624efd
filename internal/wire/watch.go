package wire

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// A server looks at each connection four times a second, which spares every read and write a deadline of its own.
// Patience is counted in looks, so a pause of the whole process costs no connection.
const (
	watchInterval = 250 * time.Millisecond
	// A peer is stalling if it moves less than stallBytes in stallTime.
	stallTime  = time.Second
	stallBytes = 16 << 10
	// frameTimeout is how long a frame may take to arrive, and how long it may wait for memory.
	frameTimeout = 30 * time.Second
)

// What a connection's goroutine awaits from its peer. Any greater value numbers a frame that has begun.
const (
	awaitsNothing = iota
	awaitsRequest
	firstFrame
)

// watchedSocket shows the server what a connection is blocked on.
type watchedSocket struct {
	net.Conn
	movedBytes atomic.Int64
	awaits     atomic.Uint64
	isWriting  atomic.Bool
}

func (s *watchedSocket) readAwaiting(what uint64, into []byte) (int, error) {
	s.awaits.Store(what)
	n, err := s.Read(into)
	s.awaits.Store(awaitsNothing)
	s.movedBytes.Add(int64(n))
	return n, err
}

// Write goes in pieces, so that the progress of a large reply shows.
func (s *watchedSocket) Write(p []byte) (written int, err error) {
	s.isWriting.Store(true)
	defer s.isWriting.Store(false)
	for written < len(p) && err == nil {
		var n int
		n, err = s.Conn.Write(p[written:min(len(p), written+2*maxGatherBytes)])
		written += n
		s.movedBytes.Add(int64(n))
	}
	if err != nil {
		s.Close() // or TLS would wait, for seconds, to take leave of a peer that does not read
	}
	return written, err
}

func (s *watchedSocket) beneathTLS() net.Conn {
	if secure, ok := s.Conn.(interface{ NetConn() net.Conn }); ok {
		return secure.NetConn()
	}
	return s.Conn
}

// Close does not block, as that of TLS could.
func (s *watchedSocket) Close() error { return s.beneathTLS().Close() }

// patience is what the server has seen of a connection. Only its watching goroutine touches it.
type patience struct {
	movedBytes, stalledAtBytes, stalledAtTaken int64
	frame                                      uint64
	quiet, stalled, inFrame, age               time.Duration
}

var (
	errIdle    = errors.New("it was idle for connections.max.idle.ms")
	errStalled = errors.New("it stalled while it held memory that others were waiting for")
)

// look returns why the connection must end, or nil. A negative maxIdle is none.
func (c *Conn) look(maxIdle, maxFrameTime time.Duration) error {
	p, awaits, moved, isWriting := &c.patience, c.watched.awaits.Load(), c.watched.movedBytes.Load(), c.watched.isWriting.Load()
	isBlocked := awaits != awaitsNothing || isWriting
	if p.quiet += watchInterval; !isBlocked || moved != p.movedBytes {
		p.quiet, p.movedBytes = 0, moved
	}
	// Nobody waits for the memory of replies that are queued, so there it counts that they are past the limit.
	isWanted := c.frames.lease.isAwaited() || c.replyLease.isAwaited() || c.replies.lease.isShort()
	var taken int64
	if isWanted && isWriting {
		taken = takenBytes(c.watched.beneathTLS())
	}
	if p.stalled += watchInterval; !isBlocked || !isWanted || max(moved-p.stalledAtBytes, taken-p.stalledAtTaken) >= stallBytes {
		p.stalled, p.stalledAtBytes, p.stalledAtTaken = 0, moved, taken
	}
	if awaits >= firstFrame {
		if p.inFrame += watchInterval; awaits != p.frame {
			p.inFrame, p.frame = 0, awaits
		}
		if p.inFrame >= maxFrameTime {
			return fmt.Errorf("a frame was not whole after %v", maxFrameTime)
		}
	}
	p.age += watchInterval
	switch loginTime := time.Duration(c.loginTime.Load()); {
	case loginTime > 0 && p.age > loginTime:
		return fmt.Errorf("it did not log in within %v", loginTime)
	case p.stalled > stallTime:
		return errStalled
	case maxIdle >= 0 && p.quiet > maxIdle && !c.isNode.Load() && (isWriting || !c.replies.owesReply()):
		return errIdle
	}
	return nil
}

func (s *Server) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		s.closings.tick()
		s.mu.Lock()
		maxIdle := s.door.MaxIdle()
		for c := range s.conns {
			if cause := c.look(maxIdle, s.frameTimeout); cause != nil && c.ctx.Err() == nil {
				c.cancel(cause)
				c.interrupt(0)
			}
		}
		s.mu.Unlock()
	}
}
