package client

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// A store's format is told from its first bytes, as Java tells JKS from PKCS12 whatever type is named.
var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	pemBlock = regexp.MustCompile(`-----BEGIN ([A-Z ]+)-----([^-]*)-----END [A-Z ]+-----`)
)

// readTrustStore returns nil for the system's authorities.
func readTrustStore(r *Reader) *x509.CertPool {
	key, data := readStore(r, "ssl.truststore", "ssl.truststore.certificates")
	password := r.String("ssl.truststore.password", "")
	if data == nil {
		return nil
	}
	certificates, err := trusted(data, password)
	if err == nil && len(certificates) == 0 {
		err = errors.New("it holds none")
	}
	if err != nil {
		r.Failf(key, "cannot read certificates: %v", err)
	}
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

func readKeyStore(r *Reader) []tls.Certificate {
	key, data := readStore(r, "ssl.keystore", "ssl.keystore.key")
	data = append(data, r.String("ssl.keystore.certificate.chain", "")...)
	password := r.String("ssl.keystore.password", "")
	keyPassword := r.String("ssl.key.password", password)
	if data == nil {
		return nil
	}
	certificate, err := identity(data, password, keyPassword)
	if err != nil {
		r.Failf(key, "cannot read a key and its certificate: %v", err)
	}
	return []tls.Certificate{certificate}
}

// readStore returns a store's bytes, from a file or from a property, and the key that gave them.
func readStore(r *Reader, prefix, inlineKey string) (key string, data []byte) {
	r.Choice(prefix+".type", "JKS", "PKCS12", "PEM")
	path, inline := r.String(prefix+".location", ""), r.String(inlineKey, "")
	if path == "" {
		return inlineKey, append(data, inline...)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		r.Failf(prefix+".location", "%v", err)
	}
	return prefix + ".location", data
}

// unfoldPEM puts back the line breaks that a .properties file takes out.
func unfoldPEM(data []byte) (text []byte) {
	for _, block := range pemBlock.FindAllSubmatch(data, -1) {
		text = pemBlock.Expand(text, []byte("-----BEGIN $1-----\n$2\n-----END $1-----\n"), block[0], pemBlock.FindSubmatchIndex(block[0]))
	}
	return text
}

func trusted(data []byte, password string) ([]*x509.Certificate, error) {
	var der []byte
	switch text := unfoldPEM(data); {
	case text != nil:
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				der = append(der, block.Bytes...)
			}
		}
	case bytes.HasPrefix(data, jksMagic):
		store := keystore.New()
		if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
			return nil, fmt.Errorf("is ssl.truststore.password right? %w", err)
		}
		for _, alias := range store.Aliases() {
			if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
				der = append(der, entry.Certificate.Content...)
			}
		}
	default:
		return pkcs12.DecodeTrustStore(data, password)
	}
	return x509.ParseCertificates(der)
}

func identity(data []byte, password, keyPassword string) (c tls.Certificate, err error) {
	if text := unfoldPEM(data); text != nil {
		if bytes.Contains(text, []byte("ENCRYPTED PRIVATE KEY")) {
			return c, errors.New("an encrypted PEM key is not supported; use a PKCS12 store, or decrypt the key with openssl pkey")
		}
		return tls.X509KeyPair(text, text)
	}
	if bytes.HasPrefix(data, jksMagic) {
		return jksIdentity(data, password, keyPassword)
	}
	key, leaf, chain, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return c, err
	}
	c = tls.Certificate{PrivateKey: key, Certificate: [][]byte{leaf.Raw}}
	for _, link := range chain {
		c.Certificate = append(c.Certificate, link.Raw)
	}
	return c, nil
}

func jksIdentity(data []byte, password, keyPassword string) (c tls.Certificate, err error) {
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return c, err
	}
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, []byte(keyPassword))
		if err != nil {
			return c, err
		}
		for _, link := range entry.CertificateChain {
			c.Certificate = append(c.Certificate, link.Content)
		}
		c.PrivateKey, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey)
		return c, err
	}
	return c, errors.New("it holds no private key")
}
