package api_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// setQuota takes "" for the default entity, and 0 for a removal.
func setQuota(t *testing.T, c *rig.Conn, entityType, name, key string, value float64) {
	t.Helper()
	entity := kmsg.AlterClientQuotasRequestEntryEntity{Type: entityType}
	if name != "" {
		entity.Name = &name
	}
	rig.ExpectCode(t, rig.Ask[*kmsg.AlterClientQuotasResponse](c, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{entity}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value, Remove: value == 0}},
	}}}).Entries[0].ErrorCode, nil)
}

func produceBytes(c *rig.Conn, sizeBytes int) *kmsg.ProduceResponse {
	return rig.Ask[*kmsg.ProduceResponse](c, rig.ProduceRequest("t", 0, -1, rig.Batch(batch.NoProducer, strings.Repeat("x", sizeBytes))))
}

func TestAProducerPastItsQuotaIsAnsweredAtOnceAndThenMuted(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	setQuota(t, c, "client-id", "rig", "producer_byte_rate", 10_000)
	began := time.Now()
	if ms := produceBytes(c, 103_000).ThrottleMillis; ms < 300 || ms > 330 { // ten seconds' worth are saved up
		t.Errorf("throttled for %d ms", ms)
	}
	if c.Describe("t"); time.Since(began) < 300*time.Millisecond {
		t.Errorf("the next request was served after %v", time.Since(began))
	}

	if resp := produceBytes(c, 1_000_000); resp.ThrottleMillis < 89_000 || resp.Topics[0].Partitions[0].BaseOffset != 1 {
		t.Errorf("got %+v", resp)
	}
	if ms := produceBytes(rig.Dial(t, cluster.Addr(1)), 1).ThrottleMillis; ms == 0 {
		t.Error("a new connection has no debt")
	}
	other := rig.NewClient(t, cluster.Addrs(), kgo.WithHooks(throttleHook(func() { t.Error("another client id was throttled") })))
	if err := other.ProduceSync(rig.Context(t), &kgo.Record{Topic: "t"}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	c = rig.Dial(t, cluster.Addr(1))
	setQuota(t, c, "client-id", "rig", "producer_byte_rate", 0)
	if ms := produceBytes(c, 1_000_000).ThrottleMillis; ms != 0 {
		t.Errorf("throttled for %d ms without a quota", ms)
	}
}

type throttleHook func()

func (h throttleHook) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) { h() }

func TestAConsumerInDebtGetsNoRecordsOnAnyConnection(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	produceBytes(c, 100_000)
	produceBytes(c, 100_000)
	setQuota(t, c, "user", "", "consumer_byte_rate", 100)
	for i, wantValues := range []int{1, 0} {
		resp := rig.Ask[*kmsg.FetchResponse](rig.Dial(t, cluster.Addr(1)), rig.FetchRequest("t", 0))
		answer := resp.Topics[0].Partitions[0]
		if got := len(rig.Values(t, answer.RecordBatches)); got != wantValues || answer.HighWatermark != 2 || resp.ThrottleMillis < 900_000 {
			t.Errorf("fetch %d got %d values below %d, and was throttled for %d ms", i, got, answer.HighWatermark, resp.ThrottleMillis)
		}
	}
}

