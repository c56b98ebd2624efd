package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// addTLSListener gives the first node a second listener, with a certificate that it has signed itself.
func (c *cluster) addTLSListener() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "bench"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	signed, signErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secret, secretErr := x509.MarshalPKCS8PrivateKey(key)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})

	node := c.Node(1)
	keyFile := filepath.Join(node.Dir, "key.pem")
	c.certificateFile = filepath.Join(node.Dir, "certificate.pem")
	c.secureAddress, err = c.AddListener(1, "SSL", "SSL")
	node.Properties["ssl.keystore.type"], node.Properties["ssl.keystore.location"] = "PEM", keyFile
	return errors.Join(err, signErr, secretErr, os.WriteFile(c.certificateFile, certificate, 0o600),
		os.WriteFile(keyFile, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), certificate...), 0o600))
}
