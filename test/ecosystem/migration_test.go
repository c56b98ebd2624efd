package ecosystem

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/test/harness"
)

// The commands are those of docs/moving-from-kafka.md.
func TestMigrationFromALiveKafka(t *testing.T) {
	klamm := startKlamm(t)
	properties := harness.LoneBroker()
	properties["offsets.topic.num.partitions"], properties["transaction.state.log.num.partitions"] = "2", "2"
	properties["group.initial.rebalance.delay.ms"], properties["log.retention.hours"] = "0", "1000"
	kafka := startCluster(t, harness.Kafka(harness.QuickStart), rig.Combined(1, properties))
	link := func(args ...string) (string, error) {
		out, err := exec.Command(klammBinary, append(append([]string{"link"}, args...), "old", "--bootstrap-server", klamm.bootstrap())...).CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%w: %s", err, out)
		}
		return string(out), err
	}
	ctx, there, here := t.Context(), kafka.admin(), klamm.admin()
	for topic, config := range map[string]map[string]*string{"orders": {"max.message.bytes": new("2000000")}, "trimmed": nil, "busy": nil} {
		_, err := there.CreateTopic(ctx, 1, 1, config, topic)
		must(t, err)
	}
	write := func(c cluster, topic string, options []kgo.Opt, outcome kgo.TransactionEndTry, values ...string) {
		t.Helper()
		producer := rig.NewClient(t, c.Addrs(), append(options, kgo.UnknownTopicRetries(-1))...)
		defer producer.Close()
		isTransactional := producer.BeginTransaction() == nil
		for _, value := range values {
			must(t, producer.ProduceSync(rig.Context(t), &kgo.Record{Topic: topic, Key: bytes.Repeat([]byte("compressible"), 50), Value: []byte(value)}).FirstErr())
		}
		if isTransactional {
			must(t, producer.EndTransaction(rig.Context(t), outcome))
		}
	}
	trim := func(offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset("trimmed", 0, offset, -1)
		deleted, err := there.DeleteRecords(ctx, offsets)
		must(t, errors.Join(err, deleted.Error()))
		if offset > 1 {
			await(t, "the start offset", func() error {
				starts, err := here.ListStartOffsets(ctx, "trimmed")
				if got, _ := starts.Lookup("trimmed", 0); got.Offset != offset {
					status, _ := link("status")
					return fmt.Errorf("it is %d (%w), and the link says: %s", got.Offset, err, status)
				}
				return nil
			})
		}
	}
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		write(kafka, "orders", []kgo.Opt{kgo.ProducerBatchCompression(codec)}, false, fmt.Sprint(i))
	}
	write(kafka, "trimmed", nil, false, "0", "1", "2")
	trim(1)
	_, err := link("create", "--source", kafka.bootstrap())
	must(t, err)
	trim(2)

	kafka.Node(1).Kill() // which also raises its leader epochs
	kafka.start()
	write(kafka, "orders", []kgo.Opt{kgo.TransactionalID("tx")}, kgo.TryAbort, "aborted")
	write(kafka, "orders", []kgo.Opt{kgo.TransactionalID("tx")}, kgo.TryCommit, "5", "6", "7")
	consume := func(c cluster, count int, want string) {
		t.Helper()
		out, err := harness.Java(harness.Kafka44, append([]string{"-Dlog4j2.level=OFF"}, harness.QuickStart...), "org.apache.kafka.tools.consumer.ConsoleConsumer",
			"--bootstrap-server", c.bootstrap(), "--topic", "orders", "--group", "billing", "--from-beginning", "--isolation-level", "read_committed",
			"--max-messages", fmt.Sprint(count), "--timeout-ms", fmt.Sprint(patience.Milliseconds())).Output()
		if got := strings.Join(strings.Fields(string(out)), " "); err != nil || !strings.HasSuffix(got, want) {
			t.Fatalf("the consumer printed %q, want %q: %v", got, want, err)
		}
	}
	consume(kafka, 6, "0 1 2 3 4 5")

	load := rig.StartLoad(t, kafka.Addrs(), "busy", 1)
	load.AwaitProgress()
	await(t, "a promotion to be refused for the writer", func() error {
		_, err := link("promote")
		if err == nil {
			t.Fatal("a topic that is written to was promoted")
		} else if strings.Contains(err.Error(), "busy-0: it is still written to") {
			return nil
		}
		return err
	})
	load.Verify()
	if out, err := link("verify"); err != nil || !strings.Contains(out, "All 3 partitions match") {
		t.Fatalf("%s: %v", out, err)
	}
	_, err = link("promote")
	must(t, err)

	for _, topic := range []string{"orders", "busy"} {
		original, err := rig.Stored(vfs.OS(), kafka.Node(1).DataDir(), topic, 0)
		must(t, err)
		for _, p := range klamm.Nodes {
			if copied, err := rig.Stored(vfs.OS(), p.DataDir(), topic, 0); err != nil || !bytes.Equal(copied, original) {
				t.Errorf("node %d has %d bytes of %s, and Kafka %d: %v", p.ID, len(copied), topic, len(original), err)
			}
		}
	}
	overrides, err := overridesOf(ctx, here, "orders")
	must(t, err)
	if !maps.Equal(overrides, map[string]string{"max.message.bytes": "2000000", "retention.ms": "3600000000"}) {
		t.Errorf("the topic has the settings %v", overrides)
	}
	write(klamm, "orders", nil, false, "8")
	consume(klamm, 3, "6 7 8")
}
