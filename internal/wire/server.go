// Package wire carries Kafka's frames: the connections that a node serves, with pipelining and sendfile, and
// the client that nodes use among themselves. It knows the framing of requests, not their meaning.
package wire

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"
)

// Route says how the frames of one API key are read.
type Route struct {
	// MaxFrameBytes is checked before the frame is read, since decoding can take many times its size.
	MaxFrameBytes int
	// Pipelined requests start while earlier ones still wait for their replies. Any other request is a
	// barrier: it starts once every earlier reply is written.
	Pipelined bool
	// Budget bounds the memory of the frames that are too large for a connection's own buffer. Nil means none.
	Budget *Budget
	// Observer may be nil.
	Observer Observer
}

// Handler serves the requests of one connection, one at a time, on that connection's goroutine.
type Handler interface {
	// Route reports whether key is served, and how. A key that is not closes the connection.
	Route(key int16) (Route, bool)
	// Serve replies to the call, defers its reply, or, where the protocol has none, does neither. An error
	// closes the connection.
	Serve(call *Call) error
}

// Server owns listeners and their connections.
type Server struct {
	accept func(*Conn) Handler
	logger *slog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*Conn]struct{}
}

// NewServer returns a server that calls accept for each new connection.
func NewServer(accept func(*Conn) Handler, logger *slog.Logger) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	return &Server{accept: accept, logger: logger, ctx: ctx, cancel: cancel, conns: map[*Conn]struct{}{}}
}

// Listen serves the connections of a bound listener, which the server now owns. It returns at once.
func (s *Server) Listen(name string, listener net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		listener.Close()
		return
	}
	s.listeners = append(s.listeners, listener)
	s.running.Go(func() { s.acceptLoop(name, listener) })
}

func (s *Server) acceptLoop(name string, listener net.Listener) {
	for {
		socket, err := listener.Accept()
		if err == nil {
			s.Attach(name, socket)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// The usual cause is a lack of descriptors, which nothing announces the end of.
		s.logger.Warn("cannot accept a connection", "listener", name, "error", err)
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// Attach serves one connection as if the named listener had accepted it. It returns at once.
func (s *Server) Attach(listener string, socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		socket.Close()
		return
	}
	conn := newConn(s.ctx, listener, socket)
	s.conns[conn] = struct{}{}
	s.running.Go(func() {
		conn.serve(s.accept(conn), s.logger)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, conn)
	})
}

// Connections returns how many connections are open.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// Close stops listening, ends the context of every connection, gives the replies under way a moment to leave,
// and waits for the handlers to return.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	for _, listener := range s.listeners {
		listener.Close()
	}
	for conn := range s.conns {
		conn.interrupt()
	}
	s.mu.Unlock()
	s.running.Wait()
}
