package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The keys of the test handler.
const (
	keyEcho = FirstPrivateKey + iota
	keyPipelinedEcho
	keyDeferred
	keyLargeReply
	keyMute
	keyNode
	keyPanic
)

const testFrameLimit = 8 << 20

var largeReply = make([]byte, 1<<20)

type testHandler struct {
	budget   *Budget
	deferred chan func() // each completes one reply
	served   chan int16
}

func (h *testHandler) Route(key int16) (Route, bool) {
	route := Route{MaxFrameBytes: testFrameLimit, Budget: h.budget, Pipelined: key == keyPipelinedEcho || key == keyDeferred}
	return route, key >= keyEcho && key <= keyPanic
}

func (h *testHandler) Serve(call *Call) error {
	select {
	case h.served <- call.Key:
	default:
	}
	reply := &Private{Body: bytes.Clone(call.Body)}
	switch call.Key {
	case keyPanic:
		panic("a bug")
	case keyLargeReply:
		call.Conn.Describing(largeReplyItems + 1)
		reply.Body = largeReply
	case keyMute:
		call.Conn.Mute(time.Hour)
	case keyNode:
		call.Conn.MarkAsNode()
	case keyDeferred:
		deferred := call.Defer()
		h.deferred <- func() { deferred.Reply(reply) }
		return nil
	}
	return call.Reply(reply)
}

func listen(t *testing.T, accept func(*Conn) Handler, edits ...func(*Server)) (*Server, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := NewServer(accept, slog.New(slog.DiscardHandler))
	for _, edit := range edits {
		edit(server)
	}
	server.Listen("TEST", listener)
	t.Cleanup(server.Close)
	return server, listener.Addr().String()
}

func startTestServer(t *testing.T, budgetBytes int64) (*testHandler, string) {
	t.Helper()
	h := &testHandler{budget: NewBudget(budgetBytes), deferred: make(chan func(), 100), served: make(chan int16, 100)}
	_, address := listen(t, func(*Conn) Handler { return h })
	return h, address
}

func dial(t *testing.T, address string) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(time.Minute))
	return socket
}

func frame(key int16, correlationID int32, body []byte) []byte {
	return new(kmsg.RequestFormatter).AppendRequest(nil, &Private{APIKey: key, Body: body}, correlationID)
}

func send(t *testing.T, socket net.Conn, frames ...[]byte) {
	t.Helper()
	if _, err := socket.Write(bytes.Join(frames, nil)); err != nil {
		t.Error(err)
	}
}

func readFrame(socket net.Conn) (correlationID int32, body []byte, err error) {
	var head [8]byte
	if _, err := io.ReadFull(socket, head[:]); err != nil {
		return 0, nil, err
	}
	body = make([]byte, binary.BigEndian.Uint32(head[:])-4)
	_, err = io.ReadFull(socket, body)
	return int32(binary.BigEndian.Uint32(head[4:])), body, err
}

func expectReply(t *testing.T, socket net.Conn, correlationID int32, body []byte) {
	t.Helper()
	gotID, got, err := readFrame(socket)
	if err != nil || gotID != correlationID || !bytes.Equal(got, body) {
		t.Errorf("got reply %d of %d bytes (%v), want reply %d of %d", gotID, len(got), err, correlationID, len(body))
	}
}

func randomBytes(random *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(random.Uint32())
	}
	return b
}

func TestFramesOfAnySizeSurviveAnyCutOfTheStream(t *testing.T) {
	h, address := startTestServer(t, 1<<20)
	random := rand.New(rand.NewPCG(1, 2))
	var bodies [][]byte
	var stream []byte
	sizes := []int{0, 1, minConnBufferBytes - 14, minConnBufferBytes, maxConnBufferBytes - 15, maxConnBufferBytes - 14, maxConnBufferBytes - 13, 300_000, 3 << 20}
	for i := range 60 {
		bodies = append(bodies, randomBytes(random, sizes[random.IntN(len(sizes))]))
		stream = append(stream, frame(keyEcho+int16(random.IntN(2)), int32(i), bodies[i])...)
	}
	socket := dial(t, address)
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for len(stream) > 0 {
			n := min(len(stream), 1+random.IntN(1<<random.IntN(20)))
			send(t, socket, stream[:n])
			stream = stream[n:]
		}
	})
	for i, body := range bodies {
		expectReply(t, socket, int32(i), body)
	}
	send(t, socket, frame(keyEcho, 0, nil))
	expectReply(t, socket, 0, nil)
	if used := h.budget.UsedBytes(); used != 0 {
		t.Errorf("%d bytes of the budget were not given back", used)
	}
}

