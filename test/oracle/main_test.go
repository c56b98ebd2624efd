// Package oracle starts Apache Kafka and Klamm from the same properties, plays the same script against each, and
// compares what they answer. A difference is a bug in Klamm, unless the script names its row in docs/compatibility.md.
package oracle

import (
	"context"
	"errors"
	"log"
	"maps"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// The tests share these pairs. Each starts on first use.
var (
	single = &pair{nodes: 1, properties: harness.LoneBroker()}
	triple = &pair{nodes: 3, properties: map[string]string{"auto.leader.rebalance.enable": "false"}}
)

const startTimeout = 3 * time.Minute

var workDir, klammBinary string

func TestMain(m *testing.M) {
	err := errors.Join(harness.Require("kafka-"+harness.Kafka44), readDifferences())
	if err == nil {
		err = harness.WithKlamm("oracle", func(dir, binary string) error { return runSuite(m, dir, binary) })
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runSuite(m *testing.M, dir, binary string) error {
	workDir, klammBinary = dir, binary
	defer single.close()
	defer triple.close()
	defer guarded.close()
	if m.Run() != 0 || !ranEverything() {
		return nil
	}
	return errors.Join(checkEveryVersionWasSent(), checkEveryDifferenceWasSeen())
}

// pair is a cluster of Kafka and one of Klamm, of combined nodes with the ids 1 to nodes.
type pair struct {
	nodes      int
	properties map[string]string
	hasLogins  bool // on a second listener, named LOGIN

	once         sync.Once
	err          error
	kafka, klamm *rig.Processes
	shared       map[kmsg.Key][]int16 // the versions that both serve, ascending
}

// start returns the pair, running.
func (p *pair) start(t *testing.T) *pair {
	t.Helper()
	p.once.Do(func() {
		p.err = errors.New("the clusters did not start in an earlier test")
		var err error
		if p.kafka, err = p.launch(harness.Kafka(harness.QuickStart)); err != nil {
			t.Fatal(err)
		}
		if p.klamm, err = p.launch(rig.Klamm(klammBinary)); err != nil {
			t.Fatal(err)
		}
		p.shared, p.err = sharedVersions(served(t, p.kafka), served(t, p.klamm)), nil
	})
	if p.err != nil {
		t.Fatal(p.err)
	}
	return p
}

func (p *pair) launch(program rig.Program) (*rig.Processes, error) {
	properties := map[string]string{
		"group.initial.rebalance.delay.ms": "0", "offsets.topic.num.partitions": "5", "transaction.state.log.num.partitions": "5",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "200", "log.cleaner.backoff.ms": "500",
		"group.consumer.assignment.interval.ms": "0", "group.consumer.assignor.offload.enable": "false",
	}
	maps.Copy(properties, p.properties)
	dir, err := os.MkdirTemp(workDir, program.Name)
	if err != nil {
		return nil, err
	}
	cluster, err := rig.NewProcesses(program, dir, rig.Combined(p.nodes, properties))
	if err != nil {
		return nil, err
	}
	if p.hasLogins {
		if _, err := cluster.AddListener(1, "LOGIN", "SASL_PLAINTEXT"); err != nil {
			return cluster, err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	failures := make([]error, p.nodes)
	var starting sync.WaitGroup
	for i, node := range cluster.Nodes {
		if p.nodes > 1 {
			node.Properties["broker.rack"] = "rack-" + strconv.Itoa(node.ID)
		}
		starting.Go(func() { failures[i] = cluster.Start(ctx, node.ID) })
	}
	starting.Wait()
	return cluster, errors.Join(failures...)
}

func (p *pair) close() {
	for _, cluster := range []*rig.Processes{p.kafka, p.klamm} {
		if cluster != nil {
			cluster.Close()
		}
	}
}

func served(t *testing.T, cluster *rig.Processes) []kmsg.ApiVersionsResponseApiKey {
	return rig.Ask[*kmsg.ApiVersionsResponse](rig.Dial(t, cluster.Node(1).Address), kmsg.NewPtrApiVersionsRequest()).ApiKeys
}

func sharedVersions(kafka, klamm []kmsg.ApiVersionsResponseApiKey) map[kmsg.Key][]int16 {
	shared := map[kmsg.Key][]int16{}
	for _, theirs := range kafka {
		key := kmsg.Key(theirs.ApiKey)
		if key == kmsg.Produce {
			theirs.MinVersion = 3 // Kafka advertises 0 to 2 for librdkafka's sake, and does not serve them
		}
		for _, ours := range klamm {
			for v := max(theirs.MinVersion, ours.MinVersion); ours.ApiKey == theirs.ApiKey && v <= min(theirs.MaxVersion, ours.MaxVersion); v++ {
				shared[key] = append(shared[key], v)
			}
		}
	}
	return shared
}
