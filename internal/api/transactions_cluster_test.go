package api_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// threeNodes returns a cluster, the coordinator of "x", and the two other nodes.
func threeNodes(t *testing.T, settings map[string]string) (cluster *rig.Faulty, coordinator, second, third int) {
	t.Helper()
	t.Parallel()
	settings["transaction.state.log.num.partitions"], settings["offsets.topic.num.partitions"] = "3", "3"
	cluster = rig.NewFaulty(t, 3, func(int) map[string]string { return settings })
	coordinator = cluster.Conn(1).Coordinator(1, "x")
	return cluster, coordinator, coordinator%3 + 1, (coordinator+1)%3 + 1
}

func TestTheNextCoordinatorCompletesAPreparedTransaction(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		cluster, coordinator, second, third := threeNodes(t, map[string]string{})
		cluster.Conn(second).Create(rig.Topic{Name: "t", Replicas: [][]int32{{int32(second)}, {int32(third)}}})
		p := newTransactor(t, cluster.Conn(coordinator), version, longTimeoutMs)
		p.write(cluster.Conn(second), 0, "a")
		p.write(cluster.Conn(third), 1, "b")

		cluster.Cut(third, coordinator) // so one partition gets its marker, and the other does not
		retry := *p
		rig.ExpectCode(t, p.commit(), nil)
		awaitStable(t, cluster.Conn(second), 0, 2)
		if stable, _ := cluster.Conn(third).StableOffset("t", 1); stable != 0 || p.state() != "PrepareCommit" {
			t.Fatalf("the partition that is cut off is stable to %d, and the transaction is %s", stable, p.state())
		}
		cluster.Kill(coordinator)
		expectCommitted(t, []string{cluster.Address(second)}, []string{"a"}, []string{"b"})

		// A broker may take the next coordinator's marker before it has heard of the election.
		next := coordinator
		rig.Eventually(t, func() error {
			if next = cluster.Conn(third).Coordinator(1, "x"); next == coordinator {
				return fmt.Errorf("broker %d still names the dead coordinator", third)
			}
			return nil
		})
		retry.coordinator = cluster.Conn(next)
		rig.ExpectCode(t, retry.commit(), nil)
	})
}

func awaitStable(t *testing.T, leader *rig.Conn, partition int32, want int64) {
	t.Helper()
	rig.Eventually(t, func() error {
		if stable, _ := leader.StableOffset("t", partition); stable < want {
			return fmt.Errorf("partition %d is stable to %d, want %d", partition, stable, want)
		}
		return nil
	})
}

func TestAMarkerCountsOnlyOnceItIsReplicated(t *testing.T) {
	cluster, coordinator, second, third := threeNodes(t, map[string]string{})
	leader := cluster.Conn(second)
	leader.Create(rig.Topic{Name: "t", Replicas: [][]int32{{int32(second), int32(third)}}})
	p := newTransactor(t, cluster.Conn(coordinator), 2, longTimeoutMs)
	p.write(leader, 0, "a")
	cluster.Cut(second, third)
	rig.ExpectCode(t, p.commit(), nil)
	rig.Eventually(t, func() error {
		stored, err := rig.Stored(cluster.Disk(second), cluster.Dir(second), "t", 0)
		if _, rest, _ := batch.Next(stored); err == nil && len(rest) == 0 {
			err = fmt.Errorf("the leader has no marker")
		}
		return err
	})
	if stable, _ := leader.StableOffset("t", 0); stable != 0 || p.state() != "PrepareCommit" {
		t.Fatalf("the partition is stable to %d, and the transaction is %s", stable, p.state())
	}
	cluster.Heal()
	awaitStable(t, leader, 0, 2)
	p.awaitState("CompleteCommit")
}

func TestAnOrphanIsAbortedAndASlowTransactionIsNot(t *testing.T) {
	cluster, coordinator, second, third := threeNodes(t, map[string]string{
		"transaction.partition.verification.enable": "false", "transaction.abort.timed.out.transaction.cleanup.interval.ms": "20",
		"transaction.state.log.replication.factor": "1", // so that the cut holds up no commit
	})
	leader := cluster.Conn(second)
	leader.Create(rig.Topic{Name: "t", Replicas: [][]int32{{int32(second)}, {int32(third)}}})
	p := newTransactor(t, cluster.Conn(coordinator), 1, longTimeoutMs)
	p.write(leader, 0, "slow")
	// The orphans are also the clock: the slow one's leader looks twice for each. From the third on, it cannot
	// reach the coordinator, whose silence must not count as a no.
	other := cluster.Conn(third)
	for i := range int64(4) {
		if i == 2 {
			cluster.Cut(coordinator, second)
		}
		rig.ExpectCode(t, p.send(other, 1, "never added"), nil)
		awaitStable(t, other, 1, 2*i+2)
	}
	cluster.Heal()
	rig.ExpectCode(t, p.commit(), nil)
	expectCommitted(t, cluster.Addresses(), []string{"slow"}, nil)
}

