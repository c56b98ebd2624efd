package client

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEveryKindOfStoreMakesAMutualTLSConnection(t *testing.T) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	certificate := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))
	pool := x509.NewCertPool()
	pool.AddCert(certificate)
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate.Raw}, PrivateKey: key}}, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "welcome")
			conn.Close()
		}
	}()
	greeting := func(host string, pairs ...string) string {
		s, err := translatePairs(Admin, append([]string{"security.protocol=SSL", "ssl.keystore.password=secret", "ssl.truststore.password=secret"}, pairs...)...)
		if err != nil {
			return err.Error()
		}
		conn, err := s.dial(t.Context(), "tcp", strings.Replace(listener.Addr().String(), "127.0.0.1", host, 1))
		if err != nil {
			return err.Error()
		}
		defer conn.Close()
		text, _ := io.ReadAll(conn)
		return string(text)
	}
	files := func(trust, identity []byte) (pairs []string) {
		for name, data := range map[string][]byte{"truststore": trust, "keystore": identity} {
			path := filepath.Join(t.TempDir(), name)
			must(0, os.WriteFile(path, data, 0o600))
			pairs = append(pairs, "ssl."+name+".location="+path)
		}
		return pairs
	}

	keyDER := must(x509.MarshalPKCS8PrivateKey(key))
	certificatePEM, keyPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	encryptedPEM := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: must(pkcs8.MarshalPrivateKey(key, []byte("other"), nil))})
	folded := func(text []byte) string { return strings.ReplaceAll(string(text), "\n", " ") }
	inline := []string{"ssl.truststore.certificates=" + folded(certificatePEM), "ssl.keystore.certificate.chain=" + folded(certificatePEM), "ssl.keystore.key=" + folded(keyPEM)}
	store, stored, jks := keystore.New(), keystore.Certificate{Type: "X.509", Content: certificate.Raw}, new(bytes.Buffer)
	must(0, store.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: stored}))
	must(0, store.SetPrivateKeyEntry("me", keystore.PrivateKeyEntry{PrivateKey: keyDER, CertificateChain: []keystore.Certificate{stored}}, []byte("secret")))
	must(0, store.Store(jks, []byte("secret")))
	keyOnly := new(bytes.Buffer)
	store.DeleteEntry("ca")
	must(0, store.Store(keyOnly, []byte("secret")))

	for name, pairs := range map[string][]string{
		"inline":         inline,
		"PEM":            files(certificatePEM, append(keyPEM, certificatePEM...)),
		"encrypted PEM":  append(files(certificatePEM, append(encryptedPEM, certificatePEM...)), "ssl.key.password=other"),
		"JKS":            files(jks.Bytes(), jks.Bytes()),
		"JKS, unchecked": append(files(jks.Bytes(), jks.Bytes()), "ssl.truststore.password="),
		"JKS of a key":   files(keyOnly.Bytes(), keyOnly.Bytes()),
		"PKCS12":         files(must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{certificate}, "secret")), must(pkcs12.Modern.Encode(key, certificate, nil, "secret"))),
	} {
		if got := greeting("localhost", pairs...); got != "welcome" {
			t.Errorf("%s: %s", name, got)
		}
	}
	if got := greeting("localhost", append(files(jks.Bytes(), jks.Bytes()), "ssl.truststore.password=wrong")...); !strings.Contains(got, "password right") {
		t.Errorf("with a wrong password: %s", got)
	}
	const anyName = "ssl.endpoint.identification.algorithm="
	if got := greeting("127.0.0.1", inline...); !strings.Contains(got, "the names in the broker's certificate") {
		t.Errorf("under another name: %s", got)
	}
	if got := greeting("127.0.0.1", append(inline, anyName)...); got != "welcome" {
		t.Errorf("without the check of names: %s", got)
	}
	if got := greeting("127.0.0.1", append(inline[1:], anyName)...); !strings.Contains(got, "unknown authority") {
		t.Errorf("without the check of names, and untrusted: %s", got)
	}
}

func TestALinkCannotHaveAFileSentAsItsToken(t *testing.T) {
	for location, isRefused := range map[string]bool{"file:token": true, " FILE:///token": true, "http://127.0.0.1/token": false} {
		properties := must(Read("", "test", []string{
			"security.protocol=SASL_PLAINTEXT", "sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url=" + location,
			"sasl.oauthbearer.client.credentials.client.id=a", "sasl.oauthbearer.client.credentials.client.secret=b",
		}))
		if _, err := LinkDialer(properties, nil); (err != nil) != isRefused {
			t.Errorf("%s: %v", location, err)
		}
	}
}
