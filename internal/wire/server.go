// Package wire carries Kafka's frames: the connections that a node serves, with pipelining and sendfile, and
// the client that nodes use among themselves. It knows the framing of requests, not their meaning.
package wire

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

// Route says how the frames of one API key are read.
type Route struct {
	// MaxFrameBytes is checked before the frame is read, since decoding can take many times its size.
	MaxFrameBytes int
	// MaxElements bounds the elements of all a request's arrays together, before Decode allocates for them. Zero means no bound.
	MaxElements int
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

// Door decides which peers a server's listeners let in, and for how long.
type Door interface {
	// Admit returns why a peer is refused, or what to call when it has left. While it blocks, the listener accepts nobody.
	Admit(ctx context.Context, listener string, peer netip.Addr) (leave func(), err error)
	// MaxIdle is negative where connections may be idle for good.
	MaxIdle() time.Duration
}

type openDoor struct{}

func (openDoor) Admit(context.Context, string, netip.Addr) (func(), error) { return func() {}, nil }
func (openDoor) MaxIdle() time.Duration                                    { return -1 }

// Server owns listeners and their connections.
type Server struct {
	accept func(*Conn) Handler
	logger *slog.Logger

	replies  pool          // for those that peers have not taken yet
	buffers  pool          // for connections' own, past their free size
	turns    chan struct{} // holds a value for each large reply that is being built
	closings closingLog

	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	watching sync.Once

	mu           sync.Mutex
	door         Door
	frameTimeout time.Duration
	listeners    []net.Listener
	conns        map[*Conn]struct{}
}

// NewServer returns a server that calls accept for each new connection.
func NewServer(accept func(*Conn) Handler, logger *slog.Logger) *Server {
	s := &Server{
		accept: accept, logger: logger, door: openDoor{}, frameTimeout: frameTimeout, conns: map[*Conn]struct{}{},
		replies: pool{limitBytes: DefaultBudgetBytes()}, buffers: pool{limitBytes: DefaultBudgetBytes() / 2},
		closings: closingLog{logger: logger},
		turns:    make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// SetDoor must come before Listen. Without it everyone is let in.
func (s *Server) SetDoor(door Door) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.door = door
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
			s.admit(name, socket)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// The usual cause is a lack of descriptors, which nothing announces the end of.
		s.logger.Warn("cannot accept a connection", "listener", name, "error", err)
		if !flow.Pause(s.ctx, 250*time.Millisecond) {
			return
		}
	}
}

func (s *Server) admit(listener string, socket net.Conn) {
	peer, _ := netip.ParseAddrPort(socket.RemoteAddr().String())
	leave, err := s.door.Admit(s.ctx, listener, peer.Addr().Unmap().WithZone(""))
	if err != nil {
		socket.Close()
		if s.ctx.Err() == nil {
			s.closings.note("refusing a connection", socket.RemoteAddr(), err)
		}
		return
	}
	s.attach(listener, socket, leave)
}

// Attach serves one connection as if the named listener had accepted it, and the Door let it in. It returns at once.
func (s *Server) Attach(listener string, socket net.Conn) { s.attach(listener, socket, func() {}) }

func (s *Server) attach(listener string, socket net.Conn, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		socket.Close()
		leave()
		return
	}
	conn := s.newConn(listener, socket)
	s.conns[conn] = struct{}{}
	s.watching.Do(func() { s.running.Go(s.watch) })
	s.running.Go(func() {
		conn.serve(s.accept, &s.closings)
		leave()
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
		conn.interrupt(closingWriteTimeout)
	}
	s.mu.Unlock()
	s.running.Wait()
}