// Two workers copy each input record to both partitions of the output, while every broker is killed in turn.
func TestReadProcessWriteIsExactlyOnceWhileBrokersAreKilled(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		cluster, _, _, _ := threeNodes(t, map[string]string{})
		seeds := cluster.Addresses()
		cluster.Conn(1).Create(rig.Topic{Name: "in", Partitions: 4})
		cluster.Conn(1).Create(rig.Topic{Name: "t", Partitions: 2})
		ctx, stop := context.WithCancel(rig.Context(t))
		var workers sync.WaitGroup
		defer workers.Wait()
		defer stop()
		var commits atomic.Int32
		for worker := range 2 {
			workers.Go(func() {
				for ctx.Err() == nil {
					err := copyRecords(ctx, seeds, version, worker, &commits)
					t.Logf("worker %d ends: %v", worker, err)
				}
			})
		}

		var want []string
		producer := rig.NewClient(t, seeds, kgo.DefaultProduceTopic("in"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		feed := func(records int) {
			for range records {
				want = append(want, fmt.Sprintf("%04d", len(want)))
				producer.Produce(ctx, kgo.StringRecord(want[len(want)-1]), nil)
			}
		}
		awaitCommits := func() {
			goal := commits.Load() + 5
			rig.Eventually(t, func() error {
				if feed(2); commits.Load() < goal {
					return fmt.Errorf("%d commits of %d", commits.Load(), goal)
				}
				return nil
			})
		}
		for id := 1; id <= 3; id++ {
			awaitCommits()
			feed(200)
			cluster.Kill(id)
			awaitCommits()
			cluster.Restart(id)
			awaitFullISRs(t, cluster.Conn(id), "in", "t", "__consumer_offsets", "__transaction_state")
		}
		rig.Eventually(t, func() error {
			for _, got := range rig.ReadCommitted(t, seeds, "t", 2) {
				if slices.Sort(got); len(slices.Compact(slices.Clone(got))) != len(got) {
					t.Fatalf("a record was copied twice: %q", got)
				}
				if !slices.Equal(got, want) {
					return fmt.Errorf("%d of %d records are copied", len(got), len(want))
				}
			}
			return nil
		})
	})
}

func awaitFullISRs(t *testing.T, c *rig.Conn, topics ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		for _, topic := range topics {
			for _, p := range c.Describe(topic) {
				if len(p.ISR) < 3 {
					return fmt.Errorf("%s-%d has the ISR %v", topic, p.Partition, p.ISR)
				}
			}
		}
		return nil
	})
}

// copyRecords is one life of a worker. It aborts every fourth transaction of its own accord.
func copyRecords(ctx context.Context, seeds []string, version, worker int, commits *atomic.Int32) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.TransactionalID(fmt.Sprint("worker", worker)), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("in"),
		kgo.InstanceID(fmt.Sprint(worker)), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(20 * time.Millisecond), kgo.FetchMaxWait(50 * time.Millisecond), kgo.HeartbeatInterval(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.ProducerLinger(0),
	}
	if version == 1 {
		options = append(options, kgo.MaxVersions(kversion.V3_6_0()))
	}
	session, err := kgo.NewGroupTransactSession(append(options, kgo.AlwaysRetryEOF())...)
	if err != nil {
		return err
	}
	defer session.Close()
	for round := 1; ctx.Err() == nil; round++ {
		records := session.PollRecords(ctx, 40).Records()
		if err := session.Begin(); err != nil {
			return err
		}
		var copies []*kgo.Record
		for _, r := range records {
			copies = append(copies, &kgo.Record{Topic: "t", Value: r.Value}, &kgo.Record{Topic: "t", Partition: 1, Value: r.Value})
		}
		err := session.ProduceSync(ctx, copies...).FirstErr()
		committed, err := session.End(ctx, kgo.TransactionEndTry(err == nil && round%4 != 0))
		if err != nil {
			return err
		}
		if committed {
			commits.Add(1)
		}
	}
	return ctx.Err()
}
