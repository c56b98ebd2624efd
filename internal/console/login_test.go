package console_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-io/klamm/internal/rig"
)

var withLogins = settings{
	"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT", "inter.broker.listener.name": "PLAINTEXT",
	"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512", "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
	"sasl.mechanism.inter.broker.protocol": "PLAIN", "sasl.mechanism.controller.protocol": "PLAIN",
	"listener.name.plaintext.plain.sasl.jaas.config":         plainUsers,
	"listener.name.controller.plain.sasl.jaas.config":        plainUsers,
	"listener.name.plaintext.scram-sha-512.sasl.jaas.config": rig.SCRAMModule + ";",
	"authorizer.class.name":                                  rig.Authorizer, "super.users": "User:root",
}

const plainUsers = rig.PlainModule + `username="root" password="secret" user_root="secret";`

var asRoot = kgo.SASL(plain.Auth{User: "root", Pass: "secret"}.AsMechanism())

func logIn(t *testing.T, address, user, password string) *rig.Web {
	t.Helper()
	web := rig.NewWeb(t, address)
	web.Post("/login", "user", user, "password", password).Expect(http.StatusOK, "Logged in as "+user)
	return web
}

func allow(root *rig.Web, operation, resource, name string) {
	root.Post("/acls", "do", "add", "principal", "alice", "permission", "Allow", "operation", operation, "resource", resource, "pattern", "Literal", "name", name).
		Expect(http.StatusOK, "has been added")
}

func TestWithoutALoginNoPageIsShown(t *testing.T) {
	c, web := start(t, 1, withLogins)
	for _, path := range allPages {
		if page := web.Get(path).Expect(http.StatusOK, "Log in"); page.URL.Path != "/login" {
			t.Errorf("%s led to %s", path, page.URL)
		}
		web.Get(path, "HX-Request", "true").Expect(http.StatusNoContent, "^$")
	}
	web.Post("/new-topic", "do", "create", "name", "t").Expect(http.StatusOK, "Log in")
	web.Get("/metrics").Expect(http.StatusOK, "klamm_replicas 0 ")
	web.Post("/login", "user", "root", "password", "wrong").Expect(http.StatusUnauthorized, "is wrong")

	for next, want := range map[string]string{"/topics?q=x": "/topics?q=x", "//foreign.invalid": "/", `/\foreign.invalid`: "/", "/\t/foreign.invalid": "/", "http://foreign.invalid": "/"} {
		web := rig.NewWeb(t, c.Node(1).URL())
		web.CheckRedirect = func(req *http.Request, _ []*http.Request) error {
			if got := req.Response.Header.Get("Location"); got != want {
				t.Errorf("next=%q led to %q", next, got)
			}
			return http.ErrUseLastResponse
		}
		web.Post("/login?next="+url.QueryEscape(next), "user", "root", "password", "secret").Expect(http.StatusSeeOther, "")
	}
}

