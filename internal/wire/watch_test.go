package wire

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"testing"
	"time"
)

func expectClosed(t *testing.T, socket net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, socket); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stayed open")
	}
}

func echo(t *testing.T, socket net.Conn, bodyBytes int) {
	t.Helper()
	body := bytes.Repeat([]byte{7}, bodyBytes)
	send(t, socket, frame(keyEcho, 1, body))
	expectReply(t, socket, 1, body)
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestStalledHugeFramesLeaveTheMemoryOfSmallerOnes(t *testing.T) {
	t.Parallel()
	h, address := startTestServer(t, 4<<20)
	whole := frame(keyEcho, 1, make([]byte, 4<<20))
	for range 200 {
		send(t, dial(t, address), whole[:20<<10])
	}
	await(t, "huge frames wait", h.budget.huge.isShort)
	if used := h.budget.UsedBytes(); used > 2<<20 {
		t.Errorf("huge frames hold %d bytes of a budget of 4 MiB", used)
	}
	socket := dial(t, address)
	for _, size := range []int{10, 50 << 10, 1 << 20} {
		echo(t, socket, size)
	}
}

// In their order of arrival the crowd would take some ten minutes to clear, and the last frame would time out.
func TestAFrameOvertakesACrowdThatHasStalled(t *testing.T) {
	t.Parallel()
	h, address := startTestServer(t, 8)
	whole := frame(keyEcho, 1, make([]byte, 100<<10))
	const crowd = 400
	for range crowd {
		send(t, dial(t, address), whole[:2<<10])
	}
	await(t, "the crowd waits", func() bool { return h.budget.ordinary.waiting.Load() > crowd-10 })
	echo(t, dial(t, address), 100<<10)
}

func TestAFrameThatDripsHasADeadline(t *testing.T) {
	t.Parallel()
	h := &testHandler{budget: NewBudget(1 << 20)}
	_, address := listen(t, func(*Conn) Handler { return h }, func(s *Server) { s.frameTimeout = 2 * watchInterval })
	idle := dial(t, address)
	echo(t, idle, 1)
	var sockets []net.Conn
	for _, sent := range []int{2, 20, 40 << 10} {
		sockets = append(sockets, dial(t, address))
		send(t, sockets[len(sockets)-1], frame(keyEcho, 1, make([]byte, 100<<10))[:sent])
	}
	await(t, "a write fails", func() bool {
		_, err := sockets[2].Write([]byte{0})
		return err != nil
	})
	for _, socket := range sockets {
		expectClosed(t, socket)
	}
	echo(t, idle, 1)
	await(t, "the budget is whole", func() bool { return h.budget.UsedBytes() == 0 })
}

func TestPeersThatNeverReadGiveUpTheMemoryForReplies(t *testing.T) {
	t.Parallel()
	server, _ := listen(t, func(*Conn) Handler { return new(testHandler) }, func(s *Server) { s.replies.limitBytes = 2 << 20 })
	connect := func() net.Conn { // a pipe has no buffer that could take a reply
		socket, served := net.Pipe()
		server.Attach("TEST", served)
		_ = socket.SetDeadline(time.Now().Add(time.Minute))
		return socket
	}
	for i := range int64(2) {
		send(t, connect(), frame(keyLargeReply, 1, nil))
		await(t, "the reply is held", func() bool { return server.replies.usedBytes.Load() > (i+1)<<20 })
	}
	socket := connect()
	send(t, socket, frame(keyLargeReply, 2, nil))
	expectReply(t, socket, 2, largeReply)
	await(t, "a peer is closed", func() bool { return server.Connections() < 3 && !server.replies.isShort() })
}

// unwatched returns a connection that is served, and that only the test looks at.
func unwatched(t *testing.T, h Handler, served net.Conn) (*Server, *Conn, <-chan struct{}) {
	server := NewServer(nil, slog.New(slog.DiscardHandler))
	conn, ended := server.newConn("TEST", served), make(chan struct{})
	go func() {
		defer close(ended)
		conn.serve(func(*Conn) Handler { return h }, &server.closings)
	}()
	t.Cleanup(func() {
		conn.cancel(nil)
		conn.interrupt(0)
		<-ended
	})
	return server, conn, ended
}

const looksToStall = int(stallTime/watchInterval) + 1

func TestAFrameMayPausePastItsBudgetWhileNobodyWaits(t *testing.T) {
	socket, served := net.Pipe()
	_, conn, _ := unwatched(t, &testHandler{budget: NewBudget(1 << 10)}, served)
	send(t, socket, frame(keyEcho, 1, make([]byte, 100<<10))[:50<<10])
	await(t, "it awaits the rest", func() bool { return conn.watched.awaits.Load() >= firstFrame })
	for range 2 * looksToStall {
		if err := conn.look(-1, frameTimeout); err != nil {
			t.Fatal(err)
		}
	}
}

func TestASlowReaderIsNotTakenForOneThatHasStalled(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells what a peer has taken of a write that blocks")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	socket := dial(t, listener.Addr().String())
	served, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	const bufferBytes = 32 << 10
	_, _ = socket.(*net.TCPConn).SetReadBuffer(bufferBytes), served.(*net.TCPConn).SetWriteBuffer(bufferBytes)
	server, conn, _ := unwatched(t, new(testHandler), served)
	send(t, socket, frame(keyLargeReply, 1, nil))
	await(t, "the reply is held", conn.watched.isWriting.Load)
	server.replies.waiting.Add(1)
	for range 3 * looksToStall {
		if _, err := io.CopyN(io.Discard, socket, 48<<10); err != nil {
			t.Fatal(err)
		}
		if err := conn.look(-1, frameTimeout); err != nil {
			t.Fatal(err)
		}
	}
	await(t, "it has stalled", func() bool { return errors.Is(conn.look(-1, frameTimeout), errStalled) })
}

// leaveTaking writes as it closes, under a deadline of its own, as TLS does.
type leaveTaking struct{ net.Conn }

func (c leaveTaking) NetConn() net.Conn { return c.Conn }

func (c leaveTaking) Close() error {
	_ = c.SetWriteDeadline(time.Now().Add(time.Hour))
	_, _ = c.Write([]byte("goodbye"))
	return c.Conn.Close()
}

func TestNoLeaveIsTakenOfAPeerThatDoesNotRead(t *testing.T) {
	socket, served := net.Pipe()
	defer socket.Close()
	_, conn, ended := unwatched(t, new(testHandler), leaveTaking{served})
	send(t, socket, frame(keyEcho, 1, nil))
	await(t, "the reply is held", conn.watched.isWriting.Load)
	conn.cancel(errStalled)
	conn.interrupt(0)
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Error("the connection does not end, and holds up whoever has a reply for it")
	}
}

