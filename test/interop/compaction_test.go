package interop

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// The log has gaps, thinned and empty batches, markers without records, and a tombstone outside its transaction.
func TestClientsReadACompactedLog(t *testing.T) {
	t.Parallel()
	topic, ctx := t.Name(), rig.Context(t)
	rig.Dial(t, server).Create(rig.Topic{Name: topic, Replicas: [][]int32{{1}}, Config: map[string]string{
		"internal.segment.bytes": "500", "min.cleanable.dirty.ratio": "0",
	}})
	padding := strings.Repeat("value ", 50)
	for i, step := range []struct {
		keys    []string
		commits bool
	}{{[]string{"a", "gone"}, true}, {[]string{"b"}, false}, {[]string{"c", "a"}, true}, {[]string{"-gone"}, true}, {[]string{"b"}, false}, {[]string{"a"}, true}} {
		producer := rig.NewClient(t, cluster.Addrs(), kgo.TransactionalID(fmt.Sprint(topic, i)), kgo.DefaultProduceTopic(topic),
			kgo.ProducerBatchCompression([]kgo.CompressionCodec{kgo.ZstdCompression(), kgo.NoCompression()}[i%2]))
		var records []*kgo.Record
		for _, key := range step.keys {
			record := kgo.KeyStringRecord(key, fmt.Sprint(padding, i))
			if key[0] == '-' {
				record.Key, record.Value = record.Key[1:], nil
			}
			records = append(records, record)
		}
		err := producer.BeginTransaction()
		if err == nil {
			err = producer.ProduceSync(ctx, records...).FirstErr()
		}
		if err == nil {
			err = producer.EndTransaction(ctx, kgo.TransactionEndTry(step.commits))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	run(t, exec.Command(klammBinary, "configs", "--bootstrap-server", server, "--alter", "--topic", topic,
		"--add-config", "cleanup.policy=compact,segment.ms=1"))
	conn := rig.Dial(t, server)
	rig.Eventually(t, func() error {
		var records int32
		for offset, end := int64(0), conn.ListOffset(topic, 0, -1).Offset; offset < end; {
			b := batch.Batch(conn.Fetch(rig.FetchRequest(topic, offset)).RecordBatches)
			if offset = b.LastOffset() + 1; !b.IsControl() {
				records += b.Count()
			}
		}
		if records > 3 {
			return fmt.Errorf("the log still has %d records", records)
		}
		return nil
	})

	last := "a:" + padding + "5"
	for name, c := range map[string]func(t *testing.T, topic, group string, count int) []string{
		"java44": kafka44.consume, "java23": kafka23.consume, "franz-go": franzGo.consume,
		"kcat": func(t *testing.T, topic, _ string, _ int) []string {
			return run(t, exec.Command("kcat", "-b", server, "-C", "-t", topic, "-K:", "-e", "-X", "check.crcs=true", "-X", "fetch.message.max.bytes=1"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := c(t, topic, topic+name, 3)
			isTombstone := func(line string) bool { return strings.HasPrefix(line, "gone") && !strings.Contains(line, padding) }
			if !slices.Equal(slices.DeleteFunc(slices.Clone(got), isTombstone), []string{"c:" + padding + "2", last}) {
				t.Fatalf("got %.10q", got)
			}
		})
	}
	segments, _ := filepath.Glob(filepath.Join(cluster.Node(1).DataDir(), topic+"-0", "*.log"))
	expectOutput(t, kafka44.command("org.apache.kafka.tools.DumpLogSegments", "--files", strings.Join(segments, ","), "--print-data-log"),
		`(?s)count: 0 .*key: c .*deleteHorizonMs: OptionalLong\[\d+\].*key: gone\b.*key: a `)
}
