package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

func TestAnEnsembleServesBrokersThatShareItsNumbers(t *testing.T) {
	sh := newShell(t)
	for id := 1; id <= 3; id++ {
		sh.write(fmt.Sprintf("zk%d/myid", id), fmt.Sprint(id))
		sh.write(fmt.Sprintf("zk%d.properties", id), fmt.Sprintf(`dataDir=zk%d clientPort=218%[1]d clientPortAddress=127.0.0.1 tickTime=2000 initLimit=5
			server.1=127.0.0.1:2881:3881 server.2=127.0.0.1:2882:3882 server.3=127.0.0.1:2883:3883 controller.quorum.election.timeout.ms=300`, id))
		sh.write(fmt.Sprintf("b%d.properties", id), fmt.Sprintf(`broker.id=%d log.dirs=b%[1]d listeners=PLAINTEXT://127.0.0.1:909%[1]d
			zookeeper.connect=127.0.0.1:2181,127.0.0.1:2182,127.0.0.1:2183/kafka delete.topic.enable=false`, id))
		sh.run(fmt.Sprintf("zookeeper-server-start.sh -daemon zk%d.properties", id), ``)
	}
	sh.run("kafka-server-start.sh -daemon b1.properties --override unclean.leader.election.enable=true", `only a controller acts on this.*zookeeper.properties`)
	// Any one server leads to the rest.
	sh.run("kafka-server-start.sh -daemon b2.properties --override zookeeper.connect=127.0.0.1:2183/kafka/", ``)
	sh.await("kafka-cluster list-endpoints -b 127.0.0.1:9091", `(?s)\n1 .*\n2 `)
	for _, port := range []string{"2181", "2182", "2183"} {
		sh.await("kafka-topics.sh --zookeeper 127.0.0.1:"+port+"/kafka --create --replication-factor 2 --topic t"+port, `Created`)
		sh.run("kafka-metadata-quorum --bootstrap-controller 127.0.0.1:"+port+" describe --replication", `(?s)Leader.*Follower.*Follower.*Observer.*Observer`)
		sh.run("kafka-configs --bootstrap-controller 127.0.0.1:2181 --describe --all --broker "+port[3:], `node.id=`+port[3:])
	}
	sh.fails("kafka-configs --bootstrap-controller 127.0.0.1:2181 --describe --entity-type topics", `a controller lists no topics`)
	sh.fails("kafka-topics.sh --bootstrap-server 127.0.0.1:9091 --delete --topic t2181", `delete.topic.enable is false`)
	if err := sh.check("kafka-server-start.sh b3.properties --override zookeeper.connect=127.0.0.1:2181/other", 1, `has the path /other, and that of broker 1 had /kafka`); err != nil {
		t.Error(err)
	}

	status := sh.try("kafka-metadata-quorum --bootstrap-server 127.0.0.1:9091 describe --status").printed
	leader := regexp.MustCompile(`LeaderId: +(\d)`).FindStringSubmatch(status)[1]
	firewalled := joinByClientPorts(sh, leader)
	sh.run("zookeeper-server-stop.sh --node-id "+leader, ``)
	sh.run("kafka-topics.sh --bootstrap-server 127.0.0.1:9093 --create --replica-assignment 3 --topic firewalled", `Created`)
	firewalled.Kill()
	sh.run("kafka-topics.sh --bootstrap-server 127.0.0.1:9091 --create --replication-factor 1 --topic after", `Created`)
	sh.run("kafka-server-stop.sh --process-role=broker", ``)
}

// joinByClientPorts starts broker 3 behind a firewall that drops what goes to the ensemble's own ports. It lists the leader last.
func joinByClientPorts(sh *shell, leader string) *node.Node {
	servers := slices.DeleteFunc([]string{"127.0.0.1:2181", "127.0.0.1:2182", "127.0.0.1:2183"}, func(s string) bool { return strings.HasSuffix(s, leader) })
	settings, err := config.Load(config.Sources{File: filepath.Join(sh.dir, "b3.properties"), Settings: map[string]string{
		"log.dirs": sh.t.TempDir(), "zookeeper.connect": sh.expand(strings.Join(servers, ",") + ",127.0.0.1:218" + leader + "/kafka"),
	}})
	if err != nil {
		sh.t.Fatal(err)
	}
	dropped := strings.Fields(sh.expand("127.0.0.1:2881 127.0.0.1:2882 127.0.0.1:2883"))
	n, err := node.Start(node.Options{Config: settings, Logger: slog.New(slog.DiscardHandler), Dial: func(ctx context.Context, address string) (net.Conn, error) {
		if slices.Contains(dropped, address) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return wire.DialTCP(ctx, address)
	}})
	if err == nil {
		sh.t.Cleanup(n.Kill)
		err = n.Ready(rig.Context(sh.t))
	}
	if err != nil {
		sh.t.Fatal(err)
	}
	return n
}

func TestABrokerStopsWhenARealZooKeeperAnswers(t *testing.T) {
	sh := newShell(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			word := make([]byte, 4)
			if _, _ = io.ReadFull(conn, word); string(word) == "srvr" {
				_, _ = io.WriteString(conn, "Zookeeper version: 3.5.10\n")
			}
			conn.Close()
		}
	}()
	sh.write("server.properties", stock2+"zookeeper.connect="+listener.Addr().String())
	sh.fails("kafka-server-start.sh -daemon server.properties", `Klamm does not speak ZooKeeper's protocol`)
	if _, err := os.Stat(filepath.Join(sh.dir, "kafka-logs")); err == nil {
		t.Error("a data directory was made")
	}
}
