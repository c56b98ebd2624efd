package auth

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"strings"
)

// TLSKeys lists the settings that ClientTLS and ServerTLS read, but for ssl.client.auth.
var TLSKeys = strings.Fields(`
	ssl.cipher.suites ssl.enabled.protocols ssl.endpoint.identification.algorithm ssl.key.password
	ssl.keystore.certificate.chain ssl.keystore.key ssl.keystore.location ssl.keystore.password
	ssl.truststore.certificates ssl.truststore.location ssl.truststore.password`)

const clientAuthKey = "ssl.client.auth"

// readTLS returns what both ends of a connection share. The trust store is in RootCAs.
func readTLS(s Settings) (c *tls.Config, err error) {
	c = &tls.Config{MinVersion: tls.VersionTLS12}
	if c.RootCAs, err = readTrustStore(s); err != nil {
		return nil, err
	}
	if c.Certificates, err = readKeyStore(s); err != nil {
		return nil, err
	}
	if enabled := s.list("ssl.enabled.protocols"); len(enabled) > 0 {
		switch v12, v13 := slices.Contains(enabled, "TLSv1.2"), slices.Contains(enabled, "TLSv1.3"); {
		case !v12 && !v13:
			return nil, badSetting("ssl.enabled.protocols", "must include TLSv1.2 or TLSv1.3")
		case !v12:
			c.MinVersion = tls.VersionTLS13
		case !v13:
			c.MaxVersion = tls.VersionTLS12
		}
	}
	for _, name := range s.list("ssl.cipher.suites") {
		i := slices.IndexFunc(tls.CipherSuites(), func(suite *tls.CipherSuite) bool { return suite.Name == name })
		if i < 0 {
			return nil, badSetting("ssl.cipher.suites", "%s is not supported", name)
		}
		c.CipherSuites = append(c.CipherSuites, tls.CipherSuites()[i].ID)
	}
	return c, nil
}

// ServerTLS returns a listener's configuration.
func ServerTLS(s Settings) (*tls.Config, error) {
	c, err := readTLS(s)
	if err != nil {
		return nil, err
	}
	if len(c.Certificates) == 0 {
		return nil, badSetting(keyStoreKey, "must be set, or else ssl.keystore.key and ssl.keystore.certificate.chain")
	}
	c.ClientCAs, c.RootCAs = c.RootCAs, nil
	c.ClientAuth = map[string]tls.ClientAuthType{"required": tls.RequireAndVerifyClientCert, "requested": tls.VerifyClientCertIfGiven}[s(clientAuthKey)]
	if c.ClientAuth != tls.NoClientCert && c.ClientCAs == nil {
		return nil, badSetting(trustStoreKey, "must be set with %s, or every public authority could vouch for a client", clientAuthKey)
	}
	c.SessionTicketsDisabled = true // so that every connection is judged by the present trust store
	return c, nil
}

// ClientTLS returns a client's configuration, for ForHost. With ssl.endpoint.identification.algorithm empty, the
// server's chain is checked and its name is not.
func ClientTLS(s Settings) (*tls.Config, error) {
	c, err := readTLS(s)
	if err != nil {
		return nil, err
	}
	c.InsecureSkipVerify = s("ssl.endpoint.identification.algorithm") == ""
	return c, nil
}

// ForHost returns a client's configuration for one server. It does its own checking, because Java takes the common
// name of a certificate that lists no host, and many of Kafka's users have such certificates.
func ForHost(client *tls.Config, host string) *tls.Config {
	c, checksName := client.Clone(), !client.InsecureSkipVerify
	c.ServerName, c.InsecureSkipVerify = host, true
	c.VerifyConnection = func(state tls.ConnectionState) error {
		leaf := *state.PeerCertificates[0]
		options := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := leaf.Verify(options)
		if len(leaf.DNSNames) == 0 && net.ParseIP(host) == nil {
			leaf.DNSNames = []string{leaf.Subject.CommonName}
		}
		if err == nil && checksName {
			err = leaf.VerifyHostname(host)
		}
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return c
}
