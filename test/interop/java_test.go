package interop

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// javaTools are the tools of one release of Kafka, which are also its Java client.
type javaTools struct {
	version                            string
	producer, consumer, topics, groups string // main classes
	producerServerFlag                 string
}

var (
	kafka44 = javaTools{
		version: harness.Kafka44, producerServerFlag: "--bootstrap-server",
		producer: "org.apache.kafka.tools.ConsoleProducer", consumer: "org.apache.kafka.tools.consumer.ConsoleConsumer",
		topics: "org.apache.kafka.tools.TopicCommand", groups: "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
	}
	kafka23 = javaTools{
		version: harness.Kafka23, producerServerFlag: "--broker-list",
		producer: "kafka.tools.ConsoleProducer", consumer: "kafka.tools.ConsoleConsumer",
		topics: "kafka.admin.TopicCommand", groups: "kafka.admin.ConsumerGroupCommand",
	}
)

func (j javaTools) command(class string, args ...string) *exec.Cmd {
	return harness.Java(j.version, harness.QuickStart, class, args...)
}

func (j javaTools) produce(t *testing.T, topic, codec string, records []string) {
	t.Helper()
	run(t, j.command(j.producer, j.producerServerFlag, server, "--topic", topic, "--compression-codec", codec,
		"--request-required-acks", "all", "--request-timeout-ms", "30000", "--property", "parse.key=true", "--property", "key.separator=:"), records...)
}

func (j javaTools) consume(t *testing.T, topic, group string, count int) (records []string) {
	t.Helper()
	for _, line := range run(t, j.command(j.consumer, "--bootstrap-server", server, "--topic", topic, "--group", group, "--from-beginning",
		"--max-messages", strconv.Itoa(count), "--property", "print.key=true", "--property", "key.separator=:")) {
		if strings.Contains(line, ":value") { // the tool prints its notices among the records
			records = append(records, line)
		}
	}
	return records
}

func TestJava44(t *testing.T) { client{allCodecs, kafka44.produce, kafka44.consume}.test(t) }

func TestJava23(t *testing.T) { client{allCodecs, kafka23.produce, kafka23.consume}.test(t) }

func expectOutput(t *testing.T, cmd *exec.Cmd, pattern string) {
	t.Helper()
	if out := strings.Join(run(t, cmd), "\n"); !regexp.MustCompile(pattern).MatchString(out) {
		t.Fatalf("%v printed nothing like %q:\n%s", cmd.Args[len(harness.QuickStart)+3:], pattern, out)
	}
}

func TestKafkasOwnAdminTools(t *testing.T) {
	for _, j := range []javaTools{kafka44, kafka23} {
		t.Run(j.version, func(t *testing.T) {
			t.Parallel()
			name := "tools-" + j.version
			topics := func(args ...string) *exec.Cmd {
				return j.command(j.topics, append(args, "--bootstrap-server", server, "--topic", name)...)
			}
			groups := func(args ...string) *exec.Cmd {
				return j.command(j.groups, append(args, "--bootstrap-server", server)...)
			}

			run(t, topics("--create", "--partitions", "1", "--replication-factor", "3", "--config", "retention.ms=60000000"))
			j.produce(t, name, "none", keyedRecords("k", 5))
			j.consume(t, name, name, 3)
			run(t, topics("--alter", "--partitions", "2"))
			expectOutput(t, topics("--describe"), `(?s)PartitionCount: ?2\s+ReplicationFactor: ?3.*retention.ms=60000000.*Isr: \d,\d,\d`)
			expectOutput(t, groups("--list"), name)
			expectOutput(t, groups("--describe", "--group", name), name+`\s+0\s+3\s+5\s+2`)
			expectOutput(t, groups("--reset-offsets", "--to-earliest", "--execute", "--group", name, "--topic", name), name+`\s+0\s+0`)
			expectOutput(t, groups("--delete", "--group", name), "successful")
			if run(t, topics("--delete")); len(rig.Dial(t, server).Describe(name)) > 0 {
				t.Error("the topic is still there")
			}
		})
	}
}

func TestKafkasDumpToolReadsOurSegments(t *testing.T) {
	t.Parallel()
	topic := createTopic(t, 1)
	franzGo.produce(t, topic, "zstd", keyedRecords("k", 3))
	segment := filepath.Join(cluster.Node(1).DataDir(), topic+"-0", "00000000000000000000.log")
	expectOutput(t, kafka44.command("org.apache.kafka.tools.DumpLogSegments", "--files", segment, "--print-data-log"),
		`(?s)compresscodec: zstd.*isvalid: true.*offset: 2 .*key: k-2`)
}
