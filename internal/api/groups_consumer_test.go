package api_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// team is real clients in the group "g". It fails the test if two of them ever own one partition.
type team struct {
	t       *testing.T
	cluster *klammtest.Cluster

	mu      sync.Mutex
	owners  map[protocol.TopicPartition]string
	revoked int
}

func newTeam(t *testing.T, brokers int, settings map[string]string) *team {
	all := map[string]string{"offsets.topic.num.partitions": "1", "group.consumer.assignment.interval.ms": "0"}
	maps.Copy(all, settings)
	m := &team{t: t, cluster: klammtest.NewCluster(t, brokers, klammtest.WithSettings(all)), owners: map[protocol.TopicPartition]string{}}
	m.dial().Create(rig.Topic{Name: "t", Partitions: 6})
	return m
}

func (m *team) dial() *rig.Conn { return rig.Dial(m.t, m.cluster.Addr(1)) }

func (m *team) start(name string, options ...kgo.Opt) *kgo.Client {
	each := func(act func(protocol.TopicPartition)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			m.mu.Lock()
			defer m.mu.Unlock()
			for topic, partitions := range topics {
				for _, partition := range partitions {
					act(protocol.TopicPartition{Topic: topic, Partition: partition})
				}
			}
		}
	}
	take := each(func(p protocol.TopicPartition) {
		if other, ok := m.owners[p]; ok && other != name {
			m.t.Errorf("%s was given %v, which %s still has", name, p, other)
		}
		m.owners[p] = name
	})
	giveUp := each(func(p protocol.TopicPartition) {
		if m.owners[p] == name {
			delete(m.owners, p)
			m.revoked++
		}
	})
	return rig.NewClient(m.t, m.cluster.Addrs(), append([]kgo.Opt{
		kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(20 * time.Millisecond),
		kgo.OnPartitionsAssigned(take), kgo.OnPartitionsRevoked(giveUp), kgo.OnPartitionsLost(giveUp),
	}, options...)...)
}

// await waits until the group is stable and of this type, and its members have these numbers of partitions.
// It returns how many partitions have been given up since the last call.
func (m *team) await(groupType string, counts map[string]int) (revoked int) {
	m.t.Helper()
	admin := kadm.NewClient(rig.NewClient(m.t, m.cluster.Addrs()))
	rig.Eventually(m.t, func() error {
		listed, _ := admin.ListGroupsByType(rig.Context(m.t), []string{groupType}, "Stable")
		m.mu.Lock()
		defer m.mu.Unlock()
		got := map[string]int{}
		for _, name := range m.owners {
			got[name]++
		}
		if len(listed) != 1 || !maps.Equal(got, counts) {
			return fmt.Errorf("stable %s groups: %v; the members have %v, want %v", groupType, listed, got, counts)
		}
		revoked, m.revoked = m.revoked, 0
		return nil
	})
	return revoked
}

