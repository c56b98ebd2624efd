package monitor_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

type cluster struct {
	*rig.Faulty
	t      *testing.T
	client *kgo.Client
}

func start(t *testing.T, brokers int, maxSeries string) cluster {
	t.Parallel()
	c := rig.NewFaulty(t, brokers, func(int) map[string]string {
		return map[string]string{
			"http.listener": "127.0.0.1:0", "metrics.max.series": maxSeries,
			"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "1",
		}
	})
	return cluster{c, t, rig.NewClient(t, c.Addresses(), kgo.RecordPartitioner(kgo.ManualPartitioner()))}
}

func (c cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// metrics adds up the samples of the running nodes.
func (c cluster) metrics() map[string]float64 {
	sum := map[string]float64{}
	for _, id := range c.IDs() {
		if n := c.Node(id); n != nil {
			web := rig.NewWeb(c.t, n.URL())
			for name, value := range web.Metrics() {
				sum[name] += value
			}
			web.CloseIdleConnections()
		}
	}
	return sum
}

// absent stands for a series that must not be there.
const absent = -1

func (c cluster) await(want map[string]float64) (got map[string]float64) {
	c.t.Helper()
	rig.Eventually(c.t, func() (err error) {
		got = c.metrics()
		for name, value := range want {
			if has, ok := got[name]; ok && has != value || !ok && value != absent {
				err = errors.Join(err, fmt.Errorf("%s is %v (there: %t), want %v", name, has, ok, value))
			}
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond)
		}
		return err
	})
	return got
}

func (c cluster) commit(group, topic string, offsets ...int64) {
	c.t.Helper()
	var all kadm.Offsets
	for partition, offset := range offsets {
		all.AddOffset(topic, int32(partition), offset, -1)
	}
	c.must(kadm.NewClient(c.client).CommitAllOffsets(c.t.Context(), group, all))
}

func TestTrafficIsCountedOnceAndPastTheLimitTogether(t *testing.T) {
	c := start(t, 2, "2")
	conn := c.Conn(1)
	for _, name := range strings.Fields("idle a b c d") {
		conn.Create(rig.Topic{Name: name, Replicas: [][]int32{{1, 2}}})
	}
	records := rig.Batch(batch.Producer{ID: 7}, "x", "y", "z")
	for _, name := range strings.Fields("a a b c d") { // the second is a retry
		rig.ExpectCode(t, conn.Produce(rig.ProduceRequest(name, 0, -1, records)).ErrorCode, nil)
	}
	conn.Fetch(rig.FetchRequest("a", 0))
	conn.Fetch(rig.FetchRequest("a", 99))
	size := float64(len(records))
	c.await(map[string]float64{
		`klamm_topic_received_records_total{topic="a"}`: 3, `klamm_topic_received_records_total{topic="(other)"}`: 6,
		`klamm_topic_received_records_total{topic="idle"}`: absent, `klamm_topic_received_bytes_total{topic="b"}`: size,
		`klamm_topic_sent_bytes_total{topic="a"}`: size, `klamm_topic_sent_bytes_total{topic="b"}`: 0,
		"klamm_replication_received_bytes_total": 4 * size, "klamm_replication_sent_bytes_total": 4 * size,
		`klamm_topic_size_bytes{topic="a"}`: 2 * size, `klamm_topic_size_bytes{topic="(other)"}`: 4 * size,
		`klamm_requests_total{api="Produce",role="broker"}`: 5, `klamm_request_duration_seconds_count{api="Produce",role="broker"}`: 5,
		`klamm_request_errors_total{api="Fetch",error="OFFSET_OUT_OF_RANGE",role="broker"}`: 1,
	})

	// A deleted topic frees its series for a new one, and the sum of the others never falls.
	_, err := kadm.NewClient(c.client).DeleteTopics(t.Context(), "a", "c")
	c.must(err)
	conn.Write("idle", 0, "x")
	conn.Write("d", 0, "x")
	c.await(map[string]float64{
		`klamm_topic_received_records_total{topic="a"}`: absent, `klamm_topic_received_records_total{topic="idle"}`: 1,
		`klamm_topic_received_records_total{topic="(other)"}`: 7,
	})
}

