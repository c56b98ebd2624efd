package api

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// login is where a connection stands in SASL. It is zero on one that needs no login.
type login struct {
	listener *auth.Listener
	// exchange is set from a handshake to the end of its login. mechanism stays, and may not change.
	exchange  auth.Exchange
	mechanism string
	// user is who logged in first. Logging in again cannot make the connection another's.
	user string
	// expires is when the caller must have logged in again, or zero.
	expires time.Time
	// hasVersions is set once ApiVersions was answered. As in Kafka, it is only once before a login.
	hasVersions bool
}

// identify finds out who a new connection's peer is, as far as that takes no request.
func (c *conn) identify() error {
	if known, ok := c.Socket().(*auth.KnownConn); ok {
		c.caller, c.isLoggedIn = known.Caller, true
		return nil
	}
	c.caller.Host, _, _ = net.SplitHostPort(c.RemoteAddr().String())
	listener := c.Listeners[c.Listener()]
	principal, err := listener.Greet(c.Context(), c.Socket())
	if err != nil {
		return err
	}
	c.caller.Principal, c.isLoggedIn = principal, len(listener.Mechanisms) == 0
	if !c.isLoggedIn {
		c.login.listener = listener
		c.AwaitLogin(min(loginTimeout, c.maxWait))
	}
	return nil
}

// admit says why a connection with SASL may not make the present request now.
func (c *conn) admit() error {
	switch key := c.route.key; {
	case key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate:
	case !c.isLoggedIn && (c.login.hasVersions || c.login.exchange != nil):
		return fmt.Errorf("%s is out of place before a login", c.route.name())
	case !c.isLoggedIn:
		c.login.hasVersions = true
	case !c.login.expires.IsZero() && time.Now().After(c.login.expires):
		return fmt.Errorf("the session of %s has ended, and it did not log in again", c.caller.Principal)
	}
	return nil
}

func (c *conn) serveHandshake(call *wire.Call) error {
	decoded, err := call.Decode()
	if err != nil {
		return err
	}
	l, mechanism := &c.login, decoded.(*kmsg.SASLHandshakeRequest).Mechanism
	resp := &kmsg.SASLHandshakeResponse{Version: call.Version}
	if l.listener == nil || c.isLoggedIn && call.Version == 0 {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return call.Reply(resp)
	}
	exchange := l.listener.Begin(mechanism)
	switch resp.SupportedMechanisms = l.listener.Mechanisms; {
	case l.exchange != nil:
		resp.ErrorCode, resp.SupportedMechanisms = kerr.IllegalSaslState.Code, nil
		return c.refuseLogin(call, resp, errors.New("a second handshake came during a login"))
	case exchange == nil || l.mechanism != "" && l.mechanism != mechanism:
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return c.refuseLogin(call, resp, fmt.Errorf("the mechanism %.40q is not enabled, or not that of the first login", mechanism))
	}
	c.isLoggedIn, l.exchange, l.mechanism = false, exchange, mechanism
	if err := call.Reply(resp); err != nil || call.Version > 0 {
		return err
	}
	return c.exchangeTokens(call)
}

// exchangeTokens is the login of version 0, which has no way to report a failure but to close the connection.
func (c *conn) exchangeTokens(call *wire.Call) error {
	route, _ := c.Route(kmsg.SASLAuthenticate.Int16())
	for !c.isLoggedIn {
		message, err := c.ReadToken(route)
		if err != nil {
			return err
		}
		reply, _, err := c.step(message)
		if err != nil {
			return c.refuseLogin(call, nil, err)
		}
		c.WriteToken(reply)
	}
	return nil
}

func (c *conn) serveAuthenticate(call *wire.Call) error {
	decoded, err := call.Decode()
	if err != nil {
		return err
	}
	resp := &kmsg.SASLAuthenticateResponse{Version: call.Version}
	if c.login.exchange == nil {
		err := protocol.Errorf(kerr.IllegalSaslState, "No login is under way: the listener has no SASL, or SaslHandshake did not come first.")
		if resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err); c.isLoggedIn {
			return call.Reply(resp)
		}
		return c.refuseLogin(call, resp, err)
	}
	reply, lifetime, err := c.step(decoded.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
	if refusal, ok := errors.AsType[*auth.LoginError](err); ok {
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, &refusal.Message
	}
	if err != nil {
		return c.refuseLogin(call, resp, err)
	}
	resp.SASLAuthBytes, resp.SessionLifetimeMillis = reply, lifetime.Milliseconds()
	return call.Reply(resp)
}

// step passes one message to the mechanism, and logs the connection in if that was the last. Its error is a LoginError.
func (c *conn) step(message []byte) (reply []byte, lifetime time.Duration, err error) {
	l := &c.login
	reply, session, err := l.exchange.Step(c.Context(), message)
	if session == nil {
		return reply, 0, err
	}
	if l.user != "" && l.user != session.User {
		return nil, 0, &auth.LoginError{
			Message: "Authentication failed: a connection cannot change its user.", User: session.User, Cause: errors.New("the connection is of " + l.user),
		}
	}
	if l.user == "" { // a later login leaves the caller as it is, which may be one that a node acts for
		c.caller.Principal = auth.Principal(session.User)
		c.LoggedIn()
	}
	l.exchange, l.user, l.expires = nil, session.User, time.Time{}
	if lifetime = l.listener.Lifetime(l.mechanism, session); lifetime > 0 {
		l.expires = time.Now().Add(lifetime)
	}
	c.isLoggedIn = true
	return reply, lifetime, nil
}

// refuseLogin logs a failure, sends the reply, if there is one, after the listener's delay, and has the connection closed.
func (c *conn) refuseLogin(call *wire.Call, resp kmsg.Response, cause error) error {
	var user string
	if refusal, ok := errors.AsType[*auth.LoginError](cause); ok {
		user = fmt.Sprintf("%.300s", refusal.User)
	}
	c.logFailedLogin("mechanism", c.login.mechanism, "user", user, "cause", cause.Error())
	flow.Pause(c.Context(), c.login.listener.FailureDelay)
	if resp != nil {
		_ = call.Reply(resp) // the connection ends either way
	}
	return net.ErrClosed // which is not logged a second time
}

// refusePeer ends a connection whose TLS handshake failed, or whose certificate names no user.
func (c *conn) refusePeer(cause error) wire.Handler {
	if !errors.Is(cause, io.EOF) && !errors.Is(cause, syscall.ECONNRESET) && c.Context().Err() == nil { // else it only probed the port
		c.logFailedLogin("mechanism", "TLS", "cause", cause.Error())
	}
	c.Socket().Close()
	return refusedPeer{}
}

func (c *conn) logFailedLogin(args ...any) {
	if c.failedLogins.admits(c.caller.Host, time.Now()) {
		c.Logger.Info("login failed", append([]any{"listener", c.Listener(), "host", c.caller.Host}, args...)...)
	}
}

type refusedPeer struct{}

func (refusedPeer) Route(int16) (wire.Route, bool) { return wire.Route{}, false }
func (refusedPeer) Serve(*wire.Call) error         { return net.ErrClosed }
