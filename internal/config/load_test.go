package config

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// loadFile loads settings, separated by spaces, from a file named server.properties with one on each line.
func loadFile(t *testing.T, settings string, sources Sources) (*Node, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	sources.File = "server.properties"
	if err := os.WriteFile(sources.File, []byte(strings.Join(strings.Fields(settings), "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(sources)
}

func mustLoad(t *testing.T, settings string) *Node {
	t.Helper()
	node, err := loadFile(t, settings, Sources{})
	if err != nil {
		t.Fatal(err)
	}
	return node
}

func TestWithNoFileTheNodeStandsAloneOnLoopback(t *testing.T) {
	node, err := Load(Sources{})
	if err != nil {
		t.Fatal(err)
	}
	listeners := []Listener{{Name: "PLAINTEXT", Protocol: "PLAINTEXT", Host: "localhost", Port: 9092}}
	want := &Node{
		ID: 1, IsBroker: true, IsController: true, Listeners: listeners, Advertised: listeners,
		InterBrokerListener: "PLAINTEXT", ToBrokers: ListenerRef{"PLAINTEXT", "PLAINTEXT"}, ToControllers: ListenerRef{Protocol: "PLAINTEXT"}, LogDirs: []string{"./klamm-data"}, MetadataLogDir: "./klamm-data",
		HTTP: HTTP{Address: "localhost:9680"}, static: node.static, staticValues: node.staticValues,
	}
	if !reflect.DeepEqual(node, want) {
		t.Errorf("got %+v", node)
	}
}

func TestAFileWithoutListenersMeansEveryInterface(t *testing.T) {
	node := mustLoad(t, "broker.id=0")
	host, _ := os.Hostname()
	if node.ID != 0 || node.Listeners[0].Address() != ":9092" || node.Advertised[0].Host != host {
		t.Errorf("got %+v", node)
	}
}

func TestAnEmptyFileGetsAWarning(t *testing.T) {
	if got := mustLoad(t, "").Warnings; len(got) != 1 || !strings.Contains(got[0], "server.properties: holds no settings") {
		t.Errorf("got %q", got)
	}
}

// stockTuning has the keys that Kafka's own files have set since version 2.3.
const stockTuning = ` num.network.threads=3 num.io.threads=8 socket.send.buffer.bytes=102400
	socket.receive.buffer.bytes=102400 socket.request.max.bytes=104857600 log.dirs=/tmp/logs num.partitions=1
	num.recovery.threads.per.data.dir=1 offsets.topic.replication.factor=1 transaction.state.log.replication.factor=1
	transaction.state.log.min.isr=1 log.retention.hours=168 log.segment.bytes=1073741824 log.retention.check.interval.ms=300000 `

const stockListeners = ` process.roles=broker,controller node.id=1 listeners=PLAINTEXT://:9092,CONTROLLER://:9093
	inter.broker.listener.name=PLAINTEXT controller.listener.names=CONTROLLER
	listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL `

func TestKafkasStockFilesLoad(t *testing.T) {
	v4 := mustLoad(t, stockListeners+stockTuning+`controller.quorum.bootstrap.servers=localhost:9093
		advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093 share.coordinator.state.topic.min.isr=1`)
	if !slices.Equal(v4.Bootstrap, []string{"localhost:9093"}) || !v4.Listeners[1].Controller ||
		len(v4.Warnings) != 1 || !strings.Contains(v4.Warnings[0], "share.coordinator.state.topic.min.isr") {
		t.Errorf("4.x: got %+v", v4)
	}
	v3 := mustLoad(t, stockListeners+stockTuning+"controller.quorum.voters=1@localhost:9093 advertised.listeners=PLAINTEXT://localhost:9092")
	if !slices.Equal(v3.Voters, []Voter{{1, "localhost:9093"}}) || v3.Advertised[1].Address() != "localhost:9093" || len(v3.Warnings) != 0 {
		t.Errorf("3.x: got %+v", v3)
	}
	v2 := mustLoad(t, stockTuning+"broker.id=0 zookeeper.connection.timeout.ms=6000 group.initial.rebalance.delay.ms=0")
	if len(v2.Warnings) != 0 || len(v2.Notes) != 1 || !strings.Contains(v2.Notes[0], "num.io.threads") {
		t.Errorf("2.3: got %+v", v2)
	}
}

func TestLaterSourcesWin(t *testing.T) {
	node, err := loadFile(t, "node.id=1 node.id=2 num.partitions=2 broker.rack=a", Sources{
		Environ: []string{
			"KLAMM_NUM_PARTITIONS=3", "KLAMM_BROKER_RACK=b", "NODE_ID=9", "KLAMM_BOOTSTRAP_SERVER=x:1",
			"KLAMM_PORT=tcp://10.0.0.1:9092", "KLAMM_SERVICE_HOST=10.0.0.1",
		},
		Overrides: []string{"broker.rack=c=d"},
	})
	if err != nil {
		t.Fatal(err)
	}
	if node.ID != 2 || node.Static().Int("num.partitions") != 3 || node.Rack != "c=d" || len(node.Warnings) != 0 {
		t.Errorf("got %+v", node)
	}
}

func TestVariablesOfKafkasImagesCountOnlyWithoutAFile(t *testing.T) {
	environ := []string{
		"KLAMM_BROKER_RACK=klamm", "KAFKA_CFG_BROKER_RACK=bitnami", "KAFKA_CFG_NUM_PARTITIONS=4", "KAFKA_NUM_PARTITIONS=3", "KAFKA_BROKER_ID=7",
		"KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:29092", "KAFKA_PORT=tcp://10.0.0.1:9092", "KAFKA_BOOTSTRAP_SERVERS=x:1", "CLUSTER_ID=shop",
	}
	node, err := Load(Sources{Environ: environ})
	if err != nil || node.ID != 7 || node.Rack != "klamm" || node.Static().Int("num.partitions") != 4 || node.FormatWith != "shop" ||
		node.Listeners[0].Address() != ":29092" || node.Advertised[0].Address() != "kafka:29092" || len(node.Warnings) != 0 {
		t.Errorf("without a file: %+v, %v", node, err)
	}
	node, err = loadFile(t, "node.id=2", Sources{Environ: environ})
	if err != nil || node.ID != 2 || node.Static().Int("num.partitions") != 1 || node.FormatWith != "" {
		t.Errorf("with a file: %+v, %v", node, err)
	}
	node, err = Load(Sources{Environ: []string{"CLUSTER_ID=another program's", "KAFKA_SASL_USERNAME=me", "KAFKA_PORT=1"}})
	if err != nil || node.FormatWith != "" || node.Listeners[0].Address() != "localhost:9092" || len(node.Notes) != 1 {
		t.Errorf("with no variable of a broker: %+v, %v", node, err)
	}
	_, err = Load(Sources{Environ: []string{"KAFKA_NODE_ID=1", "KAFKA_SSL_KEYSTORE_FILENAME=broker.jks"}})
	if err == nil || !strings.HasPrefix(err.Error(), "KAFKA_SSL_KEYSTORE_FILENAME: ") {
		t.Errorf("an image's own variable of security: %v", err)
	}
}

func TestUnknownKeysGetTheNearestName(t *testing.T) {
	got := mustLoad(t, "num.partitons=3 retention.ms=1 wholly.strange=1").Warnings
	want := []string{
		"server.properties:1: num.partitons: unknown setting, ignored (did you mean num.partitions?)",
		"server.properties:2: retention.ms: unknown setting, ignored (that is its name on a topic; did you mean log.retention.ms?)",
		"server.properties:3: wholly.strange: unknown setting, ignored",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestBadSettingsNameTheLineTheKeyAndTheCause(t *testing.T) {
	const secured = "listener.security.protocol.map=A:PLAINTEXT,B:SASL_SSL "
	// In each, the last line is at fault.
	for settings, cause := range map[string]string{
		"num.partitions=0":                           `"0" must be at least 1`,
		"offsets.topic.segment.bytes=4096":           "must be at least 1048576", // or the topic could never be created
		"transaction.state.log.segment.bytes=4096":   "must be at least 1048576",
		"num.partitions=1,000":                       "must be a whole number",
		"message.max.bytes=3000000000":               "fits in 32 bits",
		"delete.topic.enable=yes":                    "must be true or false",
		"log.cleanup.policy=compact,keep":            "must be among compact, delete",
		"process.roles=":                             "must name broker, controller or both",
		"process.roles=broker":                       "needs controller.quorum.voters",
		"node.id=1 broker.id=2":                      "node.id is 1",
		"log.dirs=":                                  "must name a directory",
		"log.dirs=a,./a":                             "names ./a twice",
		`log.dirs=C:\temp`:                           "control character",
		`log.dirs="/data"`:                           "without quotes",
		"log.dirs=${DATA}":                           "not expanded",
		"listeners=localhost:9092":                   "must be NAME://host:port",
		"listeners=PLAINTEXT://:70000":               "port up to 65535",
		"listeners=INSIDE://:1":                      "add INSIDE:PLAINTEXT",
		"advertised.listeners=PLAINTEXT://0.0.0.0:1": "no client can connect",
		"advertised.listeners=OTHER://a:1":           "not among listeners",
		"inter.broker.listener.name=OTHER":           "must be one of the broker's listeners",
		"controller.quorum.voters=a:1":               "must be id@host:port",
		"controller.quorum.voters=2@a:1":             "must include this controller",
		"controller.quorum.voters=1@a:1,1@b:1":       "repeats the id",
		"group.max.session.timeout.ms=1":             "must not be below group.min.session.timeout.ms",
		"zookeeper.connect=localhost:2181":           "needs a broker.id",
		"replica.selector.class=com.example.Own":     "must be RackAwareReplicaSelector",
		"port=high":                                  "a port up to 65535",
		"remote.log.storage.system.enable=true":      "Tiered storage is not supported",
		"authorizer.class.name=x.OwnAuthorizer":      "must be Kafka's StandardAuthorizer",
		"super.users=User:a,User:b":                  "semicolons part them",
		"super.user=User:admin":                      "did you mean super.users?",
		"security.inter.broker.protocol=SSL":         "must be one of the broker's listeners",
		secured + "listeners=A://:1,B://:2 inter.broker.listener.name=A security.inter.broker.protocol=SASL_SSL": "set only one of the two",
		"security.protocol=SSL":                               "is a client's setting",
		"sasl.server.callback.handler.class=x.Own":            "must be Kafka's OAuthBearerValidatorCallbackHandler",
		"ssl.keystore.pasword=secret":                         "did you mean ssl.keystore.password?",
		"listener.name.a.scram-sha-256.sasl.jaas.conf=secret": "never passed over",
	} {
		lines := strings.Fields(settings)
		key, _, _ := strings.Cut(lines[len(lines)-1], "=")
		prefix := "server.properties:" + string(rune('0'+len(lines))) + ": " + key + ": "
		_, err := loadFile(t, settings, Sources{})
		if err == nil || !strings.HasPrefix(err.Error(), prefix) || !strings.Contains(err.Error(), cause) ||
			strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %s…%s", settings, err, prefix, cause)
		}
	}
}
