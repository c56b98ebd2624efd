package interop

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// The ways to be the user app, who alone has rights. All but the first are mechanisms of SASL, over TLS.
const (
	byCertificate = "certificate"
	byToken       = "OAUTHBEARER"
	secret        = "app-secret"
)

var ways = []string{byCertificate, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", byToken}

// securedNode has the authorizer on, and stores that Java's keytool has written.
type securedNode struct {
	*rig.Process
	authority *rig.Authority
	provider  *rig.Provider
	app       rig.Identity
	appStore  string // JKS
	trust     string // JKS
	addresses map[string]string
}

// keyStore returns a store that holds an identity and, as Kafka's guide has it, the authority's certificate.
func (n *securedNode) keyStore(t *testing.T, kind string, identity *rig.Identity) string {
	path := filepath.Join(t.TempDir(), "store")
	keytool := func(args ...string) {
		run(t, exec.Command("keytool", append(args, "-noprompt", "-J-XX:TieredStopAtLevel=1")...))
	}
	keytool("-importcert", "-alias", "CARoot", "-file", n.authority.File, "-keystore", path, "-storetype", kind, "-storepass", secret)
	if identity != nil {
		source, err := pkcs12.Modern2023.Encode(identity.PrivateKey, identity.Leaf, nil, secret)
		check(t, err)
		keytool("-importkeystore", "-srckeystore", rig.WriteFile(t, source), "-srcstorepass", secret, "-destkeystore", path, "-deststorepass", secret)
	}
	return path
}

func startSecured(t *testing.T) *securedNode {
	n := &securedNode{authority: rig.NewAuthority(t), provider: rig.NewProvider(t), addresses: map[string]string{}}
	n.app = n.authority.Issue("app", nil)
	own := n.authority.Issue("node", nil)
	n.appStore, n.trust = n.keyStore(t, "JKS", &n.app), n.keyStore(t, "JKS", nil)
	settings := n.provider.Settings()
	maps.Copy(settings, map[string]string{
		"authorizer.class.name": rig.Authorizer, "super.users": "User:ANONYMOUS", // who comes only on the first listener
		"ssl.keystore.location": n.keyStore(t, "PKCS12", &own), "ssl.keystore.password": secret,
		"ssl.truststore.location": n.trust, "ssl.truststore.password": secret, "ssl.client.auth": "required",
		"ssl.principal.mapping.rules": "RULE:CN=(.*),O=Klamm/$1/", "listener.name.mutual.ssl.keystore.location": n.keyStore(t, "JKS", &own),
		"sasl.enabled.mechanisms": strings.Join(ways[1:], ","), "listener.name.renewing.connections.max.reauth.ms": "3000",
		"listener.name.login.plain.sasl.jaas.config":     rig.PlainModule + `user_app="` + secret + `";`,
		"listener.name.renewing.sasl.enabled.mechanisms": "SCRAM-SHA-256",
	})
	processes, err := rig.NewProcesses(rig.Klamm(klammBinary), t.TempDir(), rig.Combined(1, settings))
	check(t, err)
	n.Process = processes.Node(1)
	t.Cleanup(func() {
		if processes.Close(); t.Failed() || strings.Contains(n.Output(), secret) {
			t.Errorf("the node printed:\n%s", n.Output())
		}
	})
	for name, protocol := range map[string]string{"MUTUAL": "SSL", "LOGIN": "SASL_SSL", "RENEWING": "SASL_SSL"} {
		n.addresses[name], err = processes.AddListener(1, name, protocol)
		check(t, err)
	}
	ctx := rig.Context(t)
	check(t, processes.Start(ctx))
	admin := kadm.NewClient(rig.NewClient(t, processes.Addrs()))
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		users, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "app", Password: secret, Mechanism: mechanism, Iterations: 4096}})
		check(t, errors.Join(err, users.Error()))
	}
	_, err = admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:app").Topics("*").Groups("*").Operations(kadm.OpRead, kadm.OpWrite).ResourcePatternType(kadm.ACLPatternLiteral))
	check(t, err)
	return n
}

func (n *securedNode) address(way string) string {
	if way == byCertificate {
		return n.addresses["MUTUAL"]
	}
	return n.addresses["LOGIN"]
}