type impatientDoor struct{ openDoor }

func (impatientDoor) MaxIdle() time.Duration { return time.Millisecond }

func TestIdleConnectionsAreClosedUnlessTheyAreOwedAReplyOrComeFromANode(t *testing.T) {
	t.Parallel()
	h := &testHandler{deferred: make(chan func(), 1)}
	server, address := listen(t, func(*Conn) Handler { return h })
	owed, node, muted := dial(t, address), dial(t, address), dial(t, address)
	send(t, owed, frame(keyDeferred, 1, nil))
	answer := <-h.deferred
	send(t, node, frame(keyNode, 1, nil))
	expectReply(t, node, 1, nil)
	send(t, muted, frame(keyMute, 1, nil), frame(keyEcho, 2, nil))
	expectReply(t, muted, 1, nil)
	silent := dial(t, address)
	await(t, "all are served", func() bool { return server.Connections() == 4 })

	server.SetDoor(impatientDoor{})
	expectClosed(t, silent)
	if id, _, err := readFrame(muted); err == nil {
		t.Errorf("a muted connection got reply %d", id)
	}
	echo(t, node, 1)
	answer()
	expectReply(t, owed, 1, nil)
}

func TestFramesStillArriveWhenNoConnectionBufferMayGrow(t *testing.T) {
	h := &testHandler{budget: NewBudget(1 << 20)}
	server, address := listen(t, func(*Conn) Handler { return h }, func(s *Server) { s.buffers.limitBytes = 0 })
	socket := dial(t, address)
	for size := freeConnBufferBytes - 20; size < 2*maxConnBufferBytes; size += 1 + size/200 {
		echo(t, socket, size)
	}
	if used := server.buffers.usedBytes.Load(); used != 0 {
		t.Errorf("buffers hold %d bytes", used)
	}
}
