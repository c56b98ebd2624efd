package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestSingleNodeKeepsItsMetadataThroughAPowerCut(t *testing.T) {
	c := newCluster(t)
	began := time.Now()
	c.startCombined(0)
	t.Log("ready after", time.Since(began))
	n := c.nodes[0]
	c.createTopic(n, "orders", 3, -1)
	before := n.member.Image()

	c.kill(n)
	c.start(n)
	c.awaitUnfenced(0)
	after := n.member.Image()
	if after.ClusterID() != before.ClusterID() || after.Topic("orders").ID != before.Topic("orders").ID {
		t.Fatal("the cluster or its topic is another after the restart")
	}
	if was, is := before.Topic("orders").Partition(2), after.Topic("orders").Partition(2); is.Leader != 0 || is.LeaderEpoch <= was.LeaderEpoch {
		t.Fatalf("want the same leader in a later epoch than %d, got %+v", was.LeaderEpoch, is)
	}
}

func TestAChangeShowsOnEveryBrokerWhenItIsAnswered(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	began := time.Now()
	c.startCombined(1, 2, 3)
	t.Log("ready after", time.Since(began))
	c.add(4, brokerOnly)
	c.awaitUnfenced(1, 2, 3, 4)
	for i := range int32(20) {
		name := fmt.Sprint("topic-", i)
		c.createTopic(c.nodes[1+i%4], name, 1, -1)
		for _, n := range c.nodes {
			if topic := n.member.Image().Topic(name); topic == nil || len(topic.Partition(0).ISR) != 3 {
				t.Fatalf("node %d lacks %s, or its three replicas", n.id, name)
			}
		}
	}
	if quorum := c.describeQuorum(c.nodes[4]); len(quorum.CurrentVoters) != 3 || len(quorum.Observers) != 1 || quorum.Observers[0].ReplicaID != 4 {
		t.Fatalf("want three voters and broker 4 observing, got %+v", quorum)
	}
}

func TestEveryVersionOfARequestIsForwarded(t *testing.T) {
	c := newCluster(t)
	c.startCombined(1)
	for _, key := range []kmsg.Key{
		kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs, kmsg.ElectLeaders,
		kmsg.AlterPartitionAssignments, kmsg.ListPartitionReassignments, kmsg.DescribeQuorum, kmsg.AddRaftVoter, kmsg.RemoveRaftVoter,
		kmsg.UnregisterBroker, kmsg.UpdateFeatures, kmsg.AlterPartition,
	} {
		for version := range key.Request().MaxVersion() + 1 {
			req := key.Request()
			req.SetVersion(version)
			if resp, err := c.nodes[1].member.Forward(c.ctx, req); err != nil || resp.Key() != req.Key() || resp.GetVersion() != version {
				t.Errorf("%s version %d: got %+v, %v", key.Name(), version, resp, err)
			}
		}
	}
}

func TestADeadNodeIsFencedWithoutWaitingForItsSession(t *testing.T) {
	for _, victim := range []string{"active controller", "follower"} {
		t.Run(victim, func(t *testing.T) {
			c := newCluster(t, 1, 2, 3)
			// Neither timer can end within the test, so only the refused ports can explain a failover.
			c.settings["broker.session.timeout.ms"], c.settings["controller.quorum.election.timeout.ms"] = "600000", "600000"
			c.startCombined(1, 2, 3)
			c.createTopic(c.nodes[1], "orders", 6, 3)
			dead, survivor := c.active()
			if victim == "follower" {
				dead, survivor = survivor, dead
			}
			began := time.Now()
			c.kill(dead)
			image := c.await(survivor, ledWithout(dead.id))
			t.Log("new leaders after", time.Since(began))
			if offline := image.OfflineReplicas(image.Topic("orders").Partition(0)); len(offline) != 1 || offline[0] != dead.id {
				t.Fatalf("want only %d offline, got %v", dead.id, offline)
			}
		})
	}
}

