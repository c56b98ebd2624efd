package client

import (
	"crypto/tls"
	"crypto/x509"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// security is how connections are protected. Either part may be nil.
type security struct {
	tls       *tls.Config
	mechanism sasl.Mechanism
}

func readSecurity(r *Reader) (s security) {
	protocol := r.Choice("security.protocol", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
	if strings.HasSuffix(protocol, "SSL") {
		s.tls = readTLS(r)
	}
	if strings.HasPrefix(protocol, "SASL") {
		s.mechanism = readSASL(r)
	}
	return s
}

func readTLS(r *Reader) *tls.Config {
	c := &tls.Config{RootCAs: readTrustStore(r), Certificates: readKeyStore(r), MinVersion: tls.VersionTLS12}
	if enabled := r.List("ssl.enabled.protocols"); len(enabled) > 0 {
		switch v12, v13 := slices.Contains(enabled, "TLSv1.2"), slices.Contains(enabled, "TLSv1.3"); {
		case !v12 && !v13:
			r.Failf("ssl.enabled.protocols", "must include TLSv1.2 or TLSv1.3")
		case !v12:
			c.MinVersion = tls.VersionTLS13
		case !v13:
			c.MaxVersion = tls.VersionTLS12
		}
	}
	for _, name := range r.List("ssl.cipher.suites") {
		i := slices.IndexFunc(tls.CipherSuites(), func(suite *tls.CipherSuite) bool { return suite.Name == name })
		if i < 0 {
			r.Failf("ssl.cipher.suites", "%s is not supported", name)
			break
		}
		c.CipherSuites = append(c.CipherSuites, tls.CipherSuites()[i].ID)
	}
	if r.Choice("ssl.endpoint.identification.algorithm", "https", "") == "" {
		c.InsecureSkipVerify = true // the host's name is not checked, but the chain still is
		c.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return c
}

var (
	jaasOption = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

func readSASL(r *Reader) sasl.Mechanism {
	const key = "sasl.jaas.config"
	if !r.Has("sasl.mechanism") {
		r.Failf("sasl.mechanism", "its default, GSSAPI, is not supported; set PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	}
	mechanism, jaas := r.Choice("sasl.mechanism", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"), r.String(key, "")
	options := map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(jaas, -1) {
		options[match[1]] = jaasEscape.ReplaceAllString(match[2]+match[3], "$1") + match[4]
	}
	user, password := options["username"], options["password"]
	if user == "" || password == "" {
		r.Failf(key, `must hold a login module with username="…" and password="…"`)
		return nil
	}
	class(r, key, strings.Fields(jaas)[0], map[string]bool{
		"org.apache.kafka.common.security.plain.PlainLoginModule": true,
		"org.apache.kafka.common.security.scram.ScramLoginModule": true,
	})
	auth := scram.Auth{User: user, Pass: password, IsToken: strings.EqualFold(options["tokenauth"], "true")}
	switch mechanism {
	case "SCRAM-SHA-256":
		return auth.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return auth.AsSha512Mechanism()
	}
	return plain.Auth{User: user, Pass: password}.AsMechanism()
}
