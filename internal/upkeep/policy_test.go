package upkeep_test

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

func (c *cluster) awaitSegments(want int, ids ...int) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		for _, id := range ids {
			if got := c.segments(id); len(got) != want {
				return fmt.Errorf("broker %d has the segments %v, want %d", id, got, want)
			}
		}
		return nil
	})
}

func TestRetentionFollowsItsSettingsWhileRunning(t *testing.T) {
	c := newCluster(t, 3, settings{"internal.segment.bytes": "2500"}, settings{"log.retention.check.interval.ms": "3600000"})
	c.fill(10)
	c.awaitSegments(5, 1, 2, 3)
	c.setTopic("retention.bytes", "4000")
	c.awaitSegments(2, 1, 2, 3)
	c.awaitRecords("6:=6 7:=7 8:=8 9:=9", 1)

	c.set(kmsg.ConfigResourceTypeBroker, "", "log.retention.ms", "0") // the active segment goes too
	c.awaitRecords("", 1)
	c.awaitSegments(1, 1, 2, 3)
	if offset := c.Conn(1).Write("t", 0, "next"); offset != 10 {
		t.Fatalf("the next record got offset %d", offset)
	}
}

func TestAnIdleSegmentRollsAndExpires(t *testing.T) {
	c := newCluster(t, 1, settings{"segment.ms": "50"}, nil)
	c.fill(1)
	c.awaitSegments(2, 1)
	c.setTopic("retention.ms", "300")
	c.fill(1)
	c.awaitRecords("", 1)
}

func TestDeleteRecordsIsDurableOnEveryInSyncReplicaBeforeItsReply(t *testing.T) {
	c := newCluster(t, 3, nil, nil)
	c.fill(5)
	rig.ExpectCode(t, c.deleteRecords(2, 1, 0).ErrorCode, kerr.NotLeaderForPartition)
	rig.ExpectCode(t, c.deleteRecords(1, 6, 0).ErrorCode, kerr.OffsetOutOfRange)
	c.Cut(1, 3)
	rig.ExpectCode(t, c.deleteRecords(1, 2, 50).ErrorCode, kerr.RequestTimedOut)
	c.Heal()
	if answer := c.deleteRecords(1, 3, 30_000); answer.ErrorCode != 0 || answer.LowWatermark != 3 {
		t.Fatalf("got %+v", answer)
	}
	c.PowerCut(0, 1, 2, 3)
	c.Restart(1, 2, 3)
	for id := 1; id <= 3; id++ {
		rig.ExpectCode(t, c.Conn(id).Fetch(rig.FetchRequest("t", 2)).ErrorCode, kerr.OffsetOutOfRange)
	}
}

var compacted = settings{"cleanup.policy": "compact", "segment.ms": "20", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "0"}

func TestATombstoneWaitsForAReplicaThatIsAway(t *testing.T) {
	c := newCluster(t, 3, compacted, nil)
	c.put(1, "gone=1", "kept=1", "kept=2")
	c.awaitRecords("0:gone=1 2:kept=2", 1, 2, 3)
	c.must(c.Stop(3))

	c.put(1, "gone")
	for value := 3; value <= 5; value++ { // each takes a round, long after the tombstone's horizon
		c.put(1, fmt.Sprint("kept=", value))
		c.awaitRecords(fmt.Sprintf("3:gone= %d:kept=%d", value+1, value), 1, 2)
	}
	c.Restart(3)
	c.awaitRecords("6:kept=5", 1, 2, 3)
}

func TestAReplicaThatIsAssignedAgainBringsNoKeyBack(t *testing.T) {
	c := newCluster(t, 3, compacted, nil)
	reassign := func(replicas ...int32) {
		resp := rig.Ask[*kmsg.AlterPartitionAssignmentsResponse](c.Conn(1), &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
			{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}},
		}})
		rig.ExpectCode(t, resp.Topics[0].Partitions[0].ErrorCode, nil)
	}
	c.put(1, "gone=1")
	c.must(c.Stop(3))
	reassign(1, 2)
	c.put(1, "gone", "kept=1")
	c.awaitRecords("2:kept=1", 1, 2)
	reassign(1, 2, 3)
	c.Restart(3)
	c.awaitISR(3, 1, 2, 3)
	c.awaitRecords("2:kept=1", 3)
}

func TestANewReplicaCopiesACompactedLog(t *testing.T) {
	c := newCluster(t, 3, compacted, nil)
	c.put(1, "a=1", "b=1", "a=2", "c=1", "b=2", "c")
	c.awaitRecords("2:a=2 4:b=2", 1, 2, 3)
	c.Wipe(3)
	c.Restart(3)
	c.awaitISR(3, 1, 2, 3)
	c.put(1, "a=3")
	c.awaitRecords("4:b=2 6:a=3", 3)
}

func TestCompactionWithDeletionExpiresKeysToo(t *testing.T) {
	c := newCluster(t, 1, compacted, nil)
	c.put(1, "a=1", "a=2")
	c.setTopic("retention.ms", "1")
	c.awaitRecords("1:a=2", 1)
	rig.ExpectCode(t, c.deleteRecords(1, 1, 0).ErrorCode, kerr.PolicyViolation)
	c.setTopic("cleanup.policy", "compact,delete")
	c.awaitRecords("", 1)
}

