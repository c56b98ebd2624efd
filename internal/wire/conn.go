package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

// closingWriteTimeout is how long a connection that is ending may take to accept its last replies.
const closingWriteTimeout = time.Second

// Conn is one served connection.
type Conn struct {
	listener  string
	socket    net.Conn
	ctx       context.Context
	cancel    context.CancelCauseFunc
	replies   replyQueue
	turns     chan struct{} // its server's
	isNode    atomic.Bool
	loginTime atomic.Int64 // see AwaitLogin

	watched  watchedSocket // all reads and writes go through it
	patience patience

	// Used only by the connection's goroutine.
	frames     frameReader
	replyLease lease
	described  int
	requests   int
	hasTurn    bool
	mutedUntil time.Time
	postponed  func()

	mu      sync.Mutex
	closed  bool
	onClose []func()
}

func (s *Server) newConn(listener string, socket net.Conn) *Conn {
	c := &Conn{listener: listener, socket: socket, turns: s.turns, watched: watchedSocket{Conn: socket}}
	c.ctx, c.cancel = context.WithCancelCause(s.ctx)
	c.replies.init(&c.watched, &s.replies)
	c.frames.init(c.ctx, &c.watched, &s.buffers, c.beforeRead, c.beforeWait)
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

// MarkAsNode says that the peer is another node. It is then never closed for being idle, and its replies do not wait
// for memory behind those to clients.
func (c *Conn) MarkAsNode() {
	if !c.isNode.Load() {
		c.isNode.Store(true)
	}
}

// AwaitLogin has the connection closed at that age, unless LoggedIn is called first.
func (c *Conn) AwaitLogin(within time.Duration) { c.loginTime.Store(int64(within)) }

// LoggedIn ends the wait of AwaitLogin.
func (c *Conn) LoggedIn() { c.loginTime.Store(0) }

// Mute has the connection serve no further request until the time has passed. Replies still leave. Only a handler
// may call it.
func (c *Conn) Mute(d time.Duration) { c.mutedUntil = time.Now().Add(d) }

func (c *Conn) awaitUnmuted() error {
	if err := c.beforeWait(); err != nil {
		return err
	}
	// It counts as idle meanwhile, or a peer that has left would keep its place for as long as it was muted.
	c.watched.awaits.Store(awaitsRequest)
	defer c.watched.awaits.Store(awaitsNothing)
	flow.Pause(c.ctx, time.Until(c.mutedUntil))
	c.mutedUntil = time.Time{}
	return c.ctx.Err()
}

// interrupt makes the connection's goroutine return. The context must have ended first.
func (c *Conn) interrupt(writeTimeout time.Duration) {
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	_ = c.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
	c.replies.abandon()
}

func (c *Conn) serve(accept func(*Conn) Handler, log *closingLog) {
	defer c.close()
	defer func() {
		if cause := recover(); cause != nil {
			log.logger.Error("closing a connection after a bug in its request",
				"remote", c.RemoteAddr().String(), "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	defer c.CatchUp()
	handler, call := accept(c), &Call{Conn: c}
	var err error
	for err == nil {
		if err = c.serveNext(handler, call); err == nil && !c.mutedUntil.IsZero() {
			err = c.awaitUnmuted()
		}
	}
	if c.ctx.Err() != nil {
		err = context.Cause(c.ctx)
	}
	if !isOrdinaryEnd(err) {
		log.note("closing a connection", c.RemoteAddr(), err)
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
	switch {
	case !route.Pipelined:
		c.CatchUp()
		err = c.replies.drain()
	case c.postponed == nil || !c.replies.hasRoom():
		c.CatchUp()
		err = c.replies.awaitRoom()
	}
	if err != nil {
		return err
	}
	defer c.endRequest()
	c.requests++
	call.maxElements = route.MaxElements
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

// youngRequests are ApiVersions, its repeat at a lower version, and a first request.
const youngRequests = 3

func (c *Conn) close() {
	// franz-go takes an orderly close before its first reply for a missing login, and fails the send. A reset it retries.
	if tcp, ok := c.socket.(*net.TCPConn); ok && c.requests <= youngRequests && errors.Is(context.Cause(c.ctx), context.Canceled) {
		_ = tcp.SetLinger(0)
	}
	c.cancel(nil)
	c.interrupt(closingWriteTimeout)
	c.replies.close()
	c.socket.Close()
	c.frames.bufLease.release()

	c.mu.Lock()
	c.closed = true
	callbacks := c.onClose
	c.mu.Unlock()
	for _, f := range callbacks {
		f()
	}
}

// isOrdinaryEnd reports whether err only says that the peer went away or was idle, or that the server closes.
func isOrdinaryEnd(err error) bool {
	_, isSocketError := errors.AsType[*net.OpError](err)
	return isSocketError || errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, context.Canceled) || errors.Is(err, errIdle)
}
