package api_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

func (s *secured) addUsers(names ...string) {
	req := &kmsg.AlterUserSCRAMCredentialsRequest{}
	for _, name := range names {
		for _, m := range auth.SCRAMs {
			salt := auth.NewSalt()
			req.Upsertions = append(req.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
				Name: name, Mechanism: int8(m), Iterations: auth.MinIterations, Salt: salt, SaltedPassword: m.Salted(name+"-secret", salt, auth.MinIterations),
			})
		}
	}
	s.succeed(req)
}

func (s *secured) with(mechanism sasl.Mechanism) *rig.Conn {
	return rig.DialSecured(s.t, s.address("LOGIN"), nil, mechanism)
}

const wrongLogin = "the user name or the password is wrong"

func TestPasswordsAreChecked(t *testing.T) {
	s := newSecured(t, nil)
	s.addUsers("cy", "d,=e")
	expectPrincipal(t, s.as("ann"), "User:ann")
	expectPrincipal(t, s.with(plain.Auth{Zid: "ann", User: "ann", Pass: "ann-secret"}.AsMechanism()), "User:ann")
	expectRefused(t, s.with(plain.Auth{Zid: "admin", User: "ann", Pass: "ann-secret"}.AsMechanism()), "cannot act as another")
	expectRefused(t, s.with(plain.Auth{User: "ann", Pass: "bo-secret"}.AsMechanism()), wrongLogin)
	expectRefused(t, s.as("cy"), wrongLogin)
	for _, mechanism := range []func(scram.Auth) sasl.Mechanism{scram.Auth.AsSha256Mechanism, scram.Auth.AsSha512Mechanism} {
		expectPrincipal(t, s.with(mechanism(scram.Auth{User: "cy", Pass: "cy-secret"})), "User:cy")
		expectPrincipal(t, s.with(mechanism(scram.Auth{User: "d,=e", Pass: "d,=e-secret"})), "User:d,=e")
		expectRefused(t, s.with(mechanism(scram.Auth{User: "cy", Pass: "ann-secret"})), wrongLogin)
		expectRefused(t, s.with(mechanism(scram.Auth{User: "ann", Pass: "ann-secret"})), wrongLogin)
		expectRefused(t, s.with(mechanism(scram.Auth{Zid: "admin", User: "cy", Pass: "cy-secret"})), wrongLogin)
	}
	expectRefused(t, s.with(oauth.Auth{Token: "x"}.AsMechanism()), "mechanisms are [PLAIN, SCRAM-SHA-256, SCRAM-SHA-512]")
	s.expectLog(`msg="login failed" listener=LOGIN host=127.0.0.1 mechanism=SCRAM-SHA-512 user=cy`)

	for user, want := range map[[2]string]bool{{"ann", "ann-secret"}: true, {"cy", "cy-secret"}: true, {"cy", "ann-secret"}: false, {"", ""}: false, {"x", ""}: false} {
		if ok := s.CheckPassword(user[0], user[1]); ok != want {
			t.Errorf("CheckPassword%q is %t", user, ok)
		}
	}
}

func TestUsersAndACLsOutlastARestartAndTheDeletionOfOthers(t *testing.T) {
	for name, snapshotBytes := range map[string]string{"from the log": "20000000", "from a snapshot": "1"} {
		t.Run(name, func(t *testing.T) {
			s := newSecured(t, map[string]string{"metadata.log.max.record.bytes.between.snapshots": snapshotBytes})
			s.addUsers("cy", "di", "ed")
			s.grant(allowing("ann", read, topics, "t"), allowing("bo", read, topics, "t"))
			s.admin.Create(rig.Topic{Name: "t"})
			s.succeed(&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{
				{Name: "di", Mechanism: 1}, {Name: "di", Mechanism: 2}, {Name: "ed", Mechanism: 2},
			}})
			s.succeed(&kmsg.DeleteACLsRequest{Version: 3, Filters: []auth.Filter{{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1, Principal: new("User:bo")}}})
			s.Kill()
			s.start()
			expectPrincipal(t, s.with(scram.Auth{User: "cy", Pass: "cy-secret"}.AsSha512Mechanism()), "User:cy")
			expectPrincipal(t, s.with(scram.Auth{User: "ed", Pass: "ed-secret"}.AsSha256Mechanism()), "User:ed")
			expectRefused(t, s.with(scram.Auth{User: "ed", Pass: "ed-secret"}.AsSha512Mechanism()), wrongLogin)
			expectRefused(t, s.with(scram.Auth{User: "di", Pass: "di-secret"}.AsSha256Mechanism()), wrongLogin)
			rig.ExpectCode(t, s.as("bo").ListOffset("t", 0, -1).ErrorCode, kerr.TopicAuthorizationFailed)
			rig.Eventually(t, func() error { return kerr.ErrorForCode(s.as("ann").ListOffset("t", 0, -1).ErrorCode) })
		})
	}
}

