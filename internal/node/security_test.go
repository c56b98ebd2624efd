package node_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-io/klamm/internal/api"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startSecured starts nodes whose listeners all have one protocol, and whose disks know the SCRAM user "node".
func startSecured(t *testing.T, brokers int, protocol string, settings func(id int) map[string]string) *node.LocalCluster {
	salt := auth.NewSalt()
	credential, err := auth.SHA512.Credential(auth.SHA512.Salted("node-secret", salt, auth.MinIterations), salt, auth.MinIterations)
	check(t, err)
	var disks sync.Map
	options := node.LocalOptions{Brokers: brokers, Dir: "/klamm", Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	options.Settings = func(id int) map[string]string {
		all := map[string]string{
			"listener.security.protocol.map": "PLAINTEXT:" + protocol + ",CONTROLLER:" + protocol, "connection.failed.authentication.delay.ms": "0",
			"authorizer.class.name": rig.Authorizer, "super.users": "User:node;User:CN=node,O=Klamm",
			"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1",
		}
		maps.Copy(all, settings(id))
		return all
	}
	options.Prepare = func(id int, o *node.Options) {
		disk, existed := disks.LoadOrStore(id, vfs.NewMem())
		if o.FS = disk.(*vfs.Mem); !existed {
			dir := fmt.Sprint("/klamm/node-", id)
			if err := errors.Join(vfs.MkdirSynced(o.FS, dir), node.StoreUsers(o.FS, &config.Node{MetadataLogDir: dir}, []metadata.User{{Name: "node", SHA512: credential}})); err != nil {
				t.Error(err)
			}
		}
	}
	c, err := node.StartLocal(rig.Context(t), options)
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

func loginOfNodes(mechanism, jaas string) map[string]string {
	return map[string]string{
		"sasl.enabled.mechanisms": mechanism, "sasl.mechanism.inter.broker.protocol": mechanism, "sasl.mechanism.controller.protocol": mechanism,
		"sasl.jaas.config": jaas,
	}
}

var plainNodes = loginOfNodes("PLAIN", rig.PlainModule+`username=node password="node-secret" user_node="node-secret" user_ann="ann-secret";`)

// A transaction over three leaders uses every kind of traffic between nodes: Raft, forwarding, followers and markers.
func TestNodesUseTLSAndSASLAmongThemselves(t *testing.T) {
	authority, provider := rig.NewAuthority(t), rig.NewProvider(t)
	identity := authority.Issue("node", nil)
	byToken := loginOfNodes("OAUTHBEARER", rig.OAuthModule+`clientId=node clientSecret="node-secret";`)
	maps.Copy(byToken, provider.Settings())
	byToken["sasl.oauthbearer.token.endpoint.url"] = provider.URL + "/token"
	for _, c := range []struct {
		name, protocol string
		settings       map[string]string
		login          sasl.Mechanism
	}{
		{"certificates", "SSL", map[string]string{"ssl.client.auth": "required"}, nil},
		{"PLAIN", "SASL_PLAINTEXT", plainNodes, plain.Auth{User: "node", Pass: "node-secret"}.AsMechanism()},
		{"SCRAM", "SASL_SSL", loginOfNodes("SCRAM-SHA-512", rig.SCRAMModule+`username=node password="node-secret";`), scram.Auth{User: "node", Pass: "node-secret"}.AsSha512Mechanism()},
		{"OAUTHBEARER", "SASL_SSL", byToken, oauth.Auth{Token: provider.Token("node", nil)}.AsMechanism()},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			settings := map[string]string{"ssl.keystore.location": identity.File, "ssl.truststore.location": authority.File}
			maps.Copy(settings, c.settings)
			cluster := startSecured(t, 4, c.protocol, func(int) map[string]string { return settings })
			options := []kgo.Opt{kgo.TransactionalID("x"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted())}
			secure := authority.Client(identity)
			if !auth.UsesTLS(c.protocol) {
				secure = nil
			} else {
				options = append(options, kgo.DialTLSConfig(secure))
			}
			if c.login != nil {
				options = append(options, kgo.SASL(c.login))
			}
			rig.DialSecured(t, cluster.Address(4), secure, c.login).Create(rig.Topic{Name: "t", Replicas: [][]int32{{1, 2, 3}, {2, 3, 4}, {4, 1, 2}}})
			ctx, client := rig.Context(t), rig.NewClient(t, cluster.Addresses(), options...)
			check(t, client.BeginTransaction())
			large := make([]byte, 500<<10) // which a plain socket is sent by sendfile
			_, _ = rand.Read(large)
			check(t, client.ProduceSync(ctx, &kgo.Record{Topic: "t", Value: large}, &kgo.Record{Topic: "t", Partition: 1}, &kgo.Record{Topic: "t", Partition: 2}).FirstErr())
			check(t, client.EndTransaction(ctx, kgo.TryCommit))
			for read := 0; read < 3; {
				fetches := client.PollFetches(ctx)
				check(t, fetches.Err())
				for record := range fetches.RecordsAll() {
					if read++; record.Partition == 0 && !bytes.Equal(record.Value, large) {
						t.Error("the large record has changed")
					}
				}
			}
			for _, address := range []string{cluster.Address(1), cluster.Node(1).ControllerAddress()} {
				if resp, err := rig.Dial(t, address).Try(&kmsg.DescribeClusterRequest{}); err == nil {
					t.Errorf("%s answered a stranger: %+v", address, resp)
				}
			}
		})
	}
}

