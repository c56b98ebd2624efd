package wire

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// scripted is a peer that sends what it was given, and then leaves.
type scripted struct {
	net.Conn
	io.Reader
}

func (s scripted) Read(p []byte) (int, error) { return s.Reader.Read(p) }
func (scripted) Write(p []byte) (int, error)  { return len(p), nil }

// bodyKeeper takes every key.
type bodyKeeper struct {
	budget *Budget
	bodies [][]byte
}

func (k *bodyKeeper) Route(int16) (Route, bool) {
	return Route{MaxFrameBytes: 1 << 20, Budget: k.budget}, true
}

func (k *bodyKeeper) Serve(call *Call) error {
	k.bodies = append(k.bodies, bytes.Clone(call.Body))
	return nil
}

// FuzzFrames expects the bodies of a stream's leading whole frames, however it is cut into reads, and no memory kept.
func FuzzFrames(f *testing.F) {
	tagged := new(kmsg.RequestFormatter).AppendRequest(nil, &kmsg.MetadataRequest{Version: 12}, 1)
	for _, seed := range [][]byte{nil, tagged, tagged[:9], frame(keyEcho, 1, make([]byte, 40<<10)), {0xff, 0xff, 0xff, 0xff}, []byte("GET / HTTP/1.1")} {
		f.Add(append(frame(keyEcho, 1, []byte("first")), seed...), len(seed)%2 == 0)
	}
	f.Fuzz(func(t *testing.T, stream []byte, byBytes bool) {
		var want [][]byte
		for r := (kbin.Reader{Src: stream}); ; {
			var call Call
			if whole := r.Span(int(r.Int32())); len(whole) < minHeaderBytes || len(whole) > 1<<20 || call.parse(whole) != nil {
				break
			}
			want = append(want, call.Body)
		}
		peer := scripted{Reader: bytes.NewReader(stream)}
		if byBytes {
			peer.Reader = iotest.OneByteReader(peer.Reader)
		}
		keeper := &bodyKeeper{budget: NewBudget(1 << 10)}
		server := NewServer(nil, slog.New(slog.DiscardHandler))
		defer server.Close()
		c := server.newConn("TEST", peer)
		for call := (&Call{Conn: c}); c.serveNext(keeper, call) == nil; {
		}
		if !reflect.DeepEqual(keeper.bodies, want) || keeper.budget.UsedBytes() != 0 {
			t.Fatalf("served %d frames, want %d; %d bytes are still held", len(keeper.bodies), len(want), keeper.budget.UsedBytes())
		}
	})
}

// FuzzElements expects that no request which passes the count decodes to many more elements.
func FuzzElements(f *testing.F) {
	eachRequest(1, func(req kmsg.Request) {
		if req.GetVersion() == req.MaxVersion() {
			f.Add(req.Key(), req.GetVersion(), req.AppendTo(nil))
		}
	})
	f.Fuzz(func(t *testing.T, key, version int16, body []byte) {
		req := kmsg.RequestForKey(key)
		if req == nil || strings.HasPrefix(kmsg.NameForKey(key), "Streams") || version < 0 || version > req.MaxVersion() {
			return
		}
		req.SetVersion(version)
		const limit, perShortTag = 1000, 64
		c := countElements(key, version, body, limit)
		if c.count > limit || req.ReadFrom(body) != nil {
			return
		}
		if got := elementsOf(reflect.ValueOf(req).Elem()); !c.Ok() || got > c.count && !req.IsFlexible() || got > perShortTag*c.count {
			t.Fatalf("counted %d elements of %d; the walk ended well: %t", c.count, got, c.Ok())
		}
	})
}

// FuzzReplies gives a node's client any bytes for a reply.
func FuzzReplies(f *testing.F) {
	good, _ := replyHeader{correlationID: 1, hasTags: true}.appendReply(nil, &kmsg.MetadataResponse{Version: 12})
	for _, seed := range [][]byte{good, good[:10], {0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 1}, {0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		client := NewClient(nil, "peer", "test")
		client.socket = scripted{Reader: bytes.NewReader(stream)}
		_, err := client.exchange(&kmsg.MetadataRequest{Version: 12})
		if err != nil && bytes.Equal(stream, good) || cap(client.reply.Bytes) > 2*(largeFrameGrowth*len(stream)+trustedReplyBytes) {
			t.Fatalf("got %v and a buffer of %d bytes", err, cap(client.reply.Bytes))
		}
	})
}
