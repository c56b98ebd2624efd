package client

import (
	"crypto/tls"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-io/klamm/internal/auth"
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
