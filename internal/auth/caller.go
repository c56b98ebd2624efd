// Package auth says who a peer is and what it may do: TLS, SASL, the matching of ACLs, and quotas.
package auth

import (
	"net"
	"strings"
)

const (
	// Anonymous is the principal of whoever has not been asked who they are.
	Anonymous = userPrefix + "ANONYMOUS"
	// Self is the principal with which a node reaches its own controller. It may do everything, and no login gives it.
	Self = "Klamm:self"

	userPrefix = "User:"
)

// Caller is who sends a request, and from where.
type Caller struct {
	Principal string `cbor:"1,keyasint"`
	// Host is an IP address without a port.
	Host string `cbor:"2,keyasint"`
}

// Principal returns the principal of a user.
func Principal(user string) string { return userPrefix + user }

// User returns the principal's name without its type.
func (c Caller) User() string { return strings.TrimPrefix(c.Principal, userPrefix) }

// KnownConn is the served end of a connection within the process. Its caller needs no login.
type KnownConn struct {
	net.Conn
	Caller Caller
}

// Pipe returns the two ends of a connection within the process.
func Pipe(caller Caller) (client net.Conn, served *KnownConn) {
	client, server := net.Pipe()
	return client, &KnownConn{Conn: server, Caller: caller}
}