// socket returns a connection to LOGIN, and a client that stays on it.
func (s *secured) socket() (net.Conn, *wire.Client) {
	socket, err := net.Dial("tcp", s.address("LOGIN"))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { socket.Close() })
	return socket, wire.ClientOn(socket, "", "test")
}

func TestTheFirstHandshakeIsFollowedByBareTokens(t *testing.T) {
	s := newSecured(t, nil)
	s.addUsers("cy")
	logIn := func(mechanism sasl.Mechanism) error {
		socket, client := s.socket()
		if _, err := client.Request(t.Context(), &kmsg.SASLHandshakeRequest{Mechanism: mechanism.Name()}); err != nil {
			return err
		}
		session, token, err := mechanism.Authenticate(t.Context(), "")
		for isDone := false; !isDone && err == nil; isDone, token, err = session.Challenge(token) {
			var size uint32
			_, err := socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
			if err := errors.Join(err, binary.Read(socket, binary.BigEndian, &size)); err != nil {
				return err
			}
			token = make([]byte, size)
			if _, err := io.ReadFull(socket, token); err != nil {
				return err
			}
		}
		_, failure := client.Request(t.Context(), &kmsg.MetadataRequest{})
		return errors.Join(err, failure)
	}
	if err := errors.Join(logIn(plain.Auth{User: "ann", Pass: "ann-secret"}.AsMechanism()), logIn(scram.Auth{User: "cy", Pass: "cy-secret"}.AsSha256Mechanism())); err != nil {
		t.Error(err)
	}
	for _, password := range []string{"wrong", strings.Repeat("long", 20_000), strings.Repeat("too long", 70_000)} {
		if logIn(plain.Auth{User: "ann", Pass: password}.AsMechanism()) == nil {
			t.Errorf("logged in with a wrong password of %d bytes", len(password))
		}
	}
	s.expectLog(`a SASL token of 560005 bytes is over the limit`)
}

func TestASessionEndsUnlessItsClientLogsInAgain(t *testing.T) {
	s := newSecured(t, map[string]string{"listener.name.login.scram-sha-256.connections.max.reauth.ms": "1000"})
	s.addUsers("cy", "di")
	cy := scram.Auth{User: "cy", Pass: "cy-secret"}
	logIn := func(socket net.Conn, mechanism sasl.Mechanism) (time.Duration, error) {
		return auth.LogIn(t.Context(), socket, "", mechanism)
	}
	for why, second := range map[string]sasl.Mechanism{
		"cannot change its user": scram.Auth{User: "di", Pass: "di-secret"}.AsSha256Mechanism(), "mechanisms are": cy.AsSha512Mechanism(),
	} {
		socket, _ := s.socket()
		if lifetime, err := logIn(socket, cy.AsSha256Mechanism()); err != nil || lifetime != time.Second {
			t.Fatalf("the session lasts %v (%v)", lifetime, err)
		}
		if _, err := logIn(socket, second); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("the second login gave %v, want %q", err, why)
		}
	}

	// One connection logs in again when it is time, and the other, which is younger, never does.
	dialed, err := auth.Dialer{Connect: wire.DialTCP, Mechanism: cy.AsSha256Mechanism()}.Dial(t.Context(), s.address("LOGIN"))
	if err != nil {
		t.Fatal(err)
	}
	defer dialed.Close()
	renewing := wire.ClientOn(dialed, "", "test")
	ask := func() {
		if _, err := renewing.Request(t.Context(), &kmsg.MetadataRequest{}); err != nil {
			t.Fatal(err)
		}
	}
	ask()
	socket, idle := s.socket()
	if _, err := logIn(socket, cy.AsSha256Mechanism()); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, func() error {
		ask()
		if _, err := idle.Request(t.Context(), &kmsg.MetadataRequest{}); err == nil {
			return errors.New("the session goes on")
		}
		return nil
	})
	ask()
	s.expectLog(`the session of User:cy has ended`)
}

