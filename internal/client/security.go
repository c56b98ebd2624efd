package client

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/wire"
)

// security is how connections are protected. Either part may be nil.
type security struct {
	tls       *tls.Config
	mechanism sasl.Mechanism
}

func readSecurity(r *Reader) (s security) {
	protocol := r.Choice("security.protocol", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
	var err error
	if auth.UsesTLS(protocol) {
		r.Choice("ssl.keystore.type", "JKS", "PKCS12", "PEM") // a store's own bytes say which it is
		r.Choice("ssl.truststore.type", "JKS", "PKCS12", "PEM")
		values := readAll(r, auth.TLSKeys)
		values["ssl.endpoint.identification.algorithm"] = r.Choice("ssl.endpoint.identification.algorithm", "https", "")
		s.tls, err = auth.ClientTLS(func(key string) string { return values[key] })
		failSetting(r, err)
	}
	if auth.UsesSASL(protocol) {
		if !r.Has("sasl.mechanism") {
			r.Failf("sasl.mechanism", "its default, GSSAPI, is not supported; set one of %s", strings.Join(auth.Mechanisms, ", "))
		}
		values := readAll(r, auth.LoginKeys)
		s.mechanism, err = auth.ClientMechanism(r.Choice("sasl.mechanism", auth.Mechanisms...), func(key string) string { return values[key] })
		failSetting(r, err)
	}
	return s
}

func readAll(r *Reader, keys []string) map[string]string {
	values := map[string]string{}
	for _, key := range keys {
		values[key] = r.String(key, "")
	}
	return values
}

func failSetting(r *Reader, err error) {
	if fault, ok := errors.AsType[*auth.SettingError](err); ok {
		r.Failf(fault.Key, "%w", fault.Err)
	}
}

// ToolDialer returns the dialer, for a wire.Client, that encrypts and logs in as a client's properties say, over the
// connections that connect makes. It reads no other property.
func ToolDialer(properties Properties, connect wire.Dialer) (wire.Dialer, error) {
	r := NewReader(properties)
	s := readSecurity(r)
	d := auth.Dialer{Connect: connect, Mechanism: s.mechanism}
	if s.tls != nil {
		d.TLS = func() *tls.Config { return s.tls }
	}
	return d.Dial, r.Err()
}

// Dialer is ToolDialer for a link, whose properties come from a request. A token from a file is refused: it would
// have a broker send any of its files to a server of the caller's choice.
func Dialer(properties Properties, connect wire.Dialer) (wire.Dialer, error) {
	if p, _ := properties.Lookup("sasl.oauthbearer.token.endpoint.url"); strings.HasPrefix(strings.ToLower(strings.TrimSpace(p.Value)), "file:") {
		return nil, p.Errorf("a link cannot take its token from a file; give a provider's URL and client credentials")
	}
	return ToolDialer(properties, connect)
}

// ForLink returns the properties that Dialer acts on, and gives notice of each other one.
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