func TestControllersLogInToEachOtherWithAUserWhoCameLater(t *testing.T) {
	t.Parallel()
	settings := loginOfNodes("SCRAM-SHA-512", rig.SCRAMModule+`username=node password="node-secret";`)
	c := startSecured(t, 3, "SASL_PLAINTEXT", func(int) map[string]string { return settings })
	salt := auth.NewSalt()
	admin := rig.DialSecured(t, c.Address(1), nil, scram.Auth{User: "node", Pass: "node-secret"}.AsSha512Mechanism())
	rig.ExpectCode(t, rig.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](admin, &kmsg.AlterUserSCRAMCredentialsRequest{
		Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{Name: "later", Mechanism: 2, Iterations: 4096, Salt: salt, SaltedPassword: auth.SHA512.Salted("new", salt, 4096)}},
	}).Results[0].ErrorCode, nil)
	later := scram.Auth{User: "later", Pass: "new"}.AsSha512Mechanism()
	for _, id := range c.IDs() {
		rig.Eventually(t, func() error {
			_, err := rig.DialSecured(t, c.Node(id).ControllerAddress(), nil, later).Try(kmsg.NewPtrApiVersionsRequest())
			return err
		})
	}
	for _, id := range c.IDs() {
		c.Kill(id)
	}

	// Alone, a controller has no quorum. It knows the user, and serves nobody but the super users.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := c.Start(ctx, 1); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	describe := &kmsg.DescribeUserSCRAMCredentialsRequest{}
	refusal := rig.Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](rig.DialSecured(t, c.Node(1).ControllerAddress(), nil, later), describe)
	if refusal.ErrorCode != kerr.ClusterAuthorizationFailed.Code || !strings.Contains(*refusal.ErrorMessage, "has yet to load the ACLs") {
		t.Errorf("%+v", refusal)
	}
	check(t, c.Start(rig.Context(t), 2, 3))
}

