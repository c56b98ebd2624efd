package api_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// groupConsumer is a real client in the classic group "g", which reads the topic "t".
type groupConsumer struct {
	*kgo.Client

	mu      sync.Mutex
	owned   map[int32]bool
	revoked int // how many partitions it has had to give up
}

func startConsumer(t *testing.T, cluster *klammtest.Cluster, options ...kgo.Opt) *groupConsumer {
	c := &groupConsumer{owned: map[int32]bool{}}
	take := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, p := range partitions["t"] {
			c.owned[p] = true
		}
	}
	giveUp := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, p := range partitions["t"] {
			delete(c.owned, p)
			c.revoked++
		}
	}
	c.Client = rig.NewClient(t, cluster.Addrs(), append([]kgo.Opt{
		kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.Balancers(kgo.RangeBalancer()), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(20 * time.Millisecond), kgo.OnPartitionsAssigned(take), kgo.OnPartitionsRevoked(giveUp), kgo.OnPartitionsLost(giveUp),
	}, options...)...)
	return c
}

func (c *groupConsumer) state() (owned []int32, revoked int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.owned)), c.revoked
}

func (c *groupConsumer) generation() int32 {
	_, generation := c.GroupMetadata()
	return generation
}

// expect reads exactly these values, in any order, and commits them.
func (c *groupConsumer) expect(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for ctx := rig.Context(t); len(got) < len(want) && ctx.Err() == nil; {
		for r := range c.PollFetches(ctx).RecordsAll() {
			got = append(got, string(r.Value))
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
	if err := c.CommitUncommittedOffsets(rig.Context(t)); err != nil {
		t.Fatal(err)
	}
}

// awaitShares waits until the consumers are of one generation, and hold these numbers of partitions, none of them twice.
func awaitShares(t *testing.T, want []int, consumers ...*groupConsumer) {
	t.Helper()
	rig.Eventually(t, func() error {
		var shares []int
		var all []int32
		for _, c := range consumers {
			if c.generation() < 1 || c.generation() != consumers[0].generation() {
				return fmt.Errorf("the generations are %d and %d", c.generation(), consumers[0].generation())
			}
			owned, _ := c.state()
			shares, all = append(shares, len(owned)), append(all, owned...)
		}
		slices.Sort(shares)
		if slices.Sort(all); !slices.Equal(shares, want) || len(slices.Compact(slices.Clone(all))) != len(all) {
			return fmt.Errorf("the shares are %v of the partitions %v, want %v", shares, all, want)
		}
		return nil
	})
}

func clusterWithTopic(t *testing.T, nodes int, partitions int32) (*klammtest.Cluster, *rig.Conn) {
	t.Parallel()
	cluster := klammtest.NewCluster(t, nodes, klammtest.WithSettings(map[string]string{"offsets.topic.num.partitions": "3"}))
	conn := rig.Dial(t, cluster.Addr(1))
	conn.Create(rig.Topic{Name: "t", Partitions: partitions})
	return cluster, conn
}

func TestConsumersRebalance(t *testing.T) {
	for balancer, wantRevoked := range map[kgo.GroupBalancer]int{kgo.RangeBalancer(): 4, kgo.CooperativeStickyBalancer(): 2} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			cluster, conn := clusterWithTopic(t, 1, 4)
			writeToEach := func(prefix string) {
				for p := range int32(4) {
					conn.Write("t", p, fmt.Sprint(prefix, p))
				}
			}
			writeToEach("a")
			first := startConsumer(t, cluster, kgo.Balancers(balancer))
			first.expect(t, "a0", "a1", "a2", "a3")

			second := startConsumer(t, cluster, kgo.Balancers(balancer))
			awaitShares(t, []int{2, 2}, first, second)
			if _, revoked := first.state(); revoked != wantRevoked {
				t.Errorf("the first member gave up %d partitions, want %d", revoked, wantRevoked)
			}
			first.Close()
			awaitShares(t, []int{4}, second)
			writeToEach("b")
			second.expect(t, "b0", "b1", "b2", "b3")
		})
	}
}

