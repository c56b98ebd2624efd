package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// shell is a user with a directory and a home of their own, and Kafka's script names on the path. In a command or a
// file, each of the customary ports stands for a free one.
type shell struct {
	t     *testing.T
	dir   string
	ports map[string]string
}

var customaryPorts = regexp.MustCompile(`\b(218|288|909)\d\b`)

func newShell(t *testing.T) *shell {
	t.Parallel()
	sh := &shell{t: t, dir: t.TempDir(), ports: map[string]string{}}
	if out, err := klamm("install-tools", filepath.Join(sh.dir, "bin")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Cleanup(func() {
		_, _ = sh.try("kafka-server-stop"), sh.try("zookeeper-server-stop")
		logs, _ := filepath.Glob(filepath.Join(sh.dir, "logs", "*"))
		for _, name := range logs {
			if log, _ := os.ReadFile(name); t.Failed() || bytes.Contains(log, []byte("DATA RACE")) {
				t.Errorf("%s:\n%s", name, log)
			}
		}
	})
	return sh
}

func (sh *shell) expand(text string) string {
	return customaryPorts.ReplaceAllStringFunc(text, func(port string) string {
		if sh.ports[port] == "" {
			free, release, err := node.ReservePort()
			if err != nil {
				sh.t.Fatal(err)
			}
			sh.t.Cleanup(release)
			sh.ports[port] = strconv.Itoa(free)
		}
		return sh.ports[port]
	})
}

// write makes a file with a line for each word.
func (sh *shell) write(name, words string) {
	sh.t.Helper()
	path := filepath.Join(sh.dir, name)
	_ = os.MkdirAll(filepath.Dir(path), 0o750)
	if err := os.WriteFile(path, []byte(sh.expand(strings.Join(strings.Fields(words), "\n")+"\n")), 0o600); err != nil {
		sh.t.Fatal(err)
	}
}

func (sh *shell) command(line string) *exec.Cmd {
	words := strings.Fields(sh.expand(line))
	cmd := exec.Command(filepath.Join(sh.dir, "bin", words[0]), words[1:]...)
	cmd.Dir = sh.dir
	cmd.Env = append(os.Environ(), asKlamm, "KLAMM_HTTP_LISTENER=", "HOME="+sh.dir, "XDG_CACHE_HOME="+sh.dir, "LOG_DIR=", "GORACE=atexit_sleep_ms=0")
	return cmd
}

type outcome struct {
	printed string // to standard output and standard error
	status  int
}

func (sh *shell) try(line string) outcome {
	cmd := sh.command(line)
	out, _ := cmd.CombinedOutput()
	return outcome{string(out), cmd.ProcessState.ExitCode()}
}

func (sh *shell) check(line string, status int, pattern string) error {
	if got := sh.try(line); got.status != status || !regexp.MustCompile(sh.expand(pattern)).MatchString(got.printed) {
		return fmt.Errorf("%s ended with %d after printing\n%swant %d and a match of %s", line, got.status, got.printed, status, pattern)
	}
	return nil
}

func (sh *shell) run(line, pattern string) {
	sh.t.Helper()
	if err := sh.check(line, 0, pattern); err != nil {
		sh.t.Fatal(err)
	}
}

func (sh *shell) fails(line, pattern string) {
	sh.t.Helper()
	if err := sh.check(line, 1, `\Aklamm: .*`+pattern+`.*\n\z`); err != nil {
		sh.t.Fatal(err)
	}
}

func (sh *shell) await(line, pattern string) {
	sh.t.Helper()
	rig.Eventually(sh.t, func() error { return sh.check(line, 0, pattern) })
}

// The keys that Kafka's own files set. Only the directory and the host to listen on are changed.
const (
	stockTuning = ` num.network.threads=3 num.io.threads=8 socket.send.buffer.bytes=102400 socket.receive.buffer.bytes=102400
		socket.request.max.bytes=104857600 log.dirs=kafka-logs num.partitions=1 num.recovery.threads.per.data.dir=1
		offsets.topic.replication.factor=1 transaction.state.log.replication.factor=1 transaction.state.log.min.isr=1
		log.retention.hours=168 log.segment.bytes=1073741824 log.retention.check.interval.ms=300000 `
	stockZooKeeper = `dataDir=zookeeper clientPort=2181 maxClientCnxns=0 admin.enableServer=false clientPortAddress=localhost`
	stock2         = stockTuning + `broker.id=0 zookeeper.connect=localhost:2181 zookeeper.connection.timeout.ms=6000
		group.initial.rebalance.delay.ms=0 host.name=localhost port=9092 `
	stockKRaft = stockTuning + `process.roles=broker,controller node.id=1 listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
		inter.broker.listener.name=PLAINTEXT controller.listener.names=CONTROLLER
		listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL `
	stock3 = stockKRaft + `controller.quorum.voters=1@localhost:9093 advertised.listeners=PLAINTEXT://localhost:9092`
	stock4 = stockKRaft + `controller.quorum.bootstrap.servers=localhost:9093 advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
		share.coordinator.state.topic.replication.factor=1 share.coordinator.state.topic.min.isr=1`
)

func TestTheTourOfKafka2WorksLineForLine(t *testing.T) {
	for name, extension := range map[string]string{"with .sh": ".sh", "without": ""} {
		t.Run(name, func(t *testing.T) {
			sh := newShell(t)
			sh.write("zookeeper.properties", stockZooKeeper)
			sh.write("server.properties", stock2)
			typed := func(line string) string { return strings.Replace(line, " ", extension+" ", 1) }
			produce := func(flags, input string) {
				cmd := sh.command(typed("kafka-console-producer --broker-list localhost:9092 --topic first_topic" + flags))
				cmd.Stdin = strings.NewReader(input)
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, out)
				}
			}
			consumer := func(flags string) *exec.Cmd {
				return sh.command(typed("kafka-console-consumer --bootstrap-server localhost:9092 --topic first_topic" + flags))
			}
			// A consumer that starts at the end is fed until it prints.
			consumeNew := func(flags string) {
				cmd, out := consumer(flags), filepath.Join(t.TempDir(), "out")
				file, err := os.Create(out)
				if cmd.Stdout = file; err != nil || cmd.Start() != nil {
					t.Fatal("cannot start", cmd)
				}
				defer file.Close()
				defer func() {
					if _ = cmd.Process.Signal(os.Interrupt); cmd.Wait() != nil {
						t.Errorf("after Ctrl-C: %v", cmd.ProcessState)
					}
				}()
				rig.Eventually(t, func() error {
					produce("", "new\n")
					if printed, _ := os.ReadFile(out); !regexp.MustCompile(`\A(new\n)+\z`).Match(printed) {
						return fmt.Errorf("the consumer printed %q", printed)
					}
					return nil
				})
			}

			_, stopZooKeeper := runUntil(t, sh.command(typed("zookeeper-server-start zookeeper.properties")), "is ready")
			_, stopKafka := runUntil(t, sh.command(typed("kafka-server-start server.properties")), "is ready")
			sh.run(typed("kafka-topics --zookeeper localhost:2181 --list"), `\A--zookeeper is deprecated.*\s+\z`)
			topics := typed("kafka-topics --bootstrap-server localhost:9092 ")
			sh.run(topics+"--topic first_topic --create --partitions 3 --replication-factor 1", `Created topic first_topic`)
			sh.run(topics+"--list", `\Afirst_topic\n\z`)
			sh.run(topics+"--topic first_topic --describe", `Partition: 2\s+Leader: 0`)
			produce("", "one\n")
			produce(" --producer-property acks=all", "two\n")
			produce(" --property parse.key=true --property key.separator=,", "key,three\n")
			consumeNew("")
			for flags, want := range map[string]string{"": "two\n", " --property print.key=true --property key.separator=,": "key,three\n"} {
				_, stop := runUntil(t, consumer(" --from-beginning"+flags), want)
				stop()
			}
			consumeNew(" --group firstconsumer")
			groups := typed("kafka-consumer-groups --bootstrap-server localhost:9092 ")
			sh.run(groups+"--list", `\Afirstconsumer\n\z`)
			sh.run(groups+"--describe --group firstconsumer", `firstconsumer +first_topic +\d +[1-9]`)
			sh.run(groups+"--group firstconsumer --reset-offsets --to-earliest --topic first_topic --execute", `first_topic +2 +0`)
			other := klammtest.NewCluster(t, 1)
			sh.write("consumer.properties", "bootstrap.servers=localhost:9092")
			sh.write("producer.properties", "bootstrap.servers="+other.Addr(1))
			mirror := sh.command(typed("kafka-mirror-maker --consumer.config ./consumer.properties --producer.config ./producer.properties --new.consumer --num.streams=2 --whitelist *"))
			if err := mirror.Start(); err != nil {
				t.Fatal(err)
			}
			defer mirror.Process.Kill() //nolint:errcheck // it has ended, unless the test has failed
			if err := rig.NewClient(t, other.Addrs(), kgo.ConsumeTopics("first_topic")).PollFetches(rig.Context(t)).Err(); err != nil {
				t.Fatalf("nothing is mirrored: %v", err)
			}
			if _ = mirror.Process.Signal(os.Interrupt); mirror.Wait() != nil {
				t.Errorf("after Ctrl-C: %v", mirror.ProcessState)
			}
			sh.run(topics+"--topic first_topic --delete", ``)
			sh.run(topics+"--list", `\A__consumer_offsets\n\z`)
			stopKafka()
			stopZooKeeper()
		})
	}
}

