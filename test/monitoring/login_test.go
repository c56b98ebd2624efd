package monitoring

import (
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestLoginsUsersAndACLsOverTLSInChromium(t *testing.T) {
	t.Parallel()
	authority := rig.NewAuthority(t)
	c := layOut(t, 3, map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:SASL_SSL,CONTROLLER:SASL_SSL", "inter.broker.listener.name": "PLAINTEXT",
		"ssl.keystore.location":   authority.Issue("node", nil).File,
		"ssl.truststore.location": authority.File,
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256", "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
		"sasl.mechanism.inter.broker.protocol": "PLAIN", "sasl.mechanism.controller.protocol": "PLAIN",
		"listener.name.plaintext.plain.sasl.jaas.config":  rig.PlainModule + `username="root" password="secret" user_root="secret";`,
		"listener.name.controller.plain.sasl.jaas.config": rig.PlainModule + `username="root" password="secret" user_root="secret";`,
		"authorizer.class.name":                           rig.Authorizer, "super.users": "User:root",
	})
	for _, p := range c.Nodes {
		p.Properties["http.listener"] = "https://" + p.Properties["http.listener"]
	}
	c.Node(3).Properties["http.console"] = "read-only"
	c.trust = authority.Client()
	c.start()
	b := newBrowser(t)
	logIn := func(user, password string) {
		b.fill("[name=user]", user, "[name=password]", password)
		b.follow("[name=password]")
	}

	b.open(c.url(1) + "/users")
	logIn("root", "wrong")
	b.sees("[role=alert]", "is wrong")
	b.inspect("login")
	logIn("root", "secret")
	b.sees("h1", "^Users$") // where the visit began
	b.awaitValue("document.cookie", "^$")
	for _, user := range []string{"alice", markup} {
		b.fill("[name=user]", user, "[name=password]", "wonderland")
		b.follow("[value=set]")
	}
	b.press("[data-user=alice] summary", "\r")
	b.sees("#view", `img id="injected".* alice SCRAM-SHA-256`)
	b.counts("#injected", 0)
	b.inspect("users")

	b.follow(`nav a[href="/acls"]`)
	for _, operation := range []string{"Delete", "Read"} {
		b.fill("#add [name=principal]", "alice", "#add [name=name]", "team-")
		b.choose("[name=operation]", operation)
		b.choose("[name=pattern]", "Prefixed")
		b.follow("[value=add]")
	}
	b.sees("#view summary", "^User:alice Allow Read Topic starting with team- Anywhere User:alice Allow Delete ")
	b.press("#view details:last-of-type summary", "\r")
	b.inspect("acls")
	b.follow("#view details:last-of-type button")
	b.counts("#view details", 1)
	for _, topic := range []string{"team-orders", "payroll"} {
		b.open(c.url(1) + "/new-topic")
		b.fill("[name=name]", topic, "[name=partitions]", "3")
		b.follow("[value=create]")
	}
	b.follow(`[action="/logout"] button`)

	logIn("alice", "wonderland")
	b.sees("#health", "for users who may describe the cluster")
	b.follow(`nav a[href="/topics"]`)
	b.sees("tbody .name", "^team-orders$")
	b.open(c.url(1) + "/topics/team-orders/settings")
	b.fill("#delete [name=confirm]", "team-orders")
	b.follow("#delete button")
	b.sees("[role=alert]", "TOPIC_AUTHORIZATION_FAILED")
	b.inspect("denied")

	b.open(c.url(3) + "/topics/team-orders/settings")
	logIn("root", "secret")
	b.sees("aside", "Read-only Logged in as root")
	b.sees("#view", "retention.ms")
	b.counts("main button", 0)
	b.inspect("read-only")
}