func TestSurplusConsumerIdlesUntilAnotherLeaves(t *testing.T) {
	cluster, _ := clusterWithTopic(t, 1, 2)
	consumers := []*groupConsumer{startConsumer(t, cluster), startConsumer(t, cluster), startConsumer(t, cluster)}
	awaitShares(t, []int{0, 1, 1}, consumers...)
	busy := slices.IndexFunc(consumers, func(c *groupConsumer) bool {
		owned, _ := c.state()
		return len(owned) > 0
	})
	consumers[busy].Close()
	awaitShares(t, []int{1, 1}, slices.Delete(consumers, busy, busy+1)...)
}

func TestStaticConsumerRestartsWithoutARebalance(t *testing.T) {
	cluster, _ := clusterWithTopic(t, 1, 4)
	leader := startConsumer(t, cluster, kgo.InstanceID("leader"))
	awaitShares(t, []int{4}, leader)
	follower := startConsumer(t, cluster, kgo.InstanceID("follower"))
	awaitShares(t, []int{2, 2}, leader, follower)
	generation := leader.generation()
	before, _ := follower.state()

	follower.Close()
	follower = startConsumer(t, cluster, kgo.InstanceID("follower"))
	awaitShares(t, []int{2, 2}, leader, follower)
	if after, _ := follower.state(); !slices.Equal(after, before) || follower.generation() != generation {
		t.Errorf("it holds %v in generation %d, want %v in generation %d", after, follower.generation(), before, generation)
	}
}

// That a new group waits for this setting and no longer is shown on a simulated clock, in package group.
func TestLoneConsumerWaitsOnlyBriefly(t *testing.T) {
	cluster, conn := clusterWithTopic(t, 1, 2)
	described := rig.Ask[*kmsg.DescribeConfigsResponse](conn, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{"group.initial.rebalance.delay.ms"}},
	}})
	if delay := *described.Resources[0].Configs[0].Value; delay != "150" {
		t.Errorf("a new group waits %s ms, want 150", delay)
	}
	lone := startConsumer(t, cluster)
	if awaitShares(t, []int{2}, lone); lone.generation() != 1 {
		t.Errorf("it took %d generations, want 1", lone.generation())
	}
}

func TestGroupOutlivesItsCoordinator(t *testing.T) {
	for name, end := range map[string]func(*klammtest.Cluster, int){"stopped": (*klammtest.Cluster).Stop, "killed": (*klammtest.Cluster).Kill} {
		t.Run(name, func(t *testing.T) {
			cluster, _ := clusterWithTopic(t, 3, 1)
			producer := rig.NewClient(t, cluster.Addrs(), kgo.DefaultProduceTopic("t"))
			write := func(value string) {
				if err := producer.ProduceSync(rig.Context(t), kgo.StringRecord(value)).FirstErr(); err != nil {
					t.Fatal(err)
				}
			}
			consumer := startConsumer(t, cluster)
			write("before")
			consumer.expect(t, "before")

			find := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "g"}
			old := rig.Ask[*kmsg.FindCoordinatorResponse](rig.Dial(t, cluster.Addr(1)), find).NodeID
			end(cluster, int(old))
			survivor := rig.Dial(t, cluster.Addr(int(old)%3+1))
			fetch := &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}
			rig.Eventually(t, func() error {
				found := rig.Ask[*kmsg.FindCoordinatorResponse](survivor, find)
				if found.ErrorCode != 0 || found.NodeID == old {
					return fmt.Errorf("the coordinator is %+v", found)
				}
				stored := rig.Ask[*kmsg.OffsetFetchResponse](rig.Dial(t, cluster.Addr(int(found.NodeID))), fetch)
				if stored.ErrorCode != 0 {
					return fmt.Errorf("the new coordinator answers with the error %d", stored.ErrorCode)
				}
				if len(stored.Topics) != 1 || stored.Topics[0].Partitions[0].Offset != 1 {
					t.Fatalf("the new coordinator holds %+v, want the offset 1", stored.Topics)
				}
				return nil
			})

			write("after")
			consumer.expect(t, "after")
			consumer.Close()
			write("last")
			startConsumer(t, cluster).expect(t, "last")
		})
	}
}