func TestASilentlyCutControllerIsReplacedAndComesBack(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	c.createTopic(c.nodes[1], "orders", 6, 3)
	cut, survivor := c.active()
	began := time.Now()
	cut.cut.Store(true)

	// What the old leader takes now can never commit, and must not be answered as if it had.
	ctx, cancel := context.WithTimeout(c.ctx, 500*time.Millisecond)
	defer cancel()
	_, err := cut.member.Forward(ctx, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "lost", NumPartitions: 1, ReplicationFactor: 1}}})
	if !errors.Is(err, kerr.RequestTimedOut) {
		t.Fatalf("a cut-off controller answered: %v", err)
	}
	image := c.await(survivor, ledWithout(cut.id))
	t.Log("new leaders after", time.Since(began))
	if offline := image.OfflineReplicas(image.Topic("orders").Partition(0)); len(offline) != 1 {
		t.Fatalf("want only %d offline, got %v", cut.id, offline)
	}

	// Hearing from no other voter, it resigns by itself.
	for cut.controller.active.Load() != nil {
		if !flow.Pause(c.ctx, 10*time.Millisecond) {
			t.Fatal("the cut-off controller is still active")
		}
	}

	// The connections that lived through the cut stay dead, and must not be waited for.
	cut.cut.Store(false)
	ctx, cancel = context.WithTimeout(c.ctx, feedTimeout/2)
	defer cancel()
	must(t, survivor.member.AwaitImage(ctx, func(*metadata.Image) bool { return survivor.member.Image().Broker(cut.id).Active() }))
	if !ledWithout(cut.id)(cut.member.Image()) {
		t.Fatal("the broker was unfenced while it still took itself for a leader")
	}
	must(t, cut.controller.history.grown.await(c.ctx, func() bool { return cut.controller.Image().Index() > image.Index() }))
	if cut.controller.Image().Topic("lost") != nil {
		t.Fatal("an entry that was never committed was applied")
	}
}

func TestStalledDisksAndAStalledApplyFenceNoOne(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.settings["broker.session.timeout.ms"] = "2500"
	c.startCombined(1, 2, 3)
	before := c.describeQuorum(c.nodes[1])
	// The stall outlasts a session and the longest election timeout.
	stall, cancel := context.WithTimeout(c.ctx, 3200*time.Millisecond)
	defer cancel()
	for _, n := range c.nodes {
		n.disk.SetFault(func(vfs.Op, string) error { <-stall.Done(); return nil })
		n.mu.Lock()
		n.onApply = func() { <-stall.Done() }
		n.mu.Unlock()
	}
	index := c.nodes[1].member.Image().Index()
	c.createTopic(c.nodes[1], "orders", 3, 3)
	if stall.Err() == nil {
		t.Fatal("a change was answered before any disk had it")
	}
	if after := c.describeQuorum(c.nodes[1]); after.LeaderEpoch != before.LeaderEpoch || after.HighWatermark != int64(index)+2 {
		t.Fatalf("want the same term and one entry more than %d, got %+v", index, after)
	}
}

func TestBrokersKeepTheirImageWhileTheQuorumIsDown(t *testing.T) {
	c := newCluster(t, 1)
	controller, broker := c.add(1, controllerOnly), c.add(2, brokerOnly)
	c.awaitUnfenced(2)
	c.createTopic(broker, "orders", 1, 1)
	c.kill(controller)

	ctx, cancel := context.WithTimeout(c.ctx, 100*time.Millisecond)
	defer cancel()
	if _, err := broker.member.NextProducerID(ctx); !errors.Is(err, kerr.RequestTimedOut) {
		t.Fatalf("want REQUEST_TIMED_OUT, got %v", err)
	}
	c.start(controller)
	c.createTopic(broker, "later", 1, 1)
	if p := broker.member.Image().Topic("orders").Partition(0); p.Leader != 2 || p.LeaderEpoch != 0 {
		t.Fatalf("the leadership did not outlast the controller's restart: %+v", p)
	}
	c.kill(controller)
	if err := broker.member.HandOver(c.ctx); !errors.Is(err, kerr.RequestTimedOut) || c.ctx.Err() != nil {
		t.Fatalf("a hand-over without a quorum must give up by itself, got %v", err)
	}
}

func TestARollingRestartHandsLeadershipOverFirst(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	for id := int32(1); id <= 3; id++ {
		n, other := c.nodes[id], c.nodes[id%3+1]
		name := fmt.Sprint("before-", id)
		c.createTopic(n, name, 3, 3)
		c.stop(n)
		for _, p := range other.member.Image().Topic(name).Partitions() {
			if p.Leader == id || p.Leader == metadata.NoLeader || len(p.ISR) != 2 {
				t.Fatalf("node %d stopped before node %d knew of new leaders: %+v", id, other.id, p)
			}
		}
		c.start(n)
		c.awaitUnfenced(1, 2, 3)
	}
}

