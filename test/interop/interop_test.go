// Package interop runs other people's clients and tools, unmodified, against a cluster of three klamm processes.
package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// The tests share these.
var (
	klammBinary string
	cluster     *rig.Processes
	server      string
)

func TestMain(m *testing.M) {
	err := errors.Join(harness.Require("kafka-"+harness.Kafka44), harness.Require("kafka-"+harness.Kafka23), harness.Require("python"), harness.Require("node"))
	if err == nil {
		err = harness.WithKlamm("interop", func(dir, binary string) error { return runWithCluster(m, dir, binary) })
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runWithCluster(m *testing.M, dir, binary string) (err error) {
	klammBinary = binary
	if cluster, err = rig.NewProcesses(rig.Klamm(klammBinary), dir, rig.Combined(3, nil)); err != nil {
		return err
	}
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	if err := cluster.Start(ctx); err != nil {
		return err
	}
	server = cluster.Node(1).Address
	if m.Run() != 0 {
		for _, p := range cluster.Nodes {
			log.Printf("node %d printed:\n%s", p.ID, p.Output())
		}
	}
	return nil
}

// run gives a program its input lines, and returns its output lines.
func run(t *testing.T, cmd *exec.Cmd, input ...string) []string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if cmd.Stdout, cmd.Stderr = &stdout, &stderr; len(input) > 0 {
		cmd.Stdin = strings.NewReader(strings.Join(input, "\n") + "\n")
	}
	err := cmd.Start()
	if err == nil {
		defer time.AfterFunc(2*rig.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		err = cmd.Wait()
	}
	if err != nil {
		t.Fatalf("%v: %v\n%.2000s\n%s", cmd, err, &stdout, &stderr)
	}
	return strings.Split(strings.TrimSpace(stdout.String()), "\n")
}

// client is one library or tool. Records are "key:value".
type client struct {
	codecs  []string
	produce func(t *testing.T, topic, codec string, records []string)
	// consume reads count records in a group, from the start if the group is new, commits, and leaves.
	consume func(t *testing.T, topic, group string, count int) []string
}

// allCodecs is in the order of the codes in a batch.
var allCodecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// keyedRecords compress well: some clients send a batch as it is otherwise.
func keyedRecords(prefix string, n int) (records []string) {
	for i := range n {
		records = append(records, fmt.Sprintf("%s-%d:%s%d", prefix, i, strings.Repeat("value ", 50), i))
	}
	return records
}

func expectSame(t *testing.T, got, want []string) {
	t.Helper()
	if got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Fatalf("got %d records, want %d:\n%.20q\n%.20q", len(got), len(want), got, want)
	}
}

func createTopic(t *testing.T, partitions int32) string {
	t.Helper()
	topic := strings.ReplaceAll(t.Name(), "/", "-")
	rig.Dial(t, server).Create(rig.Topic{Name: topic, Partitions: partitions})
	return topic
}

// readAll reads a topic with a client that is known to work.
func readAll(t *testing.T, topic string, count int) (records []*kgo.Record) {
	t.Helper()
	reader, ctx := rig.NewClient(t, cluster.Addrs(), kgo.ConsumeTopics(topic)), rig.Context(t)
	defer reader.Close()
	for len(records) < count {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("read %d records of %d: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func (c client) test(t *testing.T) {
	t.Parallel()
	topic := createTopic(t, 3)
	var sent []string
	for _, codec := range c.codecs {
		records := keyedRecords(codec, 100)
		c.produce(t, topic, codec, records)
		sent = append(sent, records...)
	}
	for _, r := range readAll(t, topic, len(sent)) {
		if stored := allCodecs[r.Attrs.CompressionType()]; !strings.HasPrefix(string(r.Key), stored) {
			t.Fatalf("record %s is stored with the codec %s", r.Key, stored)
		}
	}
	expectSame(t, c.consume(t, topic, topic, len(sent)), sent)

	// A new member resumes at what the last one committed.
	later := keyedRecords("later", 10)
	c.produce(t, topic, "none", later)
	expectSame(t, c.consume(t, topic, topic, len(later)), later)
	lags, err := kadm.NewClient(rig.NewClient(t, cluster.Addrs())).Lag(rig.Context(t), topic)
	if lag := lags[topic]; err != nil || lag.Error() != nil || len(lag.Lag[topic]) != 3 || lag.Lag.Total() != 0 {
		t.Errorf("the group has not committed everything: %+v (%v)", lag, err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