func TestTokensAreCheckedAgainstTheProvidersKeys(t *testing.T) {
	provider, forger := rig.NewProvider(t), rig.NewProvider(t)
	settings := provider.Settings()
	settings["sasl.enabled.mechanisms"] = "PLAIN,OAUTHBEARER"
	s := newSecured(t, settings)
	with := func(token string) *rig.Conn { return s.with(oauth.Auth{Token: token}.AsMechanism()) }
	good := provider.Token("cy", nil)
	expectPrincipal(t, with(good), "User:cy")
	expectPrincipal(t, with(provider.Token("cy", map[string]any{"aud": []string{"other", "klamm"}})), "User:cy")
	expectRefused(t, s.with(oauth.Auth{Zid: "admin", Token: good}.AsMechanism()), "invalid_token")

	forger.Rotate()
	parts, encode := strings.Split(good, "."), base64.RawURLEncoding.EncodeToString
	for cause, token := range map[string]string{
		"token is expired":              provider.Token("cy", map[string]any{"exp": time.Now().Add(-time.Minute).Unix()}),
		"not valid yet":                 provider.Token("cy", map[string]any{"nbf": time.Now().Add(time.Hour).Unix()}),
		"invalid audience":              provider.Token("cy", map[string]any{"aud": "other"}),
		"invalid issuer":                provider.Token("cy", map[string]any{"iss": "other"}),
		"lacks the claim":               provider.Token("cy", map[string]any{"exp": nil}),
		"key is not in the JWKS":        forger.Token("cy", map[string]any{"iss": provider.URL}),
		"signature is wrong":            parts[0] + "." + strings.Split(provider.Token("admin", nil), ".")[1] + "." + parts[2],
		"with a public key's algorithm": encode([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".",
	} {
		expectRefused(t, with(token), "invalid_token")
		s.expectLog(`login failed.*` + cause)
	}
	if strings.Contains(s.logged(), parts[1]) {
		t.Error("a token is in the log")
	}

	socket, _ := s.socket()
	short := provider.Token("cy", map[string]any{"exp": time.Now().Add(10 * time.Minute).Unix()})
	if lifetime, err := auth.LogIn(t.Context(), socket, "", oauth.Auth{Token: short}.AsMechanism()); err != nil || lifetime > 10*time.Minute || lifetime < time.Minute {
		t.Errorf("the session of a token of ten minutes lasts %v (%v)", lifetime, err)
	}

	// A new key is fetched when a token has it, and stays in force while the provider is down.
	provider.Rotate()
	rig.Eventually(t, func() error { _, err := whoIs(with(provider.Token("cy", nil))); return err })
	provider.Close()
	expectRefused(t, with(good), "invalid_token")
	expectPrincipal(t, with(provider.Token("cy", nil)), "User:cy")
}

// withTLS has OPEN speak TLS.
func withTLS(authority *rig.Authority, identity rig.Identity, more map[string]string) map[string]string {
	settings := map[string]string{
		"listener.security.protocol.map": "OPEN:SSL,LOGIN:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
		"ssl.keystore.location":          identity.File, "ssl.truststore.location": authority.File,
	}
	maps.Copy(settings, more)
	return settings
}

func TestACertificateNamesItsUser(t *testing.T) {
	authority, other := rig.NewAuthority(t), rig.NewAuthority(t)
	unit := func(name string) func(*x509.Certificate) {
		return func(c *x509.Certificate) {
			c.Subject = pkix.Name{CommonName: c.Subject.CommonName, OrganizationalUnit: []string{name}}
		}
	}
	for _, mode := range []string{"required", "requested"} {
		t.Run(mode, func(t *testing.T) {
			s := newSecured(t, withTLS(authority, authority.Issue("node", nil), map[string]string{
				"ssl.client.auth": mode, "ssl.principal.mapping.rules": "RULE:^CN=(.*),OU=apps$/app-$1/L, RULE:(.*O=Klamm)/$1/",
			}))
			with := func(identities ...rig.Identity) *rig.Conn {
				config := authority.Client(identities...)
				if len(identities) > 0 { // even one that the server has not asked for
					config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identities[0].Certificate, nil }
				}
				return rig.DialSecured(t, s.address("OPEN"), config, nil)
			}
			expectPrincipal(t, with(authority.Issue("Ann", nil)), "User:CN=Ann,O=Klamm")
			expectPrincipal(t, with(authority.Issue("Ann", unit("apps"))), "User:app-ann")
			expectRefused(t, with(authority.Issue("Ann", unit("guests"))), "")
			s.expectLog(`none of ssl.principal.mapping.rules matches the subject CN=Ann,OU=guests`)
			expectRefused(t, with(other.Issue("Ann", nil)), "")
			expectRefused(t, with(authority.Issue("Ann", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })), "")
			expectRefused(t, rig.Dial(t, s.address("OPEN")), "")
			if mode == "required" {
				expectRefused(t, with(), "")
			} else {
				expectPrincipal(t, with(), auth.Anonymous)
			}
		})
	}
}

