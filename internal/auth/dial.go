package auth

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Dialer opens connections that are encrypted and logged in. Either part may be nil.
type Dialer struct {
	Connect   wire.Dialer
	TLS       func() *tls.Config // as from ClientTLS
	Mechanism sasl.Mechanism
}

// Open returns a connection that is ready for requests, until its session ends.
func (d Dialer) Open(ctx context.Context, address string) (net.Conn, error) {
	socket, err := d.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	c := d.secure(socket, address)
	if err := c.prepare(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c.Conn, nil
}

// Dial is a wire.Dialer for a user who has one request under way at a time, and writes it whole. The login comes with the
// first request, so that a probe of the port makes none, and again with any that finds the session nearly over.
func (d Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	socket, err := d.Connect(ctx, address)
	if err != nil || d.TLS == nil && d.Mechanism == nil {
		return socket, err
	}
	return d.secure(socket, address), nil
}

func (d Dialer) secure(socket net.Conn, address string) *renewingConn {
	c := &renewingConn{Conn: socket, socket: socket, address: address, mechanism: d.Mechanism}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if d.TLS != nil {
		host, _, _ := net.SplitHostPort(address)
		c.Conn = tls.Client(socket, ForHost(d.TLS(), host))
	}
	return c
}

type renewingConn struct {
	net.Conn
	socket    net.Conn // beneath TLS
	address   string
	mechanism sasl.Mechanism
	ctx       context.Context // ends with Close
	cancel    context.CancelFunc

	isPrepared bool
	renewAt    time.Time // zero for never
}

func (c *renewingConn) Write(request []byte) (int, error) {
	if !c.isPrepared || !c.renewAt.IsZero() && time.Now().After(c.renewAt) {
		if err := c.prepare(c.ctx); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(request)
}

// Close does not take leave in TLS, which could block.
func (c *renewingConn) Close() error {
	c.cancel()
	return c.socket.Close()
}

func (c *renewingConn) prepare(ctx context.Context) error {
	if secure, ok := c.Conn.(*tls.Conn); ok {
		if err := secure.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("no TLS connection to %s: %w", c.address, err)
		}
	}
	if c.mechanism != nil {
		began := time.Now()
		lifetime, err := LogIn(ctx, c.Conn, c.address, c.mechanism)
		if err != nil {
			return fmt.Errorf("cannot log in to %s with %s: %w", c.address, c.mechanism.Name(), err)
		}
		if c.renewAt = (time.Time{}); lifetime > 0 {
			c.renewAt = began.Add(lifetime / 2)
		}
	}
	c.isPrepared = true
	return nil
}

// LogIn logs in on a connection that has no request under way. It returns the session's lifetime, or 0 for no limit.
func LogIn(ctx context.Context, socket net.Conn, address string, mechanism sasl.Mechanism) (time.Duration, error) {
	session, message, err := mechanism.Authenticate(ctx, address)
	if err != nil {
		return 0, err
	}
	client := wire.ClientOn(socket, address, "klamm")
	resp, err := client.Request(ctx, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()})
	if err != nil {
		return 0, err
	}
	if offer := resp.(*kmsg.SASLHandshakeResponse); offer.ErrorCode != 0 {
		return 0, protocol.Errorf(kerr.TypedErrorForCode(offer.ErrorCode), "the listener's mechanisms are [%s]", strings.Join(offer.SupportedMechanisms, ", "))
	}
	for {
		if resp, err = client.Request(ctx, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}); err != nil {
			return 0, err
		}
		answer := resp.(*kmsg.SASLAuthenticateResponse)
		if answer.ErrorCode != 0 {
			if answer.ErrorMessage == nil {
				return 0, kerr.ErrorForCode(answer.ErrorCode)
			}
			return 0, protocol.Errorf(kerr.TypedErrorForCode(answer.ErrorCode), "%s", *answer.ErrorMessage)
		}
		var isDone bool
		if isDone, message, err = session.Challenge(answer.SASLAuthBytes); err != nil {
			return 0, err
		}
		if isDone && len(message) == 0 {
			return time.Duration(min(answer.SessionLifetimeMillis, 1<<40)) * time.Millisecond, nil
		}
	}
}
