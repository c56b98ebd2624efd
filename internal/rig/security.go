package rig

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/wire"
)

// The values that Kafka's files have for the authorizer and the login modules.
const (
	Authorizer  = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	PlainModule = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	SCRAMModule = "org.apache.kafka.common.security.scram.ScramLoginModule required "
	OAuthModule = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
)

// sure is for what cannot fail but by a bug in the rig.
func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// DialSecured is Dial with TLS, a login, or both.
func DialSecured(t testing.TB, address string, config *tls.Config, mechanism sasl.Mechanism) *Conn {
	d := auth.Dialer{Connect: wire.DialTCP, Mechanism: mechanism}
	if config != nil {
		d.TLS = func() *tls.Config { return config }
	}
	c := &Conn{t: t, client: wire.NewClient(d.Dial, address, "rig")}
	t.Cleanup(c.client.Close)
	return c
}

// Authority signs certificates.
type Authority struct {
	t testing.TB
	// File holds the authority's own certificate, in PEM.
	File        string
	Certificate *x509.Certificate
	key         crypto.Signer
}

// Identity is a key and its certificate, which is good for a client and for a server on loopback.
type Identity struct {
	tls.Certificate
	// File holds both, in PEM.
	File string
}

// NewAuthority returns an authority whose files last as long as the test.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t, key: sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	a.Certificate = sure(x509.ParseCertificate(sure(x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key))))
	a.File = WriteFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate.Raw}))
	return a
}

// Issue returns an identity with the subject CN=name,O=Klamm, unless edit changes it. Edit may be nil.
func (a *Authority) Issue(name string, edit func(*x509.Certificate)) Identity {
	key := sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"Klamm"}}, NotBefore: a.Certificate.NotBefore, NotAfter: a.Certificate.NotAfter,
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	if edit != nil {
		edit(template)
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: sure(x509.MarshalPKCS8PrivateKey(key))}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sure(x509.CreateCertificate(rand.Reader, template, a.Certificate, key.Public(), a.key))})...)
	return Identity{sure(tls.X509KeyPair(text, text)), WriteFile(a.t, text)}
}

// Client returns the configuration of a client that trusts the authority, and has the identities given.
func (a *Authority) Client(identities ...Identity) *tls.Config {
	c := &tls.Config{RootCAs: x509.NewCertPool()}
	c.RootCAs.AddCert(a.Certificate)
	for _, identity := range identities {
		c.Certificates = append(c.Certificates, identity.Certificate)
	}
	return c
}

// WriteFile returns the path of a new file that lasts as long as the test.
func WriteFile(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Provider is an identity provider on loopback. It gives a token for any client id whose secret is the id and "-secret".
type Provider struct {
	*httptest.Server
	key atomic.Pointer[jose.JSONWebKey]
}

var providerKey = sync.OnceValue(func() *rsa.PrivateKey { return sure(rsa.GenerateKey(rand.Reader, 2048)) })

// NewProvider returns a provider that lasts as long as the test.
func NewProvider(t testing.TB) *Provider {
	p, routes := &Provider{}, http.NewServeMux()
	p.key.Store(&jose.JSONWebKey{Key: providerKey(), KeyID: "first", Algorithm: string(jose.RS256), Use: "sig"})
	routes.HandleFunc("GET /jwks", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{p.key.Load().Public()}})
	})
	routes.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		if id, secret, _ := r.BasicAuth(); secret != id+"-secret" || r.FormValue("grant_type") != "client_credentials" {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(map[string]any{"access_token": p.Token(id, nil), "token_type": "Bearer", "expires_in": 3600})
		}
	})
	p.Server = httptest.NewServer(routes)
	t.Cleanup(p.Close)
	return p
}

// Rotate replaces the provider's key.
func (p *Provider) Rotate() {
	p.key.Store(&jose.JSONWebKey{Key: sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: rand.Text(), Algorithm: string(jose.ES256)})
}

// Settings returns what a node needs to take the provider's tokens.
func (p *Provider) Settings() map[string]string {
	return map[string]string{
		"sasl.oauthbearer.jwks.endpoint.url": p.URL + "/jwks", "sasl.oauthbearer.expected.issuer": p.URL, "sasl.oauthbearer.expected.audience": "klamm",
	}
}

// Token returns a signed token that is good for an hour, unless other claims say otherwise.
func (p *Provider) Token(user string, other map[string]any) string {
	claims := map[string]any{"sub": user, "iss": p.URL, "aud": "klamm", "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, other)
	key := p.key.Load()
	signer := sure(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil))
	return sure(jwt.Signed(signer).Claims(claims).Serialize())
}

// AddListener gives a node that is stopped another listener, and returns its address.
func (c *Processes) AddListener(id int, name, protocol string) (string, error) {
	const mapKey = "listener.security.protocol.map"
	address, err := c.Reserve()
	p := c.Node(id)
	if p.Properties[mapKey] == "" {
		p.Properties[mapKey] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
	}
	p.Properties[mapKey] += "," + name + ":" + protocol
	p.Properties["listeners"] += "," + name + "://" + address
	return address, err
}