func TestAServersCommonNameCountsOnlyIfItListsNoHost(t *testing.T) {
	authority := rig.NewAuthority(t)
	for hosts, isGood := range map[string]bool{"": true, "other": false} {
		t.Run("hosts="+hosts, func(t *testing.T) {
			s := newSecured(t, withTLS(authority, authority.Issue("localhost", func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = strings.Fields(hosts), nil }), nil))
			if _, err := whoIs(rig.DialSecured(t, strings.Replace(s.address("OPEN"), "127.0.0.1", "localhost", 1), authority.Client(), nil)); (err == nil) != isGood {
				t.Errorf("by name: %v", err)
			}
			expectRefused(t, rig.DialSecured(t, s.address("OPEN"), authority.Client(), nil), "IP SANs")
		})
	}
}

func TestStoresAreReloadedWithoutARestart(t *testing.T) {
	authority, next := rig.NewAuthority(t), rig.NewAuthority(t)
	first := authority.Issue("first", nil)
	s := newSecured(t, withTLS(authority, first, map[string]string{"ssl.client.auth": "requested", "ssl.key.password": "key-secret"}))
	expectServed := func(name string) {
		t.Helper()
		conn, err := tls.Dial("tcp", s.address("OPEN"), authority.Client())
		if err != nil {
			t.Fatal(err)
		}
		if conn.Close(); conn.ConnectionState().PeerCertificates[0].Subject.CommonName != name {
			t.Fatalf("the certificate is of %s, want %s", conn.ConnectionState().PeerCertificates[0].Subject, name)
		}
	}
	old := rig.DialSecured(t, s.address("OPEN"), authority.Client(), nil)
	expectPrincipal(t, old, auth.Anonymous)

	if err := os.Rename(authority.Issue("second", nil).File, first.File); err != nil {
		t.Fatal(err)
	}
	expectServed("second")
	if err := os.Truncate(first.File, 100); err != nil {
		t.Fatal(err)
	}
	expectServed("second")
	s.expectLog(`keeping the TLS stores that were loaded before`)

	alter := func(key, value string) kmsg.IncrementalAlterConfigsResponseResource {
		return rig.Ask[*kmsg.IncrementalAlterConfigsResponse](s.admin, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "listener.name.open." + key, Value: &value}},
		}}}).Resources[0]
	}
	if refused := alter("ssl.keystore.location", first.File+".missing"); !strings.Contains(fmt.Sprint(*refused.ErrorMessage), "no such file") {
		t.Errorf("a missing store: %+v", refused)
	}
	rig.ExpectCode(t, alter("ssl.keystore.location", authority.Issue("third", nil).File).ErrorCode, nil)
	rig.ExpectCode(t, alter("ssl.truststore.password", "store-secret").ErrorCode, nil)
	rig.ExpectCode(t, alter("ssl.truststore.location", next.File).ErrorCode, nil)
	expectServed("third")
	expectPrincipal(t, rig.DialSecured(t, s.address("OPEN"), authority.Client(next.Issue("ann", nil)), nil), "User:CN=ann,O=Klamm")
	expectPrincipal(t, old, auth.Anonymous)

	described := rig.Ask[*kmsg.DescribeConfigsResponse](s.admin, &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}}})
	for _, key := range []string{"ssl.key.password", "listener.name.open.ssl.truststore.password", "listener.name.login.plain.sasl.jaas.config"} {
		if !slices.ContainsFunc(described.Resources[0].Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return c.Name == key && c.IsSensitive }) {
			t.Errorf("%s is not described as sensitive", key)
		}
	}
	families, _ := s.Metrics().Gather()
	if bytes.Contains(described.AppendTo(nil), []byte("-secret")) || strings.Contains(fmt.Sprint(families), "-secret") {
		t.Error("a secret is in DescribeConfigs or in the metrics")
	}
}
