package oracle

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestPlacement(t *testing.T) {
	triple.compare(t, func(s *side) {
		a := s.create(rig.Topic{Name: "a", Replicas: [][]int32{{1, 2, 3}, {3, 1, 2}}})
		s.check("as listed", metadataOf(a.name), anyController)
		s.check("as listed", partitionsOf(a.name))
		s.check("a factor above the brokers", rig.Topic{Name: s.name("b"), Factor: 4}.CreateRequest())
		s.check("uneven replicas", rig.Topic{Name: s.name("b"), Replicas: [][]int32{{1, 2}, {1}}}.CreateRequest())

		// Kafka spreads only the leaders evenly: where its followers go is partly chance.
		var leaders, byFactor [4]int
		for _, p := range s.conn().Describe(s.create(rig.Topic{Name: "spread", Partitions: 6, Factor: 2}).name) {
			leaders[p.LeaderID]++
			byFactor[len(p.Replicas)]++
		}
		s.note("spread", struct{ Leaders, ByFactor [4]int }{leaders, byFactor})

		byDefault := s.create(rig.Topic{Name: "default"})
		s.note("the default factor", len(s.conn().Describe(byDefault.name)[0].Replicas), differs("replication-factor", `=3$`))
		s.check("the default minimum", describeConfigs(ofTopic, a.name, "min.insync.replicas"), differs("min-isr", `\[min.insync.replicas\]`))
	})
}

// awaitCommit waits until a follower of partition 0 has heard that these many records are committed.
func (s *side) awaitCommit(t topic, follower int32, records int64) {
	rig.Eventually(s.t, func() error {
		if s.via(follower).conn().Fetch(rig.FetchRequest(t.name, 0)).HighWatermark != records {
			return errors.New("the follower has not heard of the commit")
		}
		return nil
	})
}

// checkAtEachVersion is for a request that changes nothing.
func (s *side) checkAtEachVersion(label string, req kmsg.Request, rules ...rule) {
	key := kmsg.Key(req.Key())
	for _, version := range s.pair.shared[key] {
		s.pin(key, version)
		s.check(label, req, rules...)
	}
}

func TestNotTheLeader(t *testing.T) {
	triple.compare(t, func(s *side) {
		a := s.create(rig.Topic{Name: "a", Replicas: [][]int32{{1, 2}}, Config: keepForever})
		s.ask(a.produce(0, plain("x")))
		s.awaitCommit(a, 2, 1)
		for _, req := range []kmsg.Request{a.produce(0, plain("y")), a.fetch(0), a.listOffsets(0, -1), a.endOfEpoch(0, 0, -1)} {
			s.via(2).checkAtEachVersion("a follower", req)
			s.via(3).checkAtEachVersion("no replica", req)
		}
	})
}

func TestReadFromTheNearestRack(t *testing.T) {
	triple.compare(t, func(s *side) {
		a := s.create(rig.Topic{Name: "a", Replicas: [][]int32{{1, 2}}, Config: keepForever})
		s.ask(a.produce(0, plain("x")))
		from := func(rack string) *kmsg.FetchRequest {
			return with(a.fetch(0), func(r *kmsg.FetchRequest) { r.Rack = rack })
		}
		s.check("the leader's", from("rack-1"))
		s.check("one with no replica", from("rack-3"))
		s.check("a follower's", from("rack-2"), differs("nearest-rack", `PreferredReadReplica=2|RecordBatches`))
	})
}

func TestNotTheCoordinator(t *testing.T) {
	triple.compare(t, func(s *side) {
		a, m := s.create(rig.Topic{Name: "a"}), member{group: s.name("g"), generation: -1}
		offsets := s.offsetsTopic()
		coordinator := s.ask(findCoordinator(m.group)).(*kmsg.FindCoordinatorResponse).Coordinators[0].NodeID
		s.note("the offsets' factor", len(s.conn().Describe(offsets.name)[0].Replicas))
		s.via(coordinator%3 + 1)
		for _, req := range []kmsg.Request{
			m.join("p"), m.sync(), m.heartbeat(), m.leave(), m.describe(), m.commit(a, 0, 1), m.committed(a, 0), m.committed(a),
			m.deleteOffset(a, 0), &kmsg.DeleteGroupsRequest{Groups: []string{m.group}},
		} {
			s.checkAtEachVersion("elsewhere", req)
		}
	})
}

func (t topic) reassign(partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 30_000, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: t.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}},
	}}
}

func (t topic) reassignments(partitions ...int32) *kmsg.ListPartitionReassignmentsRequest {
	return &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: t.name, Partitions: partitions}}}
}

func (t topic) elect(kind int8, partitions ...int32) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{ElectionType: kind, TimeoutMillis: 30_000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: t.name, Partitions: partitions}}}
}

const preferred, unclean = 0, 1