func TestNothingIsServedBeforeTheACLsHaveLoaded(t *testing.T) {
	t.Parallel()
	settings := maps.Clone(plainNodes)
	settings["allow.everyone.if.no.acl.found"] = "true"
	c := startSecured(t, 3, "SASL_PLAINTEXT", func(int) map[string]string { return settings })
	ann := plain.Auth{User: "ann", Pass: "ann-secret"}.AsMechanism()
	describe := func() int16 {
		return rig.Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](rig.DialSecured(t, c.Node(1).ControllerAddress(), nil, ann), &kmsg.DescribeUserSCRAMCredentialsRequest{}).ErrorCode
	}
	rig.Eventually(t, func() error { return kerr.ErrorForCode(describe()) })
	for _, id := range c.IDs() {
		c.Kill(id)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_ = c.Start(ctx, 1) // it does not wait for a quorum
	rig.ExpectCode(t, describe(), kerr.ClusterAuthorizationFailed)

	answered := make(chan error, 1)
	waiting := rig.DialSecured(t, c.Address(1), nil, ann)
	go func() {
		_, err := waiting.Try(&kmsg.MetadataRequest{})
		if c.Node(1).Replicas().Image().Index() == 0 {
			err = errors.Join(err, errors.New("the broker answered without its metadata"))
		}
		answered <- err
	}()
	rig.ExpectCode(t, describe(), kerr.ClusterAuthorizationFailed)
	check(t, c.Start(rig.Context(t), 2, 3))
	check(t, <-answered)
	rig.Eventually(t, func() error { return kerr.ErrorForCode(describe()) })
}

func TestAForwardedRequestCarriesItsCallersRights(t *testing.T) {
	t.Parallel()
	c := startSecured(t, 2, "SASL_PLAINTEXT", func(id int) map[string]string {
		settings := maps.Clone(plainNodes)
		if id == 2 { // only the controller has an authorizer, and this broker is a super user there
			settings["authorizer.class.name"] = ""
		}
		return settings
	})
	ann := rig.DialSecured(t, c.Address(2), nil, plain.Auth{User: "ann", Pass: "ann-secret"}.AsMechanism())
	rig.ExpectCode(t, rig.Ask[*kmsg.CreateTopicsResponse](ann, rig.Topic{Name: "t"}.CreateRequest()).Topics[0].ErrorCode, kerr.TopicAuthorizationFailed)
	rig.ExpectCode(t, rig.Ask[*kmsg.UnregisterBrokerResponse](ann, &kmsg.UnregisterBrokerRequest{BrokerID: 1}).ErrorCode, kerr.ClusterAuthorizationFailed)
	rig.DialSecured(t, c.Address(2), nil, plain.Auth{User: "node", Pass: "node-secret"}.AsMechanism()).Create(rig.Topic{Name: "t"})
}

