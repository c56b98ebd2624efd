package link_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

// securedSite is one node whose listener takes only SASL over TLS. Each user's password is the name and "-secret".
type securedSite struct {
	*site
	authority *rig.Authority
}

func newSecuredSite(t *testing.T, idBase int, authority *rig.Authority) securedSite {
	s := newSite(t, idBase, 1,
		"listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:PLAINTEXT", "inter.broker.listener.name=PLAINTEXT",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256", "sasl.mechanism.inter.broker.protocol=PLAIN", "connection.failed.authentication.delay.ms=0",
		"listener.name.plaintext.plain.sasl.jaas.config="+rig.PlainModule+
			`username="admin" password="admin-secret" user_admin="admin-secret" user_link="link-secret" user_ann="ann-secret";`,
		"ssl.keystore.type=PEM", "ssl.keystore.location="+authority.Issue("broker", nil).File, "ssl.truststore.type=PEM", "ssl.truststore.location="+authority.File,
		"authorizer.class.name="+rig.Authorizer, "super.users=User:admin")
	var mu sync.Mutex
	var log bytes.Buffer
	s.OnLog(func(line string) {
		mu.Lock()
		defer mu.Unlock()
		log.WriteString(line)
	})
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		if strings.Contains(log.String(), "-secret") {
			t.Error("a secret is in the log")
		}
	})
	return securedSite{s, authority}
}

func (s securedSite) properties(user, password string) map[string]string {
	return map[string]string{
		"security.protocol": "SASL_SSL", "ssl.truststore.type": "PEM", "ssl.truststore.location": s.authority.File,
		"sasl.mechanism": "PLAIN", "sasl.jaas.config": rig.PlainModule + fmt.Sprintf("username=%q password=%q;", user, password),
	}
}

func (s securedSite) command(user string, command admin.LinkCommand) (*admin.LinkReport, error) {
	var properties client.Properties
	for key, value := range s.properties(user, user+"-secret") {
		properties.Set(key, value, "the test")
	}
	broker := wire.NewClient(must(client.LinkDialer(properties, wire.DialTCP))(s.t), s.Address(1), "test")
	defer broker.Close()
	return admin.CommandLinks(rig.Context(s.t), broker, command)
}

func (s securedSite) as(user string) *kgo.Client {
	return s.client(kgo.DialTLSConfig(s.authority.Client()), kgo.SASL(plain.Auth{User: user, Pass: user + "-secret"}.AsMechanism()))
}

func allow(user string, operations ...kadm.ACLOperation) *kadm.ACLBuilder {
	return kadm.NewACLs().Allow("User:" + user).AllowHosts().Operations(operations...).ResourcePatternType(kadm.ACLPatternLiteral)
}

