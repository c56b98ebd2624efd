package upkeep_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type settings = map[string]string

// cluster has the topic "t", of one partition with a replica on every broker, which broker 1 leads at first.
type cluster struct {
	*rig.Faulty
	t *testing.T
}

func newCluster(t *testing.T, brokers int, topic, broker settings) *cluster {
	t.Helper()
	t.Parallel()
	all := settings{"log.cleaner.backoff.ms": "20", "log.retention.check.interval.ms": "20", "auto.leader.rebalance.enable": "false"}
	maps.Copy(all, broker)
	c := &cluster{Faulty: rig.NewFaulty(t, brokers, func(int) settings { return all }), t: t}
	c.Conn(1).Create(rig.Topic{Name: "t", Replicas: [][]int32{[]int32{1, 2, 3}[:brokers]}, Config: topic})
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) produce(via int, records []byte) error {
	return kerr.ErrorForCode(c.Conn(via).Produce(rig.ProduceRequest("t", 0, -1, records)).ErrorCode)
}

// put writes a batch for each "key=value", where a key alone is a tombstone.
func (c *cluster) put(via int, pairs ...string) {
	c.t.Helper()
	for _, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		record := batch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte(key)}
		if hasValue {
			record.Value = []byte(value)
		}
		b, err := batch.Build(nil, batch.NoProducer, batch.Zstd, []batch.Record{record})
		c.must(err)
		c.must(c.produce(via, b))
	}
}

// fill writes batches of one record of 1,000 bytes.
func (c *cluster) fill(count int) {
	c.t.Helper()
	conn := c.Conn(1)
	for i := range count {
		conn.Write("t", 0, fmt.Sprintf("%1000d", i))
	}
}

func (c *cluster) set(kind kmsg.ConfigResourceType, resource, name, value string) {
	c.t.Helper()
	resp := rig.Ask[*kmsg.IncrementalAlterConfigsResponse](c.Conn(1), &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
		}},
	})
	rig.ExpectCode(c.t, resp.Resources[0].ErrorCode, nil)
}

func (c *cluster) setTopic(name, value string) { c.set(kmsg.ConfigResourceTypeTopic, "t", name, value) }

// read returns "offset:key=value" for what a broker serves from its start offset on.
func read(conn *rig.Conn) (records []string, err error) {
	for offset := int64(0); ; {
		answer := conn.Fetch(rig.FetchRequest("t", offset))
		if answer.ErrorCode == kerr.OffsetOutOfRange.Code && offset == 0 {
			offset = conn.ListOffset("t", 0, -2).Offset
			answer = conn.Fetch(rig.FetchRequest("t", offset))
		}
		if answer.ErrorCode != 0 || len(answer.RecordBatches) == 0 {
			return records, kerr.ErrorForCode(answer.ErrorCode)
		}
		for rest := batch.Batch(answer.RecordBatches); len(rest) > 0; rest = rest[rest.Size():] {
			b := rest[:rest.Size()]
			if err := b.CheckCRC(); err != nil {
				return records, err
			}
			offset = b.LastOffset() + 1
			_ = b.Records(func(r *batch.Record) error {
				records = append(records, fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, strings.TrimSpace(string(r.Value))))
				return nil
			})
		}
	}
}

func (c *cluster) awaitRecords(want string, ids ...int) {
	c.t.Helper()
	for _, id := range ids {
		conn := c.Conn(id)
		rig.Eventually(c.t, func() error {
			if got, err := read(conn); err != nil || strings.Join(got, " ") != want {
				return fmt.Errorf("broker %d serves %q, want %q (%w)", id, got, want, err)
			}
			return nil
		})
	}
}

func (c *cluster) awaitCount(id, want int) {
	c.t.Helper()
	conn := c.Conn(id)
	rig.Eventually(c.t, func() error {
		if got, err := read(conn); err != nil || len(got) != want {
			return fmt.Errorf("broker %d serves %d records, want %d (%w)", id, len(got), want, err)
		}
		return nil
	})
}

func (c *cluster) awaitISR(via int, want ...int32) {
	c.t.Helper()
	conn := c.Conn(via)
	rig.Eventually(c.t, func() error {
		if p := conn.Describe("t")[0]; !slices.Equal(slices.Sorted(slices.Values(p.ISR)), want) {
			return fmt.Errorf("the partition is %+v, want the ISR %v", p, want)
		}
		return nil
	})
}

// metric returns a broker's counter or gauge.
func (c *cluster) metric(id int, name string) float64 {
	families, _ := c.Node(id).Metrics().Gather()
	for _, family := range families {
		if family.GetName() == name {
			return family.Metric[0].GetCounter().GetValue() + family.Metric[0].GetGauge().GetValue()
		}
	}
	c.t.Fatalf("there is no metric %s", name)
	return 0
}

func (c *cluster) awaitMetric(id int, name string, atLeast float64) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		if got := c.metric(id, name); got < atLeast {
			return fmt.Errorf("%s of broker %d is %v", name, id, got)
		}
		return nil
	})
}

// files lists the names in a directory that end in suffix.
func (c *cluster) files(id int, dir, suffix string) (paths []string) {
	entries, _ := c.Disk(id).ReadDir(dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), suffix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

func (c *cluster) segments(id int) []string { return c.files(id, c.Dir(id)+"/t-0", ".log") }

func (c *cluster) edit(id int, name string, change func(vfs.File) error) {
	c.t.Helper()
	file, err := c.Disk(id).OpenFile(name, os.O_RDWR|os.O_CREATE)
	c.must(err)
	c.must(errors.Join(change(file), file.Close()))
}

func overwrite(position int64) func(vfs.File) error {
	return func(file vfs.File) error {
		_, err := file.WriteAt([]byte{0x7f}, position)
		return err
	}
}

func (c *cluster) deleteRecords(via int, offset int64, timeoutMs int32) kmsg.DeleteRecordsResponseTopicPartition {
	c.t.Helper()
	return rig.Ask[*kmsg.DeleteRecordsResponse](c.Conn(via), &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: timeoutMs, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
	}}).Topics[0].Partitions[0]
}