// readAndCommit expects a client's next records to be these.
func (m *team) readAndCommit(client *kgo.Client, want ...string) {
	m.t.Helper()
	var got []string
	for ctx := rig.Context(m.t); len(got) < len(want) && ctx.Err() == nil; {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if err := client.CommitUncommittedOffsets(rig.Context(m.t)); err != nil || !slices.Equal(got, want) {
		m.t.Fatalf("read %v, want %v; the commit: %v", got, want, err)
	}
}

func (m *team) write(topic, value string) {
	m.t.Helper()
	producer := rig.NewClient(m.t, m.cluster.Addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := producer.ProduceSync(rig.Context(m.t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr(); err != nil {
		m.t.Fatal(err)
	}
}

func TestAConsumerGroupMovesOnlyWhatItMustAndOutlivesItsCoordinator(t *testing.T) {
	t.Parallel()
	m := newTeam(t, 3, nil)
	m.write("t", "first")
	a := m.start("a", kgo.ServerSideBalancer())
	m.readAndCommit(a, "first")
	b := m.start("b", kgo.ServerSideBalancer())
	if revoked := m.await("consumer", map[string]int{"a": 3, "b": 3}); revoked != 3 {
		t.Errorf("%d partitions were given up for a second member", revoked)
	}
	m.cluster.Kill(m.dial().Coordinator(0, "g"))
	c := m.start("c", kgo.ServerSideBalancer())
	if revoked := m.await("consumer", map[string]int{"a": 2, "b": 2, "c": 2}); revoked != 2 {
		t.Errorf("%d partitions were given up for a new coordinator and a third member", revoked)
	}
	a.Close()
	b.Close()
	m.await("consumer", map[string]int{"c": 6})
	m.write("t", "second")
	m.readAndCommit(c, "second")
}

func TestALiveGroupMovesBetweenTheProtocols(t *testing.T) {
	for name, balancer := range map[string]kgo.GroupBalancer{"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newTeam(t, 1, nil)
			m.write("t", "first")
			a := m.start("a", kgo.Balancers(balancer))
			m.readAndCommit(a, "first")
			b := m.start("b", kgo.Balancers(balancer))
			m.await("classic", map[string]int{"a": 3, "b": 3})

			c := m.start("c", kgo.ServerSideBalancer())
			m.await("consumer", map[string]int{"a": 2, "b": 2, "c": 2})
			a.Close()
			b.Close()
			m.await("consumer", map[string]int{"c": 6})
			m.write("t", "second")
			m.readAndCommit(c, "second")

			d := m.start("d", kgo.Balancers(balancer))
			m.await("consumer", map[string]int{"c": 3, "d": 3})
			c.Close()
			m.await("classic", map[string]int{"d": 6})
			m.write("t", "third")
			m.readAndCommit(d, "third")
		})
	}
}

func TestARegularExpressionFollowsTheTopics(t *testing.T) {
	t.Parallel()
	m := newTeam(t, 1, nil)
	a := m.start("a", kgo.ServerSideBalancer(), kgo.ConsumeRegex(), kgo.ConsumeTopics("^t[0-9]*$"), kgo.MetadataMaxAge(100*time.Millisecond))
	m.await("consumer", map[string]int{"a": 6})
	m.dial().Create(rig.Topic{Name: "t2", Partitions: 1})
	m.dial().Create(rig.Topic{Name: "other", Partitions: 1})
	m.write("t2", "later")
	m.readAndCommit(a, "later")
	admin := kadm.NewClient(a)
	if _, err := admin.CreatePartitions(rig.Context(t), 2, "t2"); err != nil {
		t.Fatal(err)
	}
	m.await("consumer", map[string]int{"a": 9})
	if _, err := admin.DeleteTopic(rig.Context(t), "t"); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, func() error {
		described := rig.Ask[*kmsg.ConsumerGroupDescribeResponse](m.dial(), &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}).Groups[0]
		if described.State != "Stable" || len(described.Members[0].Assignment.TopicPartitions) != 1 {
			return fmt.Errorf("got %+v", described)
		}
		return nil
	})
}

func (m *team) joinByHand() *kmsg.ConsumerGroupHeartbeatResponse {
	conn := m.dial()
	conn.Coordinator(0, "g")
	return rig.Ask[*kmsg.ConsumerGroupHeartbeatResponse](conn, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: "silent", SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
}

func TestAGroupsOwnSettingsHoldAcrossARestart(t *testing.T) {
	t.Parallel()
	m := newTeam(t, 1, map[string]string{
		"group.consumer.min.session.timeout.ms": "1", "group.consumer.min.heartbeat.interval.ms": "1",
		"group.consumer.session.timeout.ms": "3600000", "group.consumer.max.session.timeout.ms": "3600000",
	})
	alter := func(settings ...kmsg.AlterConfigsRequestResourceConfig) int16 {
		return rig.Ask[*kmsg.AlterConfigsResponse](m.dial(), &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g", Configs: settings},
		}}).Resources[0].ErrorCode
	}
	session := kmsg.AlterConfigsRequestResourceConfig{Name: "consumer.session.timeout.ms", Value: new("100")}
	rig.ExpectCode(t, alter(session), kerr.InvalidConfig) // below the heartbeat interval
	rig.ExpectCode(t, alter(session, kmsg.AlterConfigsRequestResourceConfig{Name: "consumer.heartbeat.interval.ms", Value: new("7")}), nil)
	m.cluster.Stop(1)
	m.cluster.Start(1)
	rig.Eventually(t, func() error {
		if joined := m.joinByHand(); joined.HeartbeatIntervalMillis != 7 {
			return fmt.Errorf("got %+v", joined)
		}
		return nil
	})
	conn := m.dial()
	rig.Eventually(t, func() error {
		if g := rig.Ask[*kmsg.ConsumerGroupDescribeResponse](conn, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}).Groups[0]; g.State != "Empty" {
			return fmt.Errorf("got %+v", g)
		}
		return nil
	})
}

func TestTheConsumerProtocolCanBeSwitchedOff(t *testing.T) {
	t.Parallel()
	rig.ExpectCode(t, newTeam(t, 1, map[string]string{"group.coordinator.rebalance.protocols": "classic"}).joinByHand().ErrorCode, kerr.UnsupportedVersion)

	m := newTeam(t, 1, nil)
	rig.ExpectCode(t, rig.Ask[*kmsg.UpdateFeaturesResponse](m.dial(), &kmsg.UpdateFeaturesRequest{
		Version: 1, TimeoutMillis: 30_000, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "group.version", UpgradeType: 2}},
	}).ErrorCode, nil)
	rig.ExpectCode(t, m.joinByHand().ErrorCode, kerr.UnsupportedVersion)
}
