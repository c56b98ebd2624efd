package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"time"
)

// closingWriteTimeout is how long a connection that is ending may take to accept its last replies.
const closingWriteTimeout = time.Second

// Conn is one served connection.
type Conn struct {
	listener string
	socket   net.Conn
	ctx      context.Context
	cancel   context.CancelFunc
	frames   frameReader // used only by the connection's goroutine
	replies  replyQueue

	mu      sync.Mutex
	closed  bool
	onClose []func()
}

func newConn(parent context.Context, listener string, socket net.Conn) *Conn {
	c := &Conn{listener: listener, socket: socket}
	c.ctx, c.cancel = context.WithCancel(parent)
	c.replies.init(socket)
	c.frames.init(c.ctx, socket, c.replies.flush)
	return c
}

// Listener returns the name of the listener that the connection came in on.
func (c *Conn) Listener() string { return c.listener }

// RemoteAddr returns the address of the peer.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// Socket returns what the listener accepted, for a look at its type. Only the Conn may read and write it.
func (c *Conn) Socket() net.Conn { return c.socket }

// Context ends when the connection does, or when the server closes. A connection is not read while a request
// is being served, so a peer that leaves meanwhile is noticed only afterwards.
func (c *Conn) Context() context.Context { return c.ctx }

// OnClose has f called once the connection has ended: at once, if it already has.
func (c *Conn) OnClose(f func()) {
	c.mu.Lock()
	closed := c.closed
	if !closed {
		c.onClose = append(c.onClose, f)
	}
	c.mu.Unlock()
	if closed {
		f()
	}
}

// interrupt makes the connection's goroutine return. The context must have ended first.
func (c *Conn) interrupt() {
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	_ = c.socket.SetWriteDeadline(time.Now().Add(closingWriteTimeout))
	c.replies.abandon()
}

func (c *Conn) serve(handler Handler, logger *slog.Logger) {
	defer c.close()
	defer func() {
		if cause := recover(); cause != nil {
			logger.Error("closing a connection after a bug in its request",
				"remote", c.RemoteAddr().String(), "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	call := &Call{Conn: c}
	for {
		if err := c.serveNext(handler, call); err != nil {
			if c.ctx.Err() == nil && !isDisconnect(err) {
				logger.Info("closing a connection", "remote", c.RemoteAddr().String(), "cause", err.Error())
			}
			return
		}
	}
}

func (c *Conn) serveNext(handler Handler, call *Call) error {
	size, key, err := c.frames.peek()
	if err != nil {
		return err
	}
	route, ok := handler.Route(key)
	if !ok {
		return fmt.Errorf("API key %d is not served on listener %s", key, c.listener)
	}
	if size > route.MaxFrameBytes {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d for API key %d", size, route.MaxFrameBytes, key)
	}
	if route.Pipelined {
		err = c.replies.awaitRoom()
	} else {
		err = c.replies.drain()
	}
	if err != nil {
		return err
	}
	defer c.frames.release()
	frame, err := c.frames.read(size, route.Budget)
	if err != nil {
		return err
	}
	if err := call.parse(frame); err != nil {
		return err
	}
	call.header.stopwatch = startStopwatch(route.Observer)
	return handler.Serve(call)
}

func (c *Conn) close() {
	c.cancel()
	c.interrupt()
	c.replies.close()
	c.socket.Close()

	c.mu.Lock()
	c.closed = true
	callbacks := c.onClose
	c.mu.Unlock()
	for _, f := range callbacks {
		f()
	}
}

// isDisconnect reports whether err only says that the peer went away.
func isDisconnect(err error) bool {
	_, isSocketError := errors.AsType[*net.OpError](err)
	return isSocketError || errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, net.ErrClosed)
}
