package replica_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// reassign with no replicas cancels.
func (c *cluster) reassign(replicas ...int32) {
	c.t.Helper()
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}}}
	rig.ExpectCode(c.t, rig.Ask[*kmsg.AlterPartitionAssignmentsResponse](c.Conn(1), req).Topics[0].Partitions[0].ErrorCode, nil)
}

func (c *cluster) electUnclean() {
	c.t.Helper()
	req := &kmsg.ElectLeadersRequest{Version: 2, ElectionType: 1, TimeoutMillis: 30_000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
	rig.ExpectCode(c.t, rig.Ask[*kmsg.ElectLeadersResponse](c.Conn(1), req).Topics[0].Partitions[0].ErrorCode, nil)
}

func (c *cluster) stop(id int) {
	c.t.Helper()
	if err := c.Stop(id); err != nil {
		c.t.Fatal(err)
	}
}

func TestAnEligibleReplicaLeadsWhenTheLastInSyncOneIsGone(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, nil)
	c.stop(6)
	c.Conn(4).Write("t", 0, "a")
	c.stop(5)
	c.Kill(4)
	c.Restart(6)
	c.await(6) // 6 lacks the record
	c.Restart(5)
	c.await(5, 5, 6)
	c.awaitStored([]int32{5, 6}, "a")
}

func TestAStaleReplicaLeadsOnlyWhereThatIsAllowed(t *testing.T) {
	for _, allowed := range []bool{true, false} {
		t.Run(fmt.Sprint("allowed=", allowed), func(t *testing.T) {
			c := newCluster(t, []int32{4, 5}, settings{"unclean.leader.election.enable": strconv.FormatBool(allowed)}, stayingPut)
			c.Conn(4).Write("t", 0, "a")
			c.stop(5)
			c.Conn(4).Write("t", 0, "lost")
			c.Kill(4)
			if c.Restart(5); !allowed {
				c.await(5)
				c.electUnclean()
			}
			c.await(5, 5)
			c.Conn(5).Write("t", 0, "b")
			c.Restart(4)
			c.await(5, 5, 4)
			c.awaitStored([]int32{4, 5}, "a", "b")
		})
	}
}

func TestLeadersServeWhileTheQuorumIsDown(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, nil)
	for id := 1; id <= 3; id++ {
		c.Kill(id)
	}
	c.Conn(4).Write("t", 0, "a")
	create := rig.Topic{Name: "u"}.CreateRequest()
	create.TimeoutMillis = 1
	rig.ExpectCode(t, rig.Ask[*kmsg.CreateTopicsResponse](c.Conn(5), create).Topics[0].ErrorCode, kerr.RequestTimedOut)
	c.Conn(4).Write("t", 0, "b")
	c.expectVisible(4, "a", "b")
	c.Restart(1, 2, 3)
	c.Conn(5).Create(rig.Topic{Name: "u"})
}

func TestTheSyncedContractSurvivesAPowerCutOfEveryMachine(t *testing.T) {
	for _, replicas := range [][]int32{{1}, {1, 2, 3}} {
		t.Run(fmt.Sprint(replicas), func(t *testing.T) {
			c := newCluster(t, replicas, settings{"flush.messages": "1"}, nil)
			var want []string
			for seed := range uint64(4) {
				conn := c.Conn(1)
				for range 20 {
					want = append(want, strings.Repeat(strconv.Itoa(len(want)), 1000))
					conn.Write("t", 0, want[len(want)-1])
				}
				c.PowerCut(seed, 1, 2, 3)
				c.awaitStored(replicas, want...)
				c.Restart(1, 2, 3)
				c.await(1, replicas...)
			}
			c.awaitStored(replicas, want...)
		})
	}
}

func TestTheDefaultContractSurvivesAPowerCutOfOneMachine(t *testing.T) {
	c := newCluster(t, []int32{1, 2, 3}, nil, nil)
	load := rig.StartLoad(t, c.Addresses(), "t", 1)
	load.AwaitProgress()
	load.Verify()
	want := rig.Values(t, c.stored(1))
	for id := 1; id <= 3; id++ {
		c.PowerCut(uint64(id), id)
		c.Restart(id)
		c.await(id, 1, 2, 3)
	}
	c.awaitStored([]int32{1, 2, 3}, want...)
}

func TestAReassignmentMovesAndResizesUnderLoad(t *testing.T) {
	c := newCluster(t, []int32{1, 2, 5}, nil, nil)
	load := rig.StartLoad(t, c.Addresses(), "t", 1)
	for _, replicas := range [][]int32{{3, 4, 5}, {1}, {2, 3, 1, 4}} {
		load.AwaitProgress()
		c.reassign(replicas...)
		c.await(1, replicas...)
	}
	load.Verify()
	c.awaitStored([]int32{1, 2, 3, 4}, rig.Values(t, c.stored(2))...)
	c.awaitStored([]int32{5})
}