func TestATopicLinkLogsInAndOnRequestCopiesACLsAndQuotas(t *testing.T) {
	t.Parallel()
	authority := rig.NewAuthority(t)
	a, b := newSecuredSite(t, 0, authority), newSecuredSite(t, 0, authority)
	ctx, there, here := rig.Context(t), kadm.NewClient(a.as("admin")), kadm.NewClient(b.as("admin"))
	must(there.CreateTopics(ctx, 1, 1, nil, "t", "hidden"))(t)
	send(t, a.as("admin"), "t", "v")
	annReads := allow("ann", kadm.OpRead).Topics("t")
	for _, acl := range []*kadm.ACLBuilder{ // the least that the docs ask for
		allow("link", kadm.OpRead, kadm.OpDescribeConfigs).Topics("t"), allow("link", kadm.OpDescribe).Groups("*"),
		allow("link", kadm.OpDescribe, kadm.OpDescribeConfigs).Clusters(), annReads,
	} {
		must(there.CreateACLs(ctx, acl))(t)
	}
	setQuota := func(at *kadm.Client, user string, rate float64) {
		must(at.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &user}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: rate, Remove: rate == 0}},
		}}))(t)
	}
	setQuota(there, "ann", 1000)
	setQuota(there, "bo", 1000)
	setQuota(here, "bo", 5)

	command := creating(a.site)
	command.Prefix, command.Client = "a.", new(a.properties("link", "wrong-secret"))
	if _, err := b.command("admin", command); err == nil || strings.Contains(err.Error(), "-secret") {
		t.Errorf("a wrong password got %v", err)
	}
	command.Client = new(a.properties("link", "link-secret"))
	if _, err := b.command("ann", command); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("a user without rights got %v", err)
	}
	must(b.command("admin", command))(t)
	b.awaitValues("a.t", "v")
	if status := must(b.command("admin", verb(admin.LinkStatus)))(t); strings.Contains(fmt.Sprint(status), "-secret") || numACLs(b.Image()) != 0 || b.Image().Topic("a.hidden") != nil {
		t.Errorf("the status is %+v, with %d ACLs", status, numACLs(b.Image()))
	}

	expect := func(acls int, annRate float64) {
		t.Helper()
		rateOf := func(user string) float64 {
			return b.Image().Quota(metadata.QuotaEntity{User: metadata.QuotaName{IsSet: true, Name: user}})["producer_byte_rate"]
		}
		rig.Eventually(t, func() error {
			if numACLs(b.Image()) != acls || rateOf("ann") != annRate || rateOf("bo") != 5 {
				return fmt.Errorf("there are %d ACLs, and the rates %v and %v", numACLs(b.Image()), rateOf("ann"), rateOf("bo"))
			}
			return nil
		})
	}
	must(b.command("admin", admin.LinkCommand{Verb: admin.LinkAlter, Name: "l", CopiesAccess: new(true)}))(t)
	expect(4, 1000) // none of those on the cluster
	ann := b.as("ann")
	ann.AddConsumeTopics("a.t")
	read(t, ann, "v")
	must(there.DeleteACLs(ctx, annReads))(t)
	setQuota(there, "ann", 0)
	expect(3, 0)
}

func TestAStandbyLogsInAndItsUsersKeepTheirRights(t *testing.T) {
	t.Parallel()
	authority := rig.NewAuthority(t)
	a, b := newSecuredSite(t, 0, authority), newSecuredSite(t, 10, authority)
	ctx, there := rig.Context(t), kadm.NewClient(a.as("admin"))
	must(there.CreateTopics(ctx, 1, 1, nil, "t"))(t)
	must(there.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "bo", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "bo-secret"}}))(t)
	must(there.CreateACLs(ctx, allow("bo", kadm.OpWrite).Topics("t")))(t)
	command := creating(a.site)
	command.Standby, command.Client = true, new(a.properties("link", "link-secret"))
	if _, err := b.command("admin", command); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("a link's user without rights got %v", err)
	}
	must(there.CreateACLs(ctx, allow("link", kadm.OpClusterAction, kadm.OpAlter).Clusters()))(t)
	must(there.CreateACLs(ctx, allow("link", kadm.OpRead).Topics("*")))(t)
	must(b.command("admin", command))(t)

	bo := a.client(kgo.DialTLSConfig(authority.Client()), kgo.SASL(scram.Auth{User: "bo", Pass: "bo-secret"}.AsSha256Mechanism()))
	send(t, bo, "t", "before")
	must(b.command("admin", verb(admin.LinkSwitchover)))(t)
	send(t, bo, "t", "after")
	a.awaitValues("t", "before", "after")

	// A change that the standby passes on has its caller's rights, and not the link's.
	for user, want := range map[string]*kerr.Error{"ann": kerr.TopicAuthorizationFailed, "admin": nil} {
		conn := rig.DialSecured(t, a.Address(1), authority.Client(), plain.Auth{User: user, Pass: user + "-secret"}.AsMechanism())
		rig.ExpectCode(t, rig.Ask[*kmsg.CreateTopicsResponse](conn, rig.Topic{Name: "by-" + user}.CreateRequest()).Topics[0].ErrorCode, want)
	}
}

func numACLs(image *metadata.Image) int { return len(slices.Collect(image.ACLs())) }