func (n *securedNode) topic(t *testing.T, way string) string {
	name := strings.ReplaceAll(t.Name(), "/", "-") + "-" + way
	rig.Dial(t, n.Address).Create(rig.Topic{Name: name})
	return name
}

// TestEachClientLogsInByEachWayThatItHas has each write a topic's name to the topic, and read it back.
func TestEachClientLogsInByEachWayThatItHas(t *testing.T) {
	t.Parallel()
	n := startSecured(t)
	for name, roundTrip := range map[string]func(t *testing.T, way, topic string) string{
		"confluent-kafka": n.confluent, "kcat": n.kcat, "kafka-python": n.kafkaPython, "franz-go": n.franzGo,
		"sarama": n.sarama(sarama.SASLHandshakeV1), "sarama-first-handshake": n.sarama(sarama.SASLHandshakeV0),
	} {
		t.Run(name, func(t *testing.T) {
			for _, way := range ways {
				if way == byToken && (name == "kcat" || name == "sarama-first-handshake") { // neither can be given a token
					continue
				}
				if topic := n.topic(t, way); roundTrip(t, way, topic) != topic {
					t.Errorf("%s read something else", way)
				}
			}
		})
	}
	t.Run("java-4.4", func(t *testing.T) { n.java(t, harness.Kafka44, append(ways, "renewing")) })
	t.Run("java-2.3", func(t *testing.T) { n.java(t, harness.Kafka23, ways[:4]) }) // which has only unsigned tokens
}

func (n *securedNode) java(t *testing.T, version string, ways []string) {
	var args, want []string
	for _, way := range ways {
		password, address := `username="app" password="`+secret+`";`, n.address(way)
		lines := "security.protocol=SASL_SSL\nsasl.mechanism=" + way + "\nsasl.jaas.config=" + rig.SCRAMModule + password
		switch way {
		case byCertificate:
			lines = "security.protocol=SSL\nssl.keystore.location=" + n.appStore + "\nssl.keystore.password=" + secret
		case "PLAIN":
			lines += "\nsasl.jaas.config=" + rig.PlainModule + password
		case byToken:
			lines += "\nsasl.jaas.config=" + rig.OAuthModule + `clientId="app" clientSecret="` + secret + `";` +
				"\nsasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler" +
				"\nsasl.oauthbearer.token.endpoint.url=" + n.provider.URL + "/token"
		case "renewing":
			lines, address = lines+"\nsasl.mechanism=SCRAM-SHA-256", n.addresses["RENEWING"]
		}
		topic := n.topic(t, way)
		file := fmt.Appendf(nil, "bootstrap.servers=%s\nssl.truststore.location=%s\nssl.truststore.password=%s\n%s\n", address, n.trust, secret, lines)
		args, want = append(args, topic, rig.WriteFile(t, file)), append(want, topic)
	}
	flags := append([]string{"-Dlog4j2.level=OFF", "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + n.provider.URL + "/token"}, harness.QuickStart...)
	expectSame(t, run(t, harness.Java(version, flags, "testdata/Logins.java", args...)), want)
}

func (n *securedNode) librdkafka(way string) map[string]string {
	settings := map[string]string{"bootstrap.servers": n.address(way), "ssl.ca.location": n.authority.File, "security.protocol": "SASL_SSL", "sasl.mechanism": way}
	switch way {
	case byCertificate:
		delete(settings, "sasl.mechanism")
		maps.Copy(settings, map[string]string{"security.protocol": "SSL", "ssl.key.location": n.app.File, "ssl.certificate.location": n.app.File})
	case byToken:
		maps.Copy(settings, map[string]string{
			"sasl.oauthbearer.method": "oidc", "sasl.oauthbearer.token.endpoint.url": n.provider.URL + "/token",
			"sasl.oauthbearer.client.id": "app", "sasl.oauthbearer.client.secret": secret,
		})
	default:
		settings["sasl.username"], settings["sasl.password"] = "app", secret
	}
	return settings
}

func inPython(t *testing.T, library, topic string, settings map[string]string) string {
	text, err := json.Marshal(settings)
	check(t, err)
	return run(t, exec.Command(python, "testdata/logins.py", library, topic, string(text)))[0]
}

func (n *securedNode) confluent(t *testing.T, way, topic string) string {
	return inPython(t, "confluent", topic, n.librdkafka(way))
}

func (n *securedNode) kcat(t *testing.T, way, topic string) string {
	args := []string{"-t", topic}
	for key, value := range n.librdkafka(way) {
		args = append(args, "-X", key+"="+value)
	}
	run(t, exec.Command("kcat", append(args, "-P")...), topic)
	return run(t, exec.Command("kcat", append(args, "-C", "-c", "1")...))[0]
}

func (n *securedNode) kafkaPython(t *testing.T, way, topic string) string {
	settings := map[string]string{"bootstrap_servers": n.address(way), "ssl_cafile": n.authority.File, "security_protocol": "SASL_SSL", "sasl_mechanism": way}
	switch way {
	case byCertificate:
		delete(settings, "sasl_mechanism")
		settings["security_protocol"], settings["ssl_certfile"] = "SSL", n.app.File
	case byToken:
		settings["token"] = n.provider.Token("app", nil)
	default:
		settings["sasl_plain_username"], settings["sasl_plain_password"] = "app", secret
	}
	return inPython(t, "kafka_python", topic, settings)
}

func (n *securedNode) inGo(way string) (*tls.Config, sasl.Mechanism) {
	if way == byCertificate {
		return n.authority.Client(n.app), nil
	}
	password := scram.Auth{User: "app", Pass: secret}
	return n.authority.Client(), map[string]sasl.Mechanism{
		"PLAIN": plain.Auth{User: "app", Pass: secret}.AsMechanism(), "SCRAM-SHA-256": password.AsSha256Mechanism(),
		"SCRAM-SHA-512": password.AsSha512Mechanism(), byToken: oauth.Auth{Token: n.provider.Token("app", nil)}.AsMechanism(),
	}[way]
}

func (n *securedNode) franzGo(t *testing.T, way, topic string) string {
	config, mechanism := n.inGo(way)
	options := []kgo.Opt{kgo.DialTLSConfig(config), kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic)}
	if mechanism != nil {
		options = append(options, kgo.SASL(mechanism))
	}
	ctx, client := rig.Context(t), rig.NewClient(t, []string{n.address(way)}, options...)
	defer client.Close()
	check(t, client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte(topic)}).FirstErr())
	fetches := client.PollFetches(ctx)
	check(t, fetches.Err())
	return string(fetches.Records()[0].Value)
}