func TestAThrottledReassignmentCanBeCancelledOrSpedUp(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			c := newCluster(t, []int32{1}, settings{side + ".replication.throttled.replicas": "0:1,0:2"}, nil)
			admin := kadm.NewClient(rig.NewClient(t, c.Addresses()))
			throttle := func(op kadm.IncrementalOp) {
				change := []kadm.AlterConfig{{Op: op, Name: side + ".replication.throttled.rate", Value: new("1000")}}
				if altered, err := admin.AlterBrokerConfigs(rig.Context(t), change, 1, 2); err != nil || altered[0].Err != nil {
					t.Fatal(err, altered)
				}
			}
			values := slices.Repeat([]string{strings.Repeat("x", 900_000)}, 4)
			for _, value := range values {
				c.Conn(1).Write("t", 0, value)
			}
			throttle(kadm.SetConfig)
			c.reassign(2)
			c.awaitStored([]int32{2}, values[0]) // the next batch is a quarter of an hour away
			c.reassign()
			c.awaitStored([]int32{2})
			c.await(1, 1)

			c.reassign(2)
			throttle(kadm.DeleteConfig)
			c.await(2, 2)
			c.awaitStored([]int32{2}, values...)
		})
	}
}

func onRacks(racks ...string) func(id int) settings {
	return func(id int) settings { return settings{"broker.rack": racks[id-1]} }
}

func TestAConsumerReadsFromTheReplicaInItsRack(t *testing.T) {
	c := newCluster(t, []int32{1, 2, 3}, nil, onRacks("a", "b", "c"))
	c.Conn(1).Write("t", 0, "a")
	for rack, want := range map[string]int32{"": -1, "a": -1, "b": 2, "c": 3, "elsewhere": -1} {
		req := rig.FetchRequest("t", 0)
		req.Rack = rack
		if got := c.Conn(1).Fetch(req).PreferredReadReplica; got != want {
			t.Errorf("a consumer in rack %q is sent to %d, want %d", rack, got, want)
		}
	}
	from := servedBy{make(chan int32, 100)}
	consumer := rig.NewClient(t, c.Addresses(), kgo.ConsumeTopics("t"), kgo.Rack("c"), kgo.WithHooks(from))
	for _, value := range []string{"a", "b"} {
		if got := consumer.PollFetches(rig.Context(t)).Records(); len(got) != 1 || string(got[0].Value) != value || <-from.brokers != 3 {
			t.Fatalf("got %v, want %q from broker 3", got, value)
		}
		c.Conn(1).Write("t", 0, "b")
	}
}

type servedBy struct{ brokers chan int32 }

func (s servedBy) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	s.brokers <- broker.NodeID
}

func TestLosingOneSiteOfThreeLosesNothing(t *testing.T) {
	t.Parallel()
	c := rig.NewFaulty(t, 6, onRacks("a", "b", "c", "a", "b", "c"))
	conn := c.Conn(2)
	conn.Create(rig.Topic{Name: "t", Partitions: 6, Config: settings{"min.insync.racks": "2"}})
	for _, p := range conn.Describe("t") {
		if sites := []int32{p.Replicas[0] % 3, p.Replicas[1] % 3, p.Replicas[2] % 3}; !slices.Equal(slices.Sorted(slices.Values(sites)), []int32{0, 1, 2}) {
			t.Errorf("the replicas %v do not span the three sites", p.Replicas)
		}
	}
	load := rig.StartLoad(t, c.Addresses(), "t", 6)
	load.AwaitProgress()
	c.Wipe(1)
	c.Wipe(4)
	load.AwaitProgress()
	load.Verify()
}

func TestLosingOneOfTwoDataSitesLosesNothingAndStopsWritesUntilTold(t *testing.T) {
	c := newCluster(t, []int32{1, 4, 2, 5}, settings{"min.insync.racks": "2"}, func(id int) settings {
		return settings{"broker.rack": []string{"a", "b", "witness"}[(id-1)%3], "replica.lag.time.max.ms": "500"}
	})
	c.Conn(1).Write("t", 0, "on both sites")
	c.Cut(1, 2, 5)
	c.Cut(4, 2, 5) // which leads for a moment after 1 is lost
	rig.ExpectCode(t, c.produce(1, -1, "on one site").ErrorCode, kerr.NotEnoughReplicasAfterAppend)
	c.Wipe(1)
	c.Wipe(4)
	c.await(2, 2, 5)
	c.awaitStored([]int32{2, 5}, "on both sites")
	rig.ExpectCode(t, c.produce(2, -1, "refused").ErrorCode, kerr.NotEnoughReplicas)

	lower := []kadm.AlterConfig{{Name: "min.insync.racks", Value: new("1")}}
	if altered, err := kadm.NewClient(rig.NewClient(t, c.Addresses())).AlterTopicConfigs(rig.Context(t), lower, "t"); err != nil || altered[0].Err != nil {
		t.Fatal(err, altered)
	}
	c.Conn(2).Write("t", 0, "going on")
	c.expectVisible(2, "on both sites", "going on")
}
