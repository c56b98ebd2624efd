package ecosystem

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// A file source writes a growing file to a topic, exactly once, and a file sink writes that topic to another file.
func TestConnectSurvivesAWorkerAndABroker(t *testing.T) {
	klamm := startKlamm(t)
	workers := []worker{startWorker(klamm), startWorker(klamm)}
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	source, err := os.Create(in)
	must(t, err)
	t.Cleanup(func() { source.Close() })
	line := func(item int) string { return fmt.Sprint("line-", item) }
	feed := startFeed(t, func(item int) error {
		_, err := fmt.Fprintln(source, line(item))
		return err
	})

	for _, w := range workers {
		await(t, "a worker to start", func() error { return w.call("GET", "/health", nil, nil) })
	}
	workers[0].configure("source", map[string]string{
		"connector.class": "FileStreamSource", "file": in, "topic": "lines", "exactly.once.support": "required",
		"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "3",
	})
	workers[1].configure("sink", map[string]string{
		"connector.class": "FileStreamSink", "file": out, "topics": "lines",
		"consumer.override.isolation.level": "read_committed", "consumer.override.allow.auto.create.topics": "false",
		"consumer.override.session.timeout.ms": "6000", "consumer.override.heartbeat.interval.ms": "500",
	})
	sunk := func() []string {
		written, _ := os.ReadFile(out)
		return strings.Fields(string(written))
	}
	awaitLines := func(what string, count int) {
		t.Helper()
		await(t, what, func() error { return containsAll(sunk(), items(count, line)) })
	}
	progress := func(when string) { t.Helper(); awaitLines("lines "+when, feed.count()+100) }
	progress("from two workers")

	// The first to die has the source. The other then has both tasks, and dies when the first is back.
	if workers[0].ownerOf("source") != workers[0].address {
		slices.Reverse(workers)
	}
	workers[0].kill()
	progress("without the source's worker")

	// Workers come and go only while every broker is up. Connect 4.1's admin client remembers a partition's leader,
	// and waits a minute for one that has left the cluster (KAFKA-20673).
	without := func(role string, id int) {
		t.Helper()
		klamm.Node(id).Kill()
		progress("without " + role)
		klamm.restart(id)
	}
	without("the workers' coordinator", rig.Dial(t, klamm.Node(1).Address).Coordinator(0, "connect"))
	without("the topic's leader", int(rig.Dial(t, klamm.Node(1).Address).Describe("lines")[0].LeaderID))

	workers[0].start()
	await(t, "the worker to return", func() error { return workers[0].call("GET", "/health", nil, nil) })
	workers[1].kill()
	progress("without the other worker")

	feed.stop()
	awaitLines("the last lines", feed.count())
	want := items(feed.count(), line)
	// The file sink promises at least once.
	expectSame(t, "the sink's file", slices.Compact(sorted(sunk())), sorted(want))
	expectSame(t, "the topic", rig.ReadCommitted(t, klamm.Addrs(), "lines", 1)[0], want)
}

// worker is a worker of a distributed Connect cluster.
type worker struct {
	*jvm
	address string // of its REST interface
}

func startWorker(c cluster) worker {
	address := harness.FreeAddress(c.t)
	const converter = "org.apache.kafka.connect.storage.StringConverter"
	return worker{address: address, jvm: startJVM(c.t, harness.Kafka41, "org.apache.kafka.connect.cli.ConnectDistributed", map[string]string{
		"bootstrap.servers": c.bootstrap(), "group.id": "connect", "listeners": "http://" + address,
		"config.storage.topic": "connect-configs", "offset.storage.topic": "connect-offsets", "status.storage.topic": "connect-status",
		"key.converter": converter, "value.converter": converter, "exactly.once.source.support": "enabled",
		"plugin.discovery":   "service_load",
		"session.timeout.ms": "6000", "heartbeat.interval.ms": "500", "scheduled.rebalance.max.delay.ms": "0", "offset.flush.interval.ms": "1000",
	})}
}

// call makes a REST request. The body and the reply are JSON, or nil.
func (w worker) call(method, path string, body, reply any) error {
	var sent bytes.Buffer
	if body != nil {
		must(w.t, json.NewEncoder(&sent).Encode(body))
	}
	req, err := http.NewRequestWithContext(w.t.Context(), method, "http://"+w.address+path, &sent)
	must(w.t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := (&http.Client{Timeout: patience}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	received, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= 300 {
		return fmt.Errorf("%s: %s", resp.Status, received)
	}
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(received, reply)
}

// configure creates a connector. Connect refuses that while it rebalances.
func (w worker) configure(connector string, config map[string]string) {
	w.t.Helper()
	await(w.t, "the "+connector+" to be created", func() error { return w.call("PUT", "/connectors/"+connector+"/config", config, nil) })
}

// ownerOf returns the address of the worker that runs a connector's one task.
func (w worker) ownerOf(connector string) string {
	w.t.Helper()
	var task struct {
		State  string
		Worker string `json:"worker_id"`
	}
	await(w.t, "the "+connector+"'s status", func() error {
		err := w.call("GET", "/connectors/"+connector+"/tasks/0/status", nil, &task)
		if err == nil && task.State != "RUNNING" {
			return fmt.Errorf("its task is %s", task.State)
		}
		return err
	})
	return task.Worker
}