func TestReassignment(t *testing.T) {
	triple.eachVersion(t, kmsg.AlterPartitionAssignments, func(s *side, _ int16) {
		a := s.create(rig.Topic{Name: "a", Replicas: [][]int32{{1, 2}}, Config: keepForever})
		s.ask(a.produce(0, plain("x")))
		s.check("unknown topic", missing.reassign(0, []int32{1}))
		s.check("unknown partition", a.reassign(1, []int32{1}))
		s.check("unknown broker", a.reassign(0, []int32{1, 9}))
		s.check("a broker twice", a.reassign(0, []int32{1, 1}))
		s.check("no replicas", a.reassign(0, []int32{}))
		s.check("nothing to cancel", a.reassign(0, nil))
		s.check("no change", a.reassign(0, []int32{1, 2}))
		s.check("none in progress", a.reassignments(0, 1))
		s.check("none of an unknown topic", missing.reassignments(0))
		s.check("none at all", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000})
		s.check("moved", a.reassign(0, []int32{3, 2}))
		s.via(3).await(partitionsOf(a.name), `Replicas=\[3 2\]`, `LeaderID=3`)
		s.await(a.listOffsets(0, -1), `Offset=1$`)
		s.check("after the move", partitionsOf(a.name))
		s.check("the records moved", a.fetch(0))
		s.check("another factor", with(a.reassign(0, []int32{3}), func(r *kmsg.AlterPartitionAssignmentsRequest) { r.AllowReplicationFactorChange = false }))
	})
}

func TestElectLeaders(t *testing.T) {
	triple.eachVersion(t, kmsg.ElectLeaders, func(s *side, _ int16) {
		a := s.create(rig.Topic{Name: "a", Replicas: [][]int32{{1, 2}}, Config: keepForever})
		s.ask(a.produce(0, plain("x")))
		s.check("not needed, and unknown", a.elect(preferred, 0, 1))
		s.check("unclean, not needed", a.elect(unclean, 0))
		s.check("unknown kind", a.elect(9, 0))
		s.check("unknown topic", missing.elect(preferred, 0))
		s.check("no partitions", a.elect(preferred))
		s.ask(a.reassign(0, []int32{2, 1}))
		s.check("elected", a.elect(preferred, 0))
		s.via(2).await(a.listOffsets(0, -1), `Offset=1$`)
		s.await(partitionsOf(a.name), `LeaderID=2`)
		s.check("the new leader", partitionsOf(a.name))
		s.ask(a.produce(0, plain("y")))
		s.check("both epochs", a.fetch(0))
		s.check("the old epoch", a.fetchWith(func(p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = 0 }))
		s.check("diverged", a.fetchWith(func(p *kmsg.FetchRequestTopicPartition) { p.LastFetchedEpoch, p.FetchOffset = 0, 2 }))
		s.check("the end of the old epoch", a.endOfEpoch(0, 0, -1))
		s.check("asked in the old epoch", a.endOfEpoch(0, 0, 0))
		s.check("the start", a.listOffsets(0, -2))
		s.check("all", &kmsg.ElectLeadersRequest{TimeoutMillis: 30_000}, varies(`^Topics\[(Test|__)`))
	})
}

func TestABrokerStops(t *testing.T) {
	triple.compare(t, func(s *side) {
		strict := s.create(rig.Topic{Name: "strict", Replicas: [][]int32{{3, 1}}, Config: map[string]string{"min.insync.replicas": "2", "retention.ms": "-1"}})
		lone := s.create(rig.Topic{Name: "lone", Replicas: [][]int32{{3}}})
		moving := s.create(rig.Topic{Name: "moving", Replicas: [][]int32{{1, 2}}})
		s.via(3).ask(strict.produce(0, plain("x")))
		s.awaitCommit(strict, 1, 1)
		s.cluster.Node(3).Terminate()
		defer func() {
			if err := s.cluster.Start(s.t.Context(), 3); err != nil {
				s.t.Fatal(err)
			}
			s.await(partitionsOf(strict.name, lone.name), `strict.*ISR=\[. .\]`, `lone.*LeaderID=3`)
		}()
		fenced := &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true}
		s.await(fenced, `IsFenced=true`)
		s.await(describeQuorum("__cluster_metadata", 0), `LeaderID=[12]`)
		s.await(strict.listOffsets(0, -1), `ErrorCode=NONE`)
		s.check("fenced", fenced, anyController)
		s.check("partitions", partitionsOf(strict.name, lone.name), differs("last-known-elr", `lone.*LastKnownELR=\[\]`))
		s.checkAtEachVersion("partitions", metadataOf(strict.name, lone.name), anyController)
		s.check("below the minimum", strict.produce(0, plain("y")))
		s.check("below the minimum, acks=1", with(strict.produce(0, plain("y")), func(r *kmsg.ProduceRequest) { r.Acks = 1 }))
		s.check("which is not shown yet", strict.fetch(0))
		s.check("no leader", lone.produce(0, plain("x")))
		s.check("no leader", lone.fetch(0))
		s.check("the preferred leader is away", strict.elect(preferred, 0))
		s.check("no replica runs", lone.elect(unclean, 0))
		s.check("a factor above the running brokers", with(rig.Topic{Name: s.name("three"), Factor: 3}.CreateRequest(), func(r *kmsg.CreateTopicsRequest) {
			r.ValidateOnly = true
		}), append(topicSettingRules(true), differs("min-isr", `\[min.insync.replicas\].Value="2"`))...)
		s.check("only on the stopped broker", rig.Topic{Name: s.name("away"), Replicas: [][]int32{{3}}}.CreateRequest())

		s.check("a move that cannot finish", moving.reassign(0, []int32{3, 1}))
		s.check("in progress", moving.reassignments(0))
		s.check("cancelled", moving.reassign(0, nil))
		s.check("no longer in progress", moving.reassignments(0))
	})
}
