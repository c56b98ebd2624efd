package node

import (
	"slices"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
)

// NeedsLogin reports whether clients anywhere in the cluster must say who they are. The console reaches the brokers
// as this node, so it would otherwise be a way around that.
func (n *Node) NeedsLogin() bool {
	for _, l := range n.config.Listeners {
		if secured := n.security.listeners[l.Name]; secured.HasPasswords() || !l.Controller && secured.Authenticates() {
			return true
		}
	}
	for b := range n.image().Brokers() {
		// A controller cannot tell whether a broker's TLS listener asks for certificates.
		if slices.ContainsFunc(b.Endpoints, func(e metadata.Endpoint) bool {
			return auth.UsesSASL(e.Protocol) || n.broker == nil && auth.UsesTLS(e.Protocol)
		}) {
			return true
		}
	}
	return false
}

// CheckPassword reports whether a user could log in with a password, by PLAIN or by SCRAM. A node that is only a
// controller does not know which SCRAM mechanisms the brokers enable, and takes both.
func (n *Node) CheckPassword(user, password string) bool {
	for _, l := range n.security.listeners {
		if l.CheckPassword(user, password) {
			return true
		}
	}
	return n.broker == nil && slices.ContainsFunc(auth.SCRAMs, func(s auth.SCRAM) bool { return s.Check(n.User(user), password) })
}

// User returns a user's SCRAM credentials.
func (n *Node) User(name string) metadata.User { return n.image().User(name) }
