package auth

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// A store's format is told from its first bytes, as Java tells JKS from PKCS12 whatever type is named.
var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	pemBlock = regexp.MustCompile(`-----BEGIN ([A-Z ]+)-----([^-]*)-----END [A-Z ]+-----`)
)

const (
	keyStoreKey   = "ssl.keystore.location"
	trustStoreKey = "ssl.truststore.location"
)

// readTrustStore returns nil for the system's authorities.
func readTrustStore(s Settings) (*x509.CertPool, error) {
	key, data, err := readStore(s, trustStoreKey, "ssl.truststore.certificates")
	if key == "" || err != nil {
		return nil, err
	}
	certificates, err := trusted(data, s("ssl.truststore.password"))
	if err == nil && len(certificates) == 0 {
		err = errors.New("it holds none")
	}
	if err != nil {
		return nil, badSetting(key, "cannot read certificates: %w", err)
	}
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// readKeyStore returns one certificate with its key, or none.
func readKeyStore(s Settings) ([]tls.Certificate, error) {
	key, data, err := readStore(s, keyStoreKey, "ssl.keystore.key")
	if key == "" || err != nil {
		return nil, err
	}
	data = append(data, s("ssl.keystore.certificate.chain")...)
	password := s("ssl.keystore.password")
	certificate, err := identity(data, password, cmp.Or(s("ssl.key.password"), password))
	if err != nil {
		return nil, badSetting(key, "cannot read a key and its certificate: %w", err)
	}
	return []tls.Certificate{certificate}, nil
}

// readStore returns a store's bytes, from a file or from a setting, and the key that gave them, or "" if neither did.
func readStore(s Settings, fileKey, inlineKey string) (key string, data []byte, err error) {
	switch {
	case s(fileKey) != "":
		if data, err = os.ReadFile(s(fileKey)); err != nil {
			return "", nil, &SettingError{fileKey, err}
		} else if len(data) == 0 {
			return "", nil, badSetting(fileKey, "%s is empty", s(fileKey))
		}
		return fileKey, data, nil
	case s(inlineKey) != "":
		return inlineKey, []byte(s(inlineKey)), nil
	}
	return "", nil, nil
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
		if password == "" {
			data = withoutPassword(data)
		}
		store := keystore.New()
		if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
			return nil, fmt.Errorf("is ssl.truststore.password right? %w", err)
		}
		for _, alias := range store.Aliases() {
			if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
				der = append(der, entry.Certificate.Content...)
			} else if chain, _ := store.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
				der = append(der, chain[0].Content...) // as in Java, a key's own certificate is trusted
			}
		}
	default:
		certificates, err := pkcs12.DecodeTrustStore(data, password)
		if err == nil {
			return certificates, nil
		}
		// A key store serves as a trust store too, as it does in Java.
		if _, leaf, chain, notKeyStore := pkcs12.DecodeChain(data, password); notKeyStore == nil {
			return append(chain, leaf), nil
		}
		return nil, err
	}
	return x509.ParseCertificates(der)
}

// withoutPassword gives a JKS store the digest that it would have with an empty password. Java reads a trust store
// unchecked if it is given none, which is how a copy of its cacerts is mostly used.
func withoutPassword(jks []byte) []byte {
	content := jks[:max(0, len(jks)-sha1.Size)]
	digest := sha1.Sum(slices.Concat([]byte("Mighty Aphrodite"), content)) // the format's own words
	return slices.Concat(content, digest[:])
}

func identity(data []byte, password, keyPassword string) (c tls.Certificate, err error) {
	if text := unfoldPEM(data); text != nil {
		return pemIdentity(text, keyPassword)
	}
	if bytes.HasPrefix(data, jksMagic) {
		return jksIdentity(data, password, keyPassword)
	}
	key, first, others, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return c, err
	}
	return chainOf(key, append([]*x509.Certificate{first}, others...))
}

// chainOf picks a key's own certificate and its issuers from those of a store. Kafka's guide has the authority's
// certificate imported beside the key, and keytool may write that one first.
func chainOf(key any, certificates []*x509.Certificate) (tls.Certificate, error) {
	c := tls.Certificate{PrivateKey: key}
	signer, canSign := key.(crypto.Signer)
	isNext := func(candidate *x509.Certificate) bool {
		public, ok := candidate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return canSign && ok && public.Equal(signer.Public())
	}
	for i := slices.IndexFunc(certificates, isNext); i >= 0; i = slices.IndexFunc(certificates, isNext) {
		last := certificates[i]
		c.Certificate = append(c.Certificate, last.Raw)
		certificates = slices.DeleteFunc(certificates, last.Equal)
		isNext = func(candidate *x509.Certificate) bool { return bytes.Equal(candidate.RawSubject, last.RawIssuer) }
	}
	if c.Certificate == nil {
		return c, errors.New("it holds no certificate for its key")
	}
	return c, nil
}

func pemIdentity(text []byte, keyPassword string) (tls.Certificate, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "ENCRYPTED PRIVATE KEY" {
			continue
		}
		key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(keyPassword))
		if err != nil {
			return tls.Certificate{}, fmt.Errorf("is ssl.key.password right, and the key encrypted with PBES2? %w", err)
		}
		plain, err := x509.MarshalPKCS8PrivateKey(key)
		if err != nil {
			return tls.Certificate{}, err
		}
		return tls.X509KeyPair(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: plain}))
	}
	return tls.X509KeyPair(text, text)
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
