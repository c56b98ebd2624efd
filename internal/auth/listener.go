package auth

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"
)

// handshakeTimeout is how long a peer may take over TLS's handshake.
const handshakeTimeout = 10 * time.Second

// ListenerOptions describe one of a node's listeners.
type ListenerOptions struct {
	Protocol string
	// Settings returns the listener's settings as they are now, for a SASL mechanism or for "".
	Settings func(mechanism string) Settings
	Users    Users
	Logger   *slog.Logger
}

// Listener is how one listener learns who its peers are. It is safe for concurrent use.
type Listener struct {
	// TLS is nil on a listener that does not encrypt.
	TLS *Reloader
	// Mechanisms is empty on a listener without SASL.
	Mechanisms []string
	// FailureDelay is how long the answer to a failed login is held back.
	FailureDelay time.Duration

	rules      Rules
	users      Users
	plain      plainUsers
	tokens     *tokenChecker
	maxSession map[string]time.Duration // by mechanism; 0 for no limit
}

// NewListener reads a listener's settings and stores.
func NewListener(options ListenerOptions) (l *Listener, err error) {
	s := options.Settings("")
	l = &Listener{users: options.Users, FailureDelay: s.millis("connection.failed.authentication.delay.ms"), maxSession: map[string]time.Duration{}}
	if UsesTLS(options.Protocol) {
		if l.TLS, err = NewReloader(func() Settings { return options.Settings("") }, ServerTLS, options.Logger); err != nil {
			return nil, err
		}
		const rulesKey = "ssl.principal.mapping.rules"
		if l.rules, err = ParseRules(s(rulesKey)); err != nil {
			return nil, &SettingError{rulesKey, err}
		}
	}
	if !UsesSASL(options.Protocol) {
		return l, nil
	}
	const mechanismsKey = "sasl.enabled.mechanisms"
	l.Mechanisms = s.list(mechanismsKey)
	if len(l.Mechanisms) == 0 || slices.ContainsFunc(l.Mechanisms, func(name string) bool { return !slices.Contains(Mechanisms, name) }) {
		return nil, badSetting(mechanismsKey, "is %q, and must be among %s", s(mechanismsKey), strings.Join(Mechanisms, ", "))
	}
	for _, name := range l.Mechanisms {
		if err := l.enable(name, options.Settings(name), options.Logger); err != nil {
			return nil, fmt.Errorf("mechanism %s: %w", name, err)
		}
	}
	return l, nil
}

func (l *Listener) enable(mechanism string, s Settings, logger *slog.Logger) (err error) {
	l.maxSession[mechanism] = s.millis("connections.max.reauth.ms")
	switch mechanism {
	case Plain:
		l.plain, err = readPlainUsers(s)
	case OAuthBearer:
		l.tokens, err = newTokenChecker(s, logger)
	}
	return err
}

// Wrap returns the socket that yields the listener's connections, their handshakes still to be made.
func (l *Listener) Wrap(socket net.Listener) net.Listener {
	if l.TLS == nil {
		return socket
	}
	return tls.NewListener(socket, l.TLS.Server())
}

// Greet makes a new connection's handshake, if it has one, and returns the principal that it has before any login.
func (l *Listener) Greet(ctx context.Context, socket net.Conn) (principal string, err error) {
	secure, ok := socket.(*tls.Conn)
	if !ok {
		return Anonymous, nil
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		return "", err
	}
	certificates := secure.ConnectionState().PeerCertificates
	if len(certificates) == 0 || len(l.Mechanisms) > 0 {
		return Anonymous, nil
	}
	subject, err := Subject(certificates[0])
	if err != nil {
		return "", err
	}
	user, err := l.rules.User(subject)
	return Principal(user), err
}

// Authenticates reports whether every peer has to prove who it is.
func (l *Listener) Authenticates() bool {
	if l.TLS != nil && l.TLS.Current().ClientAuth == tls.RequireAndVerifyClientCert {
		return true
	}
	return len(l.Mechanisms) > 0 && (l.tokens == nil || l.tokens.keys != nil)
}

// Begin starts a login, or returns nil if the mechanism is not enabled.
func (l *Listener) Begin(mechanism string) Exchange {
	if !slices.Contains(l.Mechanisms, mechanism) {
		return nil
	}
	if scram, ok := SCRAMNamed(mechanism); ok {
		return &scramExchange{mechanism: scram, users: l.users}
	}
	if mechanism == Plain {
		return l.plain
	}
	return &oauthExchange{checker: l.tokens}
}

// Lifetime returns how long a session lasts before its client must log in again, or 0 for ever.
func (l *Listener) Lifetime(mechanism string, session *Session) time.Duration {
	limit := l.maxSession[mechanism]
	if session.Expires.IsZero() {
		return limit
	}
	left := max(time.Until(session.Expires), time.Second) // the allowance for a clock's skew lets a spent token in
	if limit > 0 {
		return min(limit, left)
	}
	return left
}

// SCRAMs returns the SCRAM mechanisms that are enabled.
func (l *Listener) SCRAMs() []SCRAM {
	return slices.DeleteFunc(slices.Clone(SCRAMs), func(s SCRAM) bool { return !slices.Contains(l.Mechanisms, s.String()) })
}

// HasPasswords reports whether some mechanism of the listener's takes a user's name and password.
func (l *Listener) HasPasswords() bool { return l.plain != nil || len(l.SCRAMs()) > 0 }

// CheckPassword reports whether a user could log in to the listener with a password.
func (l *Listener) CheckPassword(user, password string) bool {
	return l.plain.check(user, password) || slices.ContainsFunc(l.SCRAMs(), func(s SCRAM) bool { return s.Check(l.users(user), password) })
}