func TestANodeDialsAnyBrokerForAUser(t *testing.T) {
	t.Parallel()
	c := startSecured(t, 2, "SASL_PLAINTEXT", func(int) map[string]string { return plainNodes })
	for _, id := range c.IDs() {
		client := wire.NewClient(func(ctx context.Context, address string) (net.Conn, error) {
			return c.Node(1).DialAs(ctx, auth.Caller{Principal: "User:bo", Host: "192.0.2.1"}, address)
		}, c.Address(id), "test")
		defer client.Close()
		resp, err := client.Request(t.Context(), &kmsg.DescribeUserSCRAMCredentialsRequest{})
		check(t, err)
		if message := resp.(*kmsg.DescribeUserSCRAMCredentialsResponse).ErrorMessage; message == nil || !strings.HasPrefix(*message, "User:bo needs") {
			t.Errorf("broker %d: %+v", id, resp)
		}
	}

	// ClusterAction alone does not let a user become another, and nobody becomes the node itself.
	admin := rig.DialSecured(t, c.Address(1), nil, plain.Auth{User: "node", Pass: "node-secret"}.AsMechanism())
	rig.ExpectCode(t, rig.Ask[*kmsg.CreateACLsResponse](admin, &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeCluster, ResourceName: auth.ClusterName, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:ann", Host: "*", Operation: kmsg.ACLOperationClusterAction, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}}).Results[0].ErrorCode, nil)
	for user, principal := range map[string]string{"ann": "User:node", "node": auth.Self} {
		socket, err := auth.Dialer{Connect: wire.DialTCP, Mechanism: plain.Auth{User: user, Pass: user + "-secret"}.AsMechanism()}.Open(t.Context(), c.Address(1))
		check(t, err)
		if api.ActAs(t.Context(), socket, auth.Caller{Principal: principal}) == nil {
			t.Errorf("%s became %s", user, principal)
		}
	}
}

// startWith returns what a lone node logs as it starts.
func startWith(pairs ...string) (string, error) {
	settings, err := config.Load(config.Sources{Overrides: append([]string{"log.dirs=/data", "http.listener=", "log.dir.reserve.bytes=0"}, pairs...)})
	if err != nil {
		return "", err
	}
	var log bytes.Buffer
	n, err := node.Start(node.Options{Config: settings, FS: vfs.NewMem(), Logger: slog.New(slog.NewTextHandler(&log, nil))})
	if err == nil {
		n.Kill()
	}
	return log.String(), err
}

func TestAnOpenListenerBeyondLoopbackIsWarnedOf(t *testing.T) {
	authority := rig.NewAuthority(t)
	stores := []string{"ssl.keystore.location=" + authority.Issue("node", nil).File, "ssl.truststore.location=" + authority.File}
	for settings, warns := range map[string]bool{
		"listeners=PLAINTEXT://127.0.0.1:0": false, "listeners=PLAINTEXT://:0": true,
		"listeners=SSL://:0 ssl.client.auth=requested": true, "listeners=SSL://:0 ssl.client.auth=required": false,
		"listeners=SASL_PLAINTEXT://:0 sasl.enabled.mechanisms=SCRAM-SHA-256": false,
	} {
		log, err := startWith(append(strings.Fields(settings), stores...)...)
		if err != nil || strings.Contains(log, "beyond loopback does not authenticate") != warns {
			t.Errorf("%s: %v\n%s", settings, err, log)
		}
	}
}

func TestAFaultInTheSecuritySettingsStopsTheStartAndIsNamed(t *testing.T) {
	authority := rig.NewAuthority(t)
	const tls, login = "listeners=SSL://127.0.0.1:0|", "listeners=SASL_PLAINTEXT://127.0.0.1:0|sasl.enabled.mechanisms="
	keys := tls + "ssl.keystore.location=" + authority.Issue("node", nil).File + "|"
	for settings, want := range map[string]string{
		tls + "ssl.key.password=hush":                                                       "listener SSL: ssl.keystore.location: must be set",
		tls + "ssl.keystore.location=/missing":                                              "ssl.keystore.location: open /missing",
		tls + "ssl.keystore.location=" + authority.File:                                     "cannot read a key and its certificate",
		tls + "ssl.keystore.location=" + rig.WriteFile(t, nil):                              "is empty",
		tls + "ssl.keystore.key=hush":                                                       "ssl.keystore.key: cannot read a key",
		keys + "ssl.client.auth=required":                                                   "ssl.truststore.location: must be set with ssl.client.auth",
		keys + "ssl.enabled.protocols=TLSv1.1":                                              "must include TLSv1.2 or TLSv1.3",
		keys + "ssl.principal.mapping.rules=RULE:(?=a)/b/":                                  "ssl.principal.mapping.rules: rule 1",
		login + "GSSAPI":                                                                    `sasl.enabled.mechanisms: is "GSSAPI"`,
		login + "PLAIN":                                                                     "must list the users of PLAIN",
		login + `PLAIN|sasl.jaas.config=x required a="hush`:                                 "a quote is not closed",
		login + `PLAIN|sasl.jaas.config=hush required;`:                                     "the login module must be",
		login + "OAUTHBEARER":                                                               "sasl.oauthbearer.jwks.endpoint.url: must be set",
		login + "OAUTHBEARER|sasl.oauthbearer.jwks.endpoint.url=file:/missing":              "sasl.oauthbearer.expected.audience: must be set",
		login + "SCRAM-SHA-256|process.roles=broker|controller.quorum.voters=2@127.0.0.1:1": "sasl.mechanism.inter.broker.protocol: is GSSAPI",
		login + "SCRAM-SHA-256|process.roles=broker|controller.quorum.voters=2@127.0.0.1:1|sasl.mechanism.inter.broker.protocol=PLAIN": "PLAIN is not among the listener's",
	} {
		if _, err := startWith(strings.Split(settings, "|")...); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
