package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// keptRequestBytes is the largest request buffer that a client holds on to.
	keptRequestBytes = 16 << 10
	// trustedReplyBytes is the memory that a reply gets for its announcement alone.
	trustedReplyBytes = 16 << 20
)

// Dialer opens a connection to a node.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// DialTCP is the plain Dialer.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// Client sends requests to one node, one at a time. It dials when it has no connection, and drops the
// connection on any error. It is not safe for concurrent use: end a request through its context.
type Client struct {
	dial      Dialer
	address   string
	formatter *kmsg.RequestFormatter

	socket        net.Conn
	correlationID int32
	request       []byte
	reply         *Buffer
}

// NewClient returns a client that has not dialled yet.
func NewClient(dial Dialer, address, clientID string) *Client {
	return &Client{dial: dial, address: address, formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID))}
}

// ClientOn returns a client of a connection that is open already. After an error it is of no more use.
func ClientOn(socket net.Conn, peer, clientID string) *Client {
	return NewClient(func(context.Context, string) (net.Conn, error) { return socket, nil }, peer, clientID)
}

// Address returns where the client dials.
func (c *Client) Address() string { return c.address }

// Request sends req at the version that it names. Byte slices in the reply are valid until the next call.
func (c *Client) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.socket == nil {
		socket, err := c.dial(ctx, c.address)
		if err != nil {
			return nil, err
		}
		c.socket = socket
	}
	socket := c.socket
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	resp, err := c.exchange(req)
	if interrupted := !stop(); interrupted || err != nil {
		c.Close()
		if interrupted && err != nil {
			err = ctx.Err()
		}
	}
	return resp, err
}

func (c *Client) exchange(req kmsg.Request) (kmsg.Response, error) {
	c.correlationID++
	frame := c.formatter.AppendRequest(c.request[:0], req, c.correlationID)
	if frame == nil {
		return nil, errors.New("the request holds a string too long for its version")
	}
	if cap(frame) <= keptRequestBytes {
		c.request = frame
	}
	if _, err := c.socket.Write(frame); err != nil {
		return nil, err
	}
	body, err := c.readReply()
	if err != nil {
		return nil, err
	}
	r := kbin.Reader{Src: body}
	if replyHasTags(req.Key(), req.GetVersion()) {
		SkipTags(&r)
	}
	resp := req.ResponseKind()
	if err := errors.Join(r.Complete(), resp.ReadFrom(r.Src)); err != nil {
		return nil, fmt.Errorf("malformed reply from %s: %w", c.address, err)
	}
	return resp, nil
}

// readReply returns what follows the correlation id.
func (c *Client) readReply() ([]byte, error) {
	const headBytes = sizeBytes + 4
	if c.reply != nil {
		c.reply.Release()
	}
	c.reply = NewBuffer(bufferSlackBytes)
	got := c.reply.Bytes[:cap(c.reply.Bytes)]
	n, err := io.ReadAtLeast(c.socket, got, headBytes)
	if err != nil {
		return nil, err
	}
	total := sizeBytes + int(int32(binary.BigEndian.Uint32(got)))
	if total < n || int32(binary.BigEndian.Uint32(got[sizeBytes:])) != c.correlationID {
		return nil, fmt.Errorf("%s does not answer in Kafka's protocol", c.address)
	}
	for n < total {
		if total > cap(got) {
			grown := NewBuffer(min(total, max(trustedReplyBytes, largeFrameGrowth*n)))
			got = append(grown.Bytes, got[:n]...)
			c.reply.Release()
			c.reply = grown
		}
		more, err := io.ReadFull(c.socket, got[n:min(total, cap(got))])
		if n += more; err != nil {
			return nil, err
		}
	}
	return got[headBytes:total], nil
}

// KeepReply makes the bytes of the last reply valid for good.
func (c *Client) KeepReply() { c.reply = nil }

// IsConnected reports whether the last request has left a connection open.
func (c *Client) IsConnected() bool { return c.socket != nil }

// Close drops the connection. A later request dials again.
func (c *Client) Close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}