func TestTheLongestLogLeadsAfterEveryNodeLostPower(t *testing.T) {
	c := newCluster(t, 9)
	controller := c.add(9, controllerOnly)
	for id := range int32(3) {
		c.add(id, brokerOnly)
	}
	c.awaitUnfenced(0, 1, 2)
	forward[*kmsg.CreateTopicsResponse](c, c.nodes[0], &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: "orders", NumPartitions: 3, ReplicationFactor: 3,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("3")}},
	}}})
	c.kill(controller)
	for id, end := range []int64{5, 9, 7} {
		n := c.nodes[int32(id)]
		c.kill(n)
		n.logEnd = end
		c.start(n)
	}
	c.start(controller)
	c.awaitUnfenced(0, 1, 2)
	for _, p := range c.await(c.nodes[0], ledWithout(-1)).Topic("orders").Partitions() {
		if p.Leader != 1 {
			t.Fatalf("want broker 1, whose log is the longest, got %+v", p)
		}
	}
}

func TestProducerIDsAreNeverGivenTwice(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	var given sync.Map
	draw := func() {
		var drawing sync.WaitGroup
		for _, n := range c.nodes {
			drawing.Go(func() {
				for range 1500 {
					id, err := n.member.NextProducerID(c.ctx)
					if _, twice := given.LoadOrStore(id, true); err != nil || twice || id>>40 <= 0 {
						t.Errorf("id %d is repeated or lacks the cluster's bits: %v", id, err)
						return
					}
				}
			})
		}
		drawing.Wait()
	}
	draw()
	for _, n := range c.nodes {
		c.kill(n)
	}
	for _, n := range c.nodes {
		c.start(n)
	}
	c.awaitUnfenced(1, 2, 3)
	draw()
}

func TestAnInternalTopicFollowsTheBrokersSettings(t *testing.T) {
	c := newCluster(t)
	c.settings["offsets.topic.num.partitions"] = "7"
	c.startCombined(1)
	m := c.nodes[1].member
	for range 2 {
		must(t, m.EnsureInternalTopic(c.ctx, protocol.OffsetsTopic))
		must(t, m.EnsureInternalTopic(c.ctx, protocol.TransactionTopic))
	}
	if topic := m.Image().Topic(protocol.OffsetsTopic); topic.NumPartitions() != 7 || topic.Partition(6).Leader != 1 || topic.Config["cleanup.policy"] != "compact" {
		t.Fatalf("got %+v", topic)
	}
}

func TestAFailedDirectoryLosesItsLeaderships(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	c.createTopic(c.nodes[1], "orders", 3, 3)
	c.nodes[2].member.ReportFailedDir(c.nodes[2].dir)
	if b := c.await(c.nodes[1], ledWithout(2)).Broker(2); b.Fenced || len(b.Dirs) != 0 {
		t.Fatalf("want the broker unfenced and without the directory, got %+v", b)
	}
}

func (n *testNode) wantFatal(c *testCluster, words string) {
	c.t.Helper()
	select {
	case err := <-n.fatal:
		if !strings.Contains(err.Error(), words) {
			c.t.Fatalf("node %d stopped with %q, which lacks %q", n.id, err, words)
		}
	case <-c.ctx.Done():
		c.t.Fatalf("node %d did not stop", n.id)
	}
}

func TestABrokerThatDoesNotBelongStops(t *testing.T) {
	c := newCluster(t, 1)
	c.startCombined(1)
	n := c.add(0, brokerOnly)
	c.awaitUnfenced(0, 1)
	forward[*kmsg.UnregisterBrokerResponse](c, c.nodes[1], &kmsg.UnregisterBrokerRequest{BrokerID: 0})
	n.wantFatal(c, "unregistered")

	c.kill(n)
	n.clusterID = protocol.NewUUID()
	c.start(n)
	n.wantFatal(c, "is of cluster "+n.clusterID.String())
	if c.nodes[1].member.Image().Broker(0) != nil {
		t.Fatal("a broker of another cluster was registered")
	}
}
