package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/wire"
)

// UnreachableError says why an address took no connection, and what to do about it.
type UnreachableError struct {
	message string
	cause   error
}

func (e *UnreachableError) Error() string { return e.message }
func (e *UnreachableError) Unwrap() error { return e.cause }

func (s *settings) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, s.connectTimeout)
	defer cancel()
	if s.within != nil {
		return s.within(ctx, address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		cause := err
		if op, ok := errors.AsType[*net.OpError](err); ok {
			cause = op.Err
		}
		if slices.Contains(s.seeds, address) || slices.Contains(s.seeds, hostOf(address)) {
			return nil, &UnreachableError{fmt.Sprintf("cannot reach %s (%v); check that the server runs, and the address given", address, cause), err}
		}
		return nil, &UnreachableError{fmt.Sprintf("cannot reach %s (%v), the address that a broker advertises; check that it runs, and its advertised.listeners", address, cause), err}
	}
	if s.security.tls == nil {
		return conn, nil
	}
	secure := tls.Client(conn, auth.ForHost(s.security.tls, hostOf(address)))
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		advice := "check that this listener speaks TLS, or change security.protocol"
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			advice = "check ssl.truststore.location, and the names in the broker's certificate"
		}
		return nil, &UnreachableError{fmt.Sprintf("no TLS connection to %s (%v); %s", address, err, advice), err}
	}
	return secure, nil
}

// logIn opens a connection as franz-go would.
func (s *settings) logIn(ctx context.Context, address string) (net.Conn, error) {
	d := auth.Dialer{Mechanism: s.security.mechanism, Connect: func(ctx context.Context, address string) (net.Conn, error) {
		return s.dial(ctx, "tcp", address)
	}}
	return d.Dial(ctx, address)
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// explainSilence says why a bootstrap server did not answer the first request.
func (s *settings) explainSilence(ctx context.Context, address string, err error) error {
	if unreachable, ok := errors.AsType[*UnreachableError](err); ok {
		return unreachable
	}
	if fault, ok := errors.AsType[*auth.SettingError](err); ok {
		return fault
	}
	if _, ok := errors.AsType[*kerr.Error](err); ok && s.security.mechanism != nil {
		return fmt.Errorf("%s refused the login (%w); check security.protocol, sasl.mechanism and sasl.jaas.config", address, err)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.heard.Load(): // Kafka tells its versions once before a login, and not twice
		return s.explainRejection(address, err)
	case wire.IsZooKeeper(ctx, wire.DialTCP, address):
		return fmt.Errorf("%s is a ZooKeeper, and Klamm does not speak ZooKeeper's protocol; give a broker's address with --bootstrap-server", address)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%s takes connections and answers nothing, as a broker does until it reaches its controller quorum; read its log, and check the port", address)
	case s.security.tls != nil:
		return fmt.Errorf("%s did not answer (%w); if it wants a client certificate, set ssl.keystore.location", address, err)
	}
	return fmt.Errorf("%s does not answer in Kafka's protocol; check the port, and if it speaks TLS, set security.protocol=SSL in a --command-config file", address)
}

// explainRejection says why a server that told its versions would tell no more.
func (s *settings) explainRejection(address string, err error) error {
	if s.security.mechanism == nil {
		return fmt.Errorf("%s closed the connection, as a broker does that wants a login; set security.protocol, sasl.mechanism and sasl.jaas.config in a --command-config file", address)
	}
	return fmt.Errorf("%s: %w", address, err)
}

// heard is whether any server has answered in Kafka's protocol.
type heard struct{ atomic.Bool }

func (h *heard) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, _ int, _, _ time.Duration, err error) {
	if err == nil {
		h.Store(true)
	}
}

// outages gives notice once of each broker that stops taking connections.
type outages struct {
	notice func(string)
	down   sync.Map // by host and port
}

func (o *outages) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	key := fmt.Sprint(broker.Host, ":", broker.Port)
	if err == nil {
		o.down.Delete(key)
	} else if unreachable, ok := errors.AsType[*UnreachableError](err); ok && !errors.Is(err, context.Canceled) {
		if _, told := o.down.LoadOrStore(key, true); !told {
			o.notice(unreachable.Error())
		}
	}
}