func (n *securedNode) sarama(handshake int16) func(t *testing.T, way, topic string) string {
	return func(t *testing.T, way, topic string) string {
		config := sarama.NewConfig()
		secure, mechanism := n.inGo(way)
		config.Net.TLS.Enable, config.Net.TLS.Config, config.Producer.Return.Successes = true, secure, true
		login := &config.Net.SASL
		login.Enable, login.Version, login.Mechanism, login.User, login.Password = mechanism != nil, handshake, sarama.SASLMechanism(way), "app", secret
		login.TokenProvider = saramaToken(n.provider.Token("app", nil))
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &saramaSCRAM{mechanism: mechanism} }
		if handshake == sarama.SASLHandshakeV0 {
			config.Version, config.ApiVersionsRequest = sarama.V0_11_0_0, false
		}
		producer, err := sarama.NewSyncProducer([]string{n.address(way)}, config)
		check(t, err)
		defer producer.Close()
		_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(topic)})
		check(t, err)
		consumer, err := sarama.NewConsumer([]string{n.address(way)}, config)
		check(t, err)
		defer consumer.Close()
		partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
		check(t, err)
		defer partition.Close()
		select {
		case message := <-partition.Messages():
			return string(message.Value)
		case <-rig.Context(t).Done():
			return ""
		}
	}
}

type saramaToken string

func (s saramaToken) Token() (*sarama.AccessToken, error) {
	return &sarama.AccessToken{Token: string(s)}, nil
}

// saramaSCRAM is the arithmetic, which sarama leaves to its user.
type saramaSCRAM struct {
	mechanism sasl.Mechanism
	session   sasl.Session
	isDone    bool
}

func (s *saramaSCRAM) Begin(_, _, _ string) error { return nil }
func (s *saramaSCRAM) Done() bool                 { return s.isDone }

func (s *saramaSCRAM) Step(challenge string) (_ string, err error) {
	var message []byte
	if s.session == nil {
		s.session, message, err = s.mechanism.Authenticate(context.Background(), "")
	} else {
		s.isDone, message, err = s.session.Challenge([]byte(challenge))
	}
	return string(message), err
}