func TestTheStartScriptsOfKafka3And4Run(t *testing.T) {
	for name, file := range map[string]string{"3.x": stock3, "4.x": stock4} {
		t.Run(name, func(t *testing.T) {
			sh := newShell(t)
			sh.write("server.properties", file)
			id := strings.TrimSpace(sh.try("kafka-storage.sh random-uuid").printed)
			format := "kafka-storage.sh format -c server.properties -t "
			sh.fails("kafka-storage.sh info -c server.properties", `is not formatted`)
			sh.fails(format+id+" --add-scram SCRAM-SHA-256=[name=a]", `--add-scram number 1: expected`)
			sh.run(format+id+" --standalone", `--standalone has no effect(.|\n)*Formatting`)
			sh.run("kafka-server-start.sh -daemon server.properties --override num.partitions=2", `logs to logs/kafka-1.log`)
			sh.run("kafka-cluster.sh cluster-id -b localhost:9092", `\ACluster ID: `+id+`\n\z`)
			sh.run("kafka-cluster.sh -C localhost:9093 cluster-id", `\ACluster ID: `+id+`\n\z`)
			sh.run("kafka-topics.sh --bootstrap-server localhost:9092 --create --topic t", ``)
			sh.run("kafka-topics.sh --bootstrap-server localhost:9092 --describe --topic t", `PartitionCount: 2`)
			sh.run("kafka-storage.sh info -c server.properties", `Found metadata: {cluster.id=`+id+`, directory.id=\S+, node.id=1`)
			sh.run(format+id, `already formatted`)
			sh.fails(format+"other", `is already formatted, for cluster `+id)
			sh.run(format+"other --ignore-formatted", `keeps its cluster id`)

			sh.fails("kafka-server-start.sh -daemon server.properties", `the port is taken`)
			sh.fails("kafka-server-start.sh -daemon server.properties --override num.partitions=x", `num.partitions`)
			for _, other := range []string{"zookeeper-server-stop.sh", "kafka-server-stop.sh --node-id=2", "kafka-server-stop.sh --process-role=broker"} {
				sh.fails(other, `server to stop`)
			}
			sh.run("kafka-server-stop.sh --process-role=controller,broker", `\A\z`)
			if _, err := os.Stat(filepath.Join(sh.dir, "kafka-logs", "clean.stop")); err != nil {
				t.Errorf("server-stop did not wait for a clean stop: %v", err)
			}
			sh.fails("kafka-server-stop.sh", `no kafka server to stop`)
		})
	}
}

func TestServerStopPassesOverANodeThatWasKilled(t *testing.T) {
	sh := newShell(t)
	sh.write("server.properties", stock3)
	cmd := sh.command("kafka-server-start server.properties")
	runUntil(t, cmd, "is ready")
	_, _ = cmd.Process.Kill(), cmd.Wait()
	sh.fails("kafka-server-stop", `no kafka server to stop`)
}