func TestQuotasHoldRealClientsToTheirRateSpareFollowersAndOutliveARestart(t *testing.T) {
	t.Parallel()
	cluster := klammtest.NewCluster(t, 2, klammtest.WithSettings(map[string]string{"quota.window.num": "2"}))
	c := rig.Dial(t, cluster.Addr(1))
	c.Create(rig.Topic{Name: "t", Config: map[string]string{"min.insync.replicas": "2"}})
	const rate, records = 100_000, 15
	setQuota(t, c, "user", "ANONYMOUS", "consumer_byte_rate", 1)
	setQuota(t, c, "user", "ANONYMOUS", "producer_byte_rate", rate)
	paced := func(what string, work func()) {
		began := time.Now()
		if work(); time.Since(began) < 300*time.Millisecond {
			t.Errorf("%s 1.5 seconds' worth, with one saved up, in %v", what, time.Since(began))
		}
	}
	producer := rig.NewClient(t, cluster.Addrs(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	paced("wrote", func() {
		for range records {
			if err := producer.ProduceSync(rig.Context(t), &kgo.Record{Topic: "t", Value: make([]byte, rate/10)}).FirstErr(); err != nil {
				t.Fatal(err)
			}
		}
	})
	setQuota(t, c, "user", "ANONYMOUS", "consumer_byte_rate", rate)
	cluster.Stop(1)
	cluster.Stop(2)
	cluster.Start(1, 2)
	described := rig.Ask[*kmsg.DescribeClientQuotasResponse](rig.Dial(t, cluster.Addr(2)), &kmsg.DescribeClientQuotasRequest{}).Entries
	if len(described) != 1 || len(described[0].Values) != 2 {
		t.Errorf("after a restart there are the quotas %+v", described)
	}
	consumer := rig.NewClient(t, cluster.Addrs(), kgo.ConsumeTopics("t"), kgo.FetchMaxPartitionBytes(1))
	paced("read", func() {
		for ctx, next := rig.Context(t), int64(0); next < records; {
			for _, r := range consumer.PollFetches(ctx).Records() {
				if next++; r.Offset != next-1 {
					t.Fatalf("got offset %d, want %d", r.Offset, next-1)
				}
			}
			if ctx.Err() != nil {
				t.Fatalf("read only %d records", next)
			}
		}
	})
}

func TestRequestTimeCountsWorkButNotWaiting(t *testing.T) {
	cluster, c := start(t, rig.Topic{}, klammtest.WithSettings(map[string]string{"group.initial.rebalance.delay.ms": "700", "offsets.topic.num.partitions": "1"}))
	c.Coordinator(0, "g")
	setQuota(t, c, "client-id", "", "request_percentage", 5) // half a second is saved up
	poll := rig.FetchRequest("t", 0)
	poll.MinBytes, poll.MaxWaitMillis = 1, 700
	polled := fetchAside(t, cluster, poll)
	joined := rig.Ask[*kmsg.JoinGroupResponse](c, &kmsg.JoinGroupRequest{
		Version: 3, Group: "g", SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 30_000, ProtocolType: "p", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}},
	})
	if rig.ExpectCode(t, joined.ErrorCode, nil); joined.ThrottleMillis != 0 || polled().ThrottleMillis != 0 {
		t.Error("waiting was throttled")
	}
	setQuota(t, c, "client-id", "", "request_percentage", 1e-9)
	if ms := rig.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 12}).ThrottleMillis; ms != 1000 {
		t.Errorf("throttled for %d ms, want one window", ms)
	}
}

func TestTopicChangesPastTheirQuotaAreRefused(t *testing.T) {
	cluster, c := start(t, rig.Topic{Partitions: 10})
	setQuota(t, c, "user", "", "controller_mutation_rate", 0.01)
	anew := func() *rig.Conn { return rig.Dial(t, cluster.Addr(1)) } // the one before is muted
	deleted := rig.Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}, TimeoutMillis: 30_000})
	if rig.ExpectCode(t, deleted.Topics[0].ErrorCode, nil); deleted.ThrottleMillis/1000 < 988 || deleted.ThrottleMillis/1000 > 989 {
		t.Errorf("ten partitions were throttled for %d ms", deleted.ThrottleMillis)
	}
	create := rig.Topic{Name: "u"}.CreateRequest()
	refused := rig.Ask[*kmsg.CreateTopicsResponse](anew(), create)
	if rig.ExpectCode(t, refused.Topics[0].ErrorCode, kerr.ThrottlingQuotaExceeded); refused.ThrottleMillis == 0 || len(anew().Describe("u")) > 0 {
		t.Errorf("got %+v", refused)
	}
	create.Version = 5
	old := rig.Ask[*kmsg.CreateTopicsResponse](anew(), create)
	if rig.ExpectCode(t, old.Topics[0].ErrorCode, nil); old.ThrottleMillis <= deleted.ThrottleMillis {
		t.Errorf("an old client was throttled for %d ms", old.ThrottleMillis)
	}
}