func TestPipelinedRequestsOverlapAndTheirRepliesKeepOrder(t *testing.T) {
	h, address := startTestServer(t, 1<<20)
	socket := dial(t, address)
	send(t, socket, frame(keyDeferred, 1, []byte("a")), frame(keyPipelinedEcho, 2, []byte("b")),
		frame(keyDeferred, 3, []byte("c")), frame(keyEcho, 4, []byte("d")))
	first, third := <-h.deferred, <-h.deferred
	third()
	if started := len(h.served); started != 3 {
		t.Fatalf("%d requests started while the first waits, want the 3 before the barrier", started)
	}
	first()
	for i, body := range []string{"a", "b", "c", "d"} {
		expectReply(t, socket, int32(i+1), []byte(body))
	}
}

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	_, address := startTestServer(t, 1<<20)
	bystander := dial(t, address)
	tooLarge := frame(keyEcho, 1, nil)
	binary.BigEndian.PutUint32(tooLarge, testFrameLimit+1)
	longClientID := frame(keyEcho, 1, nil)
	binary.BigEndian.PutUint16(longClientID[12:], 500)
	for name, bad := range map[string][]byte{
		"negative size": {0xff, 0xff, 0xff, 0xff}, "no room for a header": {0, 0, 0, 2, 0, 0}, "over the limit": tooLarge,
		"unknown key": frame(9999, 1, nil), "cut header": longClientID, "a panic": frame(keyPanic, 1, nil),
		"HTTP": []byte("GET / HTTP/1.1\r\n\r\n"),
	} {
		socket := dial(t, address)
		send(t, socket, frame(keyPipelinedEcho, 7, []byte(name)), bad)
		expectReply(t, socket, 7, []byte(name))
		if _, _, err := readFrame(socket); !errors.Is(err, io.EOF) {
			t.Errorf("%s: got %v, want the connection closed", name, err)
		}
		send(t, bystander, frame(keyEcho, 8, nil))
		expectReply(t, bystander, 8, nil)
	}
}

func TestFramesLargerThanTheBudgetAllComplete(t *testing.T) {
	_, address := startTestServer(t, 100<<10)
	body := randomBytes(rand.New(rand.NewPCG(3, 4)), 2<<20)
	var clients sync.WaitGroup
	for range 8 {
		socket := dial(t, address)
		clients.Go(func() {
			send(t, socket, frame(keyEcho, 1, body))
			expectReply(t, socket, 1, body)
		})
	}
	clients.Wait()
}

func TestCloseEndsConnectionsThatWaitForReplies(t *testing.T) {
	h := &testHandler{deferred: make(chan func(), 1)}
	closed := make(chan struct{})
	server, address := listen(t, func(c *Conn) Handler {
		c.OnClose(func() { close(closed) })
		return h
	})
	send(t, dial(t, address), frame(keyDeferred, 1, nil), frame(keyEcho, 2, nil))
	late := <-h.deferred
	server.Close()
	<-closed
	late()
	if n := server.Connections(); n != 0 {
		t.Errorf("%d connections are left", n)
	}
}

func TestClientDialsAgainAfterACancelledRequest(t *testing.T) {
	h, address := startTestServer(t, 1<<20)
	client := NewClient(DialTCP, address, "test")
	defer client.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-h.deferred; cancel() }()
	if _, err := client.Request(ctx, &Private{APIKey: keyDeferred}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	for _, size := range []int{0, 100, 1 << 20} {
		body := bytes.Repeat([]byte{7}, size)
		resp, err := client.Request(t.Context(), &Private{APIKey: keyEcho, Body: body})
		if err != nil || !bytes.Equal(resp.(*Private).Body, body) {
			t.Fatalf("an echo of %d bytes failed: %v", size, err)
		}
	}
}

func TestAServerThatStopsResetsItsNewConnections(t *testing.T) {
	accepted := make(chan struct{})
	server, address := listen(t, func(*Conn) Handler {
		close(accepted)
		return &testHandler{}
	})
	socket := dial(t, address)
	<-accepted
	server.Close()
	if _, err := socket.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
		t.Fatalf("the client read %v, which franz-go would not retry", err)
	}
}