func TestAUserHasItsOwnRightsOnEveryBroker(t *testing.T) {
	c, _ := start(t, 3, withLogins)
	client := fill(t, c, asRoot) // each broker holds one partition
	_, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, "hidden")
	must(t, err)
	root := logIn(t, c.Node(2).URL(), "root", "secret")
	root.Post("/users", "do", "set", "user", "alice", "password", "one").Expect(http.StatusOK, "alice SCRAM-SHA-256 SCRAM-SHA-512")
	allow(root, "Describe", "Topic", "t")

	alice := logIn(t, c.Node(1).URL(), "alice", "one")
	for _, path := range allPages {
		if page := alice.Get(path); strings.Contains(page.Text(), "hidden") || !slices.Contains([]int{http.StatusOK, http.StatusForbidden}, page.Status) {
			t.Errorf("%s: %d %s", path, page.Status, page.Text())
		}
	}
	alice.Get("/").Expect(http.StatusOK, "for users who may describe the cluster")
	// Pages that refresh themselves must not fill the log with denials.
	if denied := alice.Metrics()[`klamm_request_errors_total{api="DescribeLogDirs",error="CLUSTER_AUTHORIZATION_FAILED",role="broker"}`]; denied > 0 {
		t.Errorf("%v requests for sizes were denied", denied)
	}
	alice.Get("/charts/throughput").Expect(http.StatusOK, "^{}$")
	alice.Get("/groups").Expect(http.StatusOK, "There is no group")
	for _, path := range strings.Fields("/topics/hidden /group?name=g /users /acls /links") {
		alice.Get(path).Expect(http.StatusForbidden, "AUTHORIZATION_FAILED|needs the operation DESCRIBE")
	}
	alice.Post("/topics/t/settings", "do", "delete", "confirm", "t").Expect(http.StatusForbidden, "")
	alice.Post("/users", "do", "set", "user", "mallory", "password", "x").Expect(http.StatusForbidden, "")
	partitions := []string{"0", "1", "2"}
	for _, partition := range partitions {
		root.Post("/topics/t/produce", "do", "produce", "partition", partition, "value", "confidential").Expect(http.StatusOK, "stored")
		alice.Get("/topics/t/messages?partition="+partition).Expect(http.StatusForbidden, "TOPIC_AUTHORIZATION_FAILED")
		alice.Post("/topics/t/produce", "do", "produce", "partition", partition).Expect(http.StatusForbidden, "AUTHORIZATION_FAILED")
	}
	allow(root, "Read", "Topic", "t")
	for _, partition := range partitions {
		alice.Get("/topics/t/messages?partition="+partition).Expect(http.StatusOK, "confidential")
	}
	remove := []string{"do", "remove", "acl-principal", "User:alice", "acl-host", "*", "acl-permission", "ALLOW", "acl-resource", "TOPIC", "acl-pattern", "LITERAL", "acl-name", "t", "acl-operation"}
	root.Post("/acls", append(remove, "ANY")...).Expect(http.StatusBadRequest, "needs one")
	root.Post("/acls", append(remove, "READ")...).Expect(http.StatusOK, "has been removed.* Allow Describe Topic t")
	alice.Get("/topics/t/messages").Expect(http.StatusForbidden, "")

	// A session ends with the password that began it.
	root.Post("/users", "do", "set", "user", "alice", "password", "two").Expect(http.StatusBadRequest, "exists")
	root.Post("/users", "do", "set", "user", "alice", "password", "two", "replace", "on").Expect(http.StatusOK, "saved")
	alice.Get("/topics").Expect(http.StatusOK, "^Log in")
	alice = logIn(t, c.Node(3).URL(), "alice", "two")
	root.Post("/users", "do", "delete", "name", "alice", "confirm", "alice").Expect(http.StatusOK, "There is no SCRAM user")
	alice.Get("/topics").Expect(http.StatusOK, "^Log in")

	address, _ := url.Parse(c.Node(2).URL())
	stolen := root.Jar.Cookies(address)
	root.Post("/logout").Expect(http.StatusOK, "^Log in")
	root.Jar.SetCookies(address, stolen)
	root.Get("/").Expect(http.StatusOK, "^Log in")
}

func TestWhereClientsHaveCertificatesTheConsoleNeedsOne(t *testing.T) {
	authority := rig.NewAuthority(t)
	c, _ := start(t, 1, settings{
		"listener.security.protocol.map": "PLAINTEXT:SSL,CONTROLLER:PLAINTEXT", "inter.broker.listener.name": "PLAINTEXT", "ssl.client.auth": "required",
		"ssl.keystore.location":   authority.Issue("node", nil).File,
		"ssl.truststore.location": authority.File,
		"http.listener":           "https://127.0.0.1:0", "listener.name.http.ssl.client.auth": "requested",
	})
	with := func(identities ...rig.Identity) *rig.Web {
		web := rig.NewWeb(t, c.Node(1).URL())
		web.Transport = &http.Transport{TLSClientConfig: authority.Client(identities...)}
		return web
	}
	with().Get("/readyz").Expect(http.StatusOK, "ready")
	with().Get("/topics").Expect(http.StatusOK, "^Log in")
	with().Post("/login", "user", "", "password", "").Expect(http.StatusUnauthorized, "")
	with(authority.Issue("alice", nil)).Get("/topics").Expect(http.StatusOK, "Logged in as CN=alice,O=Klamm")
}
