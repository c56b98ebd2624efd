package client

import (
	"crypto/tls"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/wire"
)

// LinkDialer returns the dialer that encrypts and logs in as a link's properties say, over the connections that connect
// makes. They come from a request, so a token from a file is refused: it would have a broker send any of its files to a
// server of the caller's choice.
func LinkDialer(properties Properties, connect wire.Dialer) (wire.Dialer, error) {
	if p, _ := properties.Lookup("sasl.oauthbearer.token.endpoint.url"); strings.HasPrefix(strings.ToLower(strings.TrimSpace(p.Value)), "file:") {
		return nil, p.Errorf("a link cannot take its token from a file; give a provider's URL and client credentials")
	}
	r := NewReader(properties)
	s := readSecurity(r)
	d := auth.Dialer{Connect: connect, Mechanism: s.mechanism}
	if s.tls != nil {
		d.TLS = func() *tls.Config { return s.tls }
	}
	return d.Dial, r.Err()
}

// ForLink returns the properties that LinkDialer acts on, and gives notice of each other one.
func ForLink(properties Properties, notice func(string)) map[string]string {
	r := NewReader(properties)
	readSecurity(r) // a fault is for the brokers to find, since the stores are theirs
	kept, known := map[string]string{}, knownKeys()
	for _, p := range properties {
		switch {
		case r.asked[p.Key]:
			kept[p.Key] = p.Value
		case slices.Contains(known, p.Key):
			notice(p.Errorf("a link takes only the properties of TLS and SASL that its security.protocol uses, so this one is left out").Error())
		default:
			notice(Unknown(p, known).Error() + " (left out)")
		}
	}
	return kept
}