func TestTheLongestLagClosesTheActiveSegment(t *testing.T) {
	c := newCluster(t, 1, settings{"cleanup.policy": "compact", "max.compaction.lag.ms": "100", "min.cleanable.dirty.ratio": "1"}, nil)
	for _, want := range []string{"1:a=2", "3:a=2"} {
		c.put(1, "a=1", "a=2")
		c.awaitRecords(want, 1)
	}
}

func TestABadPartitionDoesNotStopTheCleaner(t *testing.T) {
	c := newCluster(t, 1, settings{"segment.ms": "20"}, nil)
	c.Conn(1).Create(rig.Topic{Name: "bad", Config: settings{"segment.ms": "20"}})
	c.Conn(1).Write("bad", 0, strings.Repeat("x", 200))
	c.edit(1, c.files(1, c.Dir(1)+"/bad-0", ".log")[0], overwrite(100))
	c.set(kmsg.ConfigResourceTypeTopic, "bad", "cleanup.policy", "compact")
	c.awaitMetric(1, "klamm_log_damaged_replicas", 1)

	c.put(1, "a=1", "a=2")
	c.setTopic("cleanup.policy", "compact")
	c.awaitRecords("1:a=2", 1)
}

func TestALogThatIsNoLongerCompactedDoesNotCountAsFailing(t *testing.T) {
	const failing = "klamm_log_cleaner_failing_replicas"
	c := newCluster(t, 1, settings{"segment.ms": "20"}, nil)
	c.Disk(1).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpOpen && strings.Contains(name, ".log.") {
			return syscall.EMFILE
		}
		return nil
	})
	c.put(1, "a=1", "a=2")
	c.setTopic("cleanup.policy", "compact")
	c.awaitMetric(1, failing, 1)
	c.setTopic("cleanup.policy", "delete")
	rig.Eventually(t, func() error {
		if c.metric(1, failing) != 0 {
			return errors.New("it still counts")
		}
		return nil
	})
}

func TestAThrottleHoldsTheCleanerUntilItIsLifted(t *testing.T) {
	c := newCluster(t, 1, nil, settings{"log.cleaner.io.max.bytes.per.second": "1"})
	c.fill(100) // without keys, so cleaning drops them all; in one segment, too large for a step of the throttle
	c.setTopic("segment.ms", "20")
	c.setTopic("cleanup.policy", "compact")
	for range 20 {
		c.put(1, "a=1")
	}
	if records, _ := read(c.Conn(1)); len(records) != 120 {
		t.Fatalf("%d records are left", len(records))
	}
	c.set(kmsg.ConfigResourceTypeBroker, "", "log.cleaner.io.max.bytes.per.second", "1e9")
	c.setTopic("min.cleanable.dirty.ratio", "0")
	c.awaitRecords("119:a=1", 1)
}

func TestTheInternalTopicsStaySmallUnderEndlessCommits(t *testing.T) {
	c := newCluster(t, 1, nil, settings{"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"})
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(c.Addresses()...), kgo.TransactionalID("x"), kgo.ConsumerGroup("g"),
		kgo.ConsumeTopics("t"), kgo.DefaultProduceTopic("t"), kgo.ProducerLinger(0), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	c.must(err)
	defer session.Close()
	c.fill(1)
	for i := range 150 {
		ctx := rig.Context(t)
		for session.PollFetches(ctx).NumRecords() == 0 {
			c.must(ctx.Err())
		}
		c.must(session.Begin())
		c.must(session.ProduceSync(ctx, kgo.StringRecord("x")).FirstErr())
		_, err := session.End(ctx, kgo.TryCommit)
		if c.must(err); i > 0 {
			continue
		}
		for _, topic := range []string{protocol.OffsetsTopic, protocol.TransactionTopic} {
			for name, value := range compacted {
				c.set(kmsg.ConfigResourceTypeTopic, topic, name, value)
			}
		}
	}
	committed := func() int64 {
		req := &kmsg.OffsetFetchRequest{Version: 7, Group: "g", RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
		var offset int64
		rig.Eventually(t, func() error {
			resp := rig.Ask[*kmsg.OffsetFetchResponse](c.Conn(1), req)
			if resp.ErrorCode != 0 {
				return kerr.ErrorForCode(resp.ErrorCode)
			}
			offset = resp.Topics[0].Partitions[0].Offset
			return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
		})
		return offset
	}
	before := committed()
	for _, topic := range []string{protocol.OffsetsTopic, protocol.TransactionTopic} {
		rig.Eventually(t, func() error {
			if stored, err := rig.Stored(c.Disk(1), c.Dir(1), topic, 0); err != nil || len(stored) > 1500 {
				return fmt.Errorf("%s has %d bytes (%w)", topic, len(stored), err)
			}
			return nil
		})
	}
	c.Kill(1)
	c.Restart(1)
	if after := committed(); after != before || after < 150 {
		t.Fatalf("the committed offset was %d, and is %d", before, after)
	}
}

func TestAConsumerOfOldFormatsPassesSegmentsWithoutRecords(t *testing.T) {
	c := newCluster(t, 1, settings{"internal.segment.bytes": "1100"}, nil)
	c.put(1, "a=1")
	c.fill(2) // without keys, so the second leaves a segment of one empty batch
	c.put(1, "b="+strings.Repeat("x", 50))
	c.setTopic("cleanup.policy", "compact")
	c.awaitCount(1, 2)
	req := rig.FetchRequest("t", 1)
	req.Version = 3
	if answer := c.Conn(1).Fetch(req); !strings.Contains(string(answer.RecordBatches), "xxx") {
		t.Fatalf("got %+v", answer)
	}
}