func TestLagInRecordsAndInSeconds(t *testing.T) {
	c := start(t, 5, "1000")
	victim := 4 // no controller, and not the coordinator, which remembers the partition's end
	if c.Conn(1).Coordinator(0, "behind") == victim {
		victim++
	}
	c.Conn(1).Create(rig.Topic{Name: "t", Replicas: [][]int32{{1}, {int32(victim)}}})
	c.Conn(1).Create(rig.Topic{Name: "txn"})
	var records []*kgo.Record
	for hours := 10; hours > 0; hours-- {
		at := time.Now().Add(-time.Duration(hours) * time.Hour)
		records = append(records, &kgo.Record{Topic: "t", Timestamp: at}, &kgo.Record{Topic: "t", Partition: 1, Timestamp: at})
	}
	c.must(c.client.ProduceSync(t.Context(), records...).FirstErr())
	c.commit("behind", "t", 8, 6)
	c.commit("done", "t", 10, 10)
	c.commit("bad\xff", "t", 9)
	c.commit("bad\xfe", "t", 8)

	producer := rig.NewClient(t, c.Addresses(), kgo.TransactionalID("x"))
	c.must(producer.BeginTransaction())
	c.must(producer.ProduceSync(t.Context(), &kgo.Record{Topic: "txn", Timestamp: time.Now().Add(-time.Hour)}).FirstErr())
	c.await(map[string]float64{"klamm_transactions_open": 1})
	c.must(producer.EndTransaction(t.Context(), kgo.TryCommit))
	c.commit("done", "txn", 1) // only the marker is left

	const behind = `{group="behind",topic="t"}`
	want := map[string]float64{
		"klamm_consumer_group_lag" + behind: 6, `klamm_consumer_group_lag{group="bad` + "\uFFFD" + `",topic="t"}`: 3,
		`klamm_consumer_group_lag{group="done",topic="t"}`: 0, `klamm_consumer_group_lag_seconds{group="done",topic="t"}`: 0,
		`klamm_consumer_group_lag{group="done",topic="txn"}`: 1, `klamm_consumer_group_lag_seconds{group="done",topic="txn"}`: 0,
		"klamm_transactions_open": 0,
	}
	age := c.await(want)["klamm_consumer_group_lag_seconds"+behind]
	if hours := age / 3600; hours < 4 || hours > 4.5 {
		t.Errorf("the group is %v hours behind, want 4", hours)
	}
	if testing.Short() {
		return
	}

	// An outage must not look like catching up.
	c.Kill(victim)
	c.commit("behind", "t", 9)
	c.await(map[string]float64{"klamm_consumer_group_lag" + behind: 5})
}

func TestOnlyTheGroupsFurthestBehindHaveSeries(t *testing.T) {
	c := start(t, 1, "1")
	c.Conn(1).Create(rig.Topic{Name: "t"})
	c.Conn(1).Write("t", 0, "a", "b", "c")
	for offset, group := range strings.Fields("three two one") {
		c.commit(group, "t", int64(offset))
	}
	c.await(map[string]float64{
		`klamm_consumer_group_lag{group="three",topic="t"}`: 3, `klamm_consumer_group_lag{group="two",topic="t"}`: absent,
		`klamm_consumer_group_lag{group="(other)",topic="(other)"}`: 3,
	})
}

func TestElectionsAndChangesOfTheISR(t *testing.T) {
	c := start(t, 5, "1000")
	c.Conn(1).Create(rig.Topic{Name: "t", Replicas: [][]int32{{4, 5}}, Config: map[string]string{"unclean.leader.election.enable": "true"}})
	c.Kill(4)
	c.await(map[string]float64{
		"klamm_leader_elections_total": 1, "klamm_isr_shrinks_total": 1, "klamm_under_replicated_partitions": 1, "klamm_unclean_leader_elections_total": 0,
	})
	c.Kill(5)
	c.await(map[string]float64{"klamm_controller_offline_partitions": 3, "klamm_controller_fenced_brokers": 6}) // each of three controllers says so
	c.Restart(4)
	c.await(map[string]float64{"klamm_leader_elections_total": 2, "klamm_unclean_leader_elections_total": 1})
	c.Restart(5)
	c.await(map[string]float64{"klamm_isr_expansions_total": 2, "klamm_under_replicated_partitions": 0, "klamm_controller_active": 1})
}
