package oracle

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/rig"
)

type heartbeat = kmsg.ConsumerGroupHeartbeatRequest

// named is another member of the group, which has not joined.
func (m member) named(id string) member { return member{group: m.group, id: id} }

// beat says nothing new.
func (m member) beat() *heartbeat {
	return &heartbeat{Group: m.group, MemberID: m.id, InstanceID: m.instance, MemberEpoch: m.generation, RebalanceTimeoutMillis: -1}
}

func (m member) beatAt(epoch int32) *heartbeat {
	m.generation = epoch
	return m.beat()
}

// owns says everything: that the member reads a topic by range, and has these of its partitions.
func (m member) owns(t topic, partitions ...int32) *heartbeat {
	return with(m.beat(), func(r *heartbeat) {
		r.RebalanceTimeoutMillis, r.SubscribedTopicNames, r.ServerAssignor = 600_000, []string{t.name}, new("range")
		if r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}; len(partitions) > 0 {
			r.Topics = append(r.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.id, Partitions: partitions})
		}
	})
}

func (m member) describeConsumers() *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Groups: []string{m.group}}
}

// beat checks a heartbeat, and has the member take the epoch in its answer.
func (s *side) beat(label string, m *member, req *heartbeat) {
	s.t.Helper()
	if resp := s.check(label, req, varies(`^HeartbeatIntervalMillis=[1-9]`)).(*kmsg.ConsumerGroupHeartbeatResponse); resp.ErrorCode == 0 {
		m.generation = resp.MemberEpoch
	}
}

// consumerGroup returns the only member of a new group, which has all four partitions of a new topic.
func (s *side) consumerGroup(instance *string) (member, topic) {
	t, m := s.create(rig.Topic{Name: "t", Partitions: 4}), s.newGroup("g").named("a")
	m.instance = instance
	s.beat("the first joins", &m, m.owns(t))
	return m, t
}

// noteRecords notes the last value of each of a group's keys about a member, as it is stored.
func (s *side) noteRecords(label, group string, t topic) {
	offsets, values := s.offsetsTopic(), map[string]string{}
	req := with(offsets.fetch(0), func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].Partition = coordinator.PartitionFor(group, 5) })
	data := s.ask(req).(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches
	for b, rest, err := batch.Next(data); err == nil; b, rest, err = batch.Next(rest) {
		_ = b.Records(func(r *batch.Record) error {
			key := kbin.Reader{Src: r.Key}
			if kind := key.Int16(); key.String() == group && (kind == 5 || kind == 7 || kind == 8) {
				values[fmt.Sprint(kind, " ", key.String())] = fmt.Sprintf("%x", bytes.ReplaceAll(r.Value, t.id[:], make([]byte, 16)))
			}
			return nil
		})
	}
	if len(values) == 0 {
		s.t.Errorf("%s: no record of group %s is stored", label, group)
	}
	for _, key := range []string{"5 a", "7 a", "8 a", "5 b", "7 b", "8 b"} {
		s.note(label+" "+key, strings.ReplaceAll(values[key], fmt.Sprintf("%x", t.name), "<topic>"))
	}
}

// TestConsumerGroup takes a group from one member to two, to one and to none, and looks at it in every state.
func TestConsumerGroup(t *testing.T) {
	script := func(s *side, _ int16) {
		a, t := s.consumerGroup(nil)
		b := a.named("b")
		look := func(when string) {
			s.check("described "+when, a.describeConsumers())
			s.check("listed "+when, &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}}, varies(`^Groups\[Test`))
		}
		look("with one member")
		s.beat("nothing new", &a, a.beat())
		s.beat("the second joins", &b, with(b.owns(t), func(r *heartbeat) { r.RackID = new("rack") }))
		s.beat("the first is told to revoke", &a, a.beat())
		look("while revoking")
		s.noteRecords("while revoking", a.group, t)
		s.beat("the first has not yet", &a, a.owns(t, 0, 1, 2))
		s.beat("the second waits", &b, b.beat())
		before := a
		s.beat("the first has revoked", &a, a.owns(t, 0, 1))
		s.beat("it lost the reply", &a, before.owns(t, 0, 1))
		s.beat("the old epoch, with too much", &a, before.owns(t, 0, 1, 2))
		s.beat("the old epoch, with no list", &a, before.beat())
		s.beat("a later epoch", &a, a.beatAt(99))
		s.beat("the second gains", &b, b.beat())
		look("with two members")
		s.noteRecords("when stable", a.group, t)
		s.check("described as classic", a.describe())
		s.check("deleted too soon", &kmsg.DeleteGroupsRequest{Groups: []string{a.group}})
		s.beat("the first leaves", &a, a.beatAt(-1))
		look("after a leave")
		s.beat("the second takes over", &b, b.beat())
		s.beat("it joins again", &b, b.named("b").owns(t))
		s.beat("it unsubscribes", &b, with(b.beat(), func(r *heartbeat) { r.SubscribedTopicNames = []string{} }))
		s.check("an operator removes it", b.leave())
		look("when empty")
		s.check("deleted", &kmsg.DeleteGroupsRequest{Groups: []string{a.group}})
		look("when deleted")
	}
	single.eachVersion(t, kmsg.ConsumerGroupHeartbeat, script)
	single.eachVersion(t, kmsg.ConsumerGroupDescribe, script)
}

func TestRefusedConsumerHeartbeats(t *testing.T) {
	single.eachVersion(t, kmsg.ConsumerGroupHeartbeat, func(s *side, version int16) {
		a, t := s.consumerGroup(nil)
		try := func(label string, edit func(*heartbeat)) { s.check(label, with(a.named("b").owns(t), edit)) }
		try("no group", func(r *heartbeat) { r.Group = "" })
		try("a blank group", func(r *heartbeat) { r.Group = " " })
		try("an empty instance", func(r *heartbeat) { r.InstanceID = new("") })
		try("an empty rack", func(r *heartbeat) { r.RackID = new("") })
		try("no rebalance timeout", func(r *heartbeat) { r.RebalanceTimeoutMillis = -1 })
		try("no subscription", func(r *heartbeat) { r.SubscribedTopicNames = nil })
		try("no list of partitions", func(r *heartbeat) { r.Topics = nil })
		try("partitions already", func(r *heartbeat) { r.Topics = a.owns(t, 0).Topics })
		try("an unknown assignor", func(r *heartbeat) { r.ServerAssignor = new("sticky") })
		try("no member id, later", func(r *heartbeat) { r.MemberID, r.MemberEpoch = "", 1 })
		for _, epoch := range []int32{1, -1, -2, -3} {
			try(fmt.Sprint("a stranger at ", epoch), func(r *heartbeat) { r.MemberEpoch = epoch })
			try(fmt.Sprint("an unknown group at ", epoch), func(r *heartbeat) { r.Group, r.MemberEpoch = s.name("unknown"), epoch })
			try(fmt.Sprint("an unknown instance at ", epoch), func(r *heartbeat) { r.InstanceID, r.MemberEpoch = new("i"), epoch })
		}
		if version >= 1 {
			try("no member id", func(r *heartbeat) { r.MemberID = "" })
			try("a bad expression", func(r *heartbeat) { r.SubscribedTopicRegex = new("(a") })
			try("an expression of Java's", func(r *heartbeat) { r.SubscribedTopicRegex = new("(?=a)") })
		}
		s.check("the group is as it was", a.describeConsumers())
		s.check("a group of others", s.stableGroup("connect", nil).named("b").owns(t))
		if version == 0 {
			s.check("the coordinator names a member", a.named("").owns(t), varies(`^MemberID="..`), differs("quick-heartbeats", `^HeartbeatIntervalMillis=50$`))
		}
	})
}

func TestConsumerGroupDescribe(t *testing.T) {
	single.eachVersion(t, kmsg.ConsumerGroupDescribe, func(s *side, _ int16) {
		a, _ := s.consumerGroup(new("one"))
		groups := []string{a.group, s.stableGroup("classic", nil).group, "unknown", "", a.group}
		s.check("all kinds", &kmsg.ConsumerGroupDescribeRequest{Groups: groups, IncludeAuthorizedOperations: true})
		s.check("none", &kmsg.ConsumerGroupDescribeRequest{})
	})
}

func TestStaticConsumers(t *testing.T) {
	single.compare(t, func(s *side) {
		a, t := s.consumerGroup(new("one"))
		b := member{group: a.group, id: "b", instance: a.instance}
		s.beat("a second process, too soon", &b, b.owns(t))
		s.beat("it claims an epoch", &b, b.beatAt(a.generation))
		s.beat("the first goes away", &a, a.beatAt(-2))
		s.check("its place is kept", a.describeConsumers())
		s.noteRecords("while away", a.group, t)
		s.beat("the second takes over", &b, b.owns(t))
		s.check("with no new epoch", a.describeConsumers())
		s.beat("the first is fenced", &a, a.beatAt(b.generation))
		s.beat("and cannot leave", &a, a.beatAt(-1))
		s.beat("the second leaves for good", &b, b.beatAt(-1))
		s.check("empty", a.describeConsumers())
	})
}

func TestConsumerGroupsFollowTopics(t *testing.T) {
	single.compare(t, func(s *side) {
		a := s.newGroup("g").named("a")
		first := s.create(rig.Topic{Name: "x1", Partitions: 1})
		s.create(rig.Topic{Name: "x1-longer", Partitions: 1})
		// Kafka matches in the background, so the epochs depend on timing.
		settle := func(label, pattern string) {
			rig.Eventually(s.t, func() error {
				req := with(a.owns(first), func(r *heartbeat) { r.SubscribedTopicNames, r.SubscribedTopicRegex = nil, new(s.name("x")+"[0-9]") })
				resp := s.ask(req).(*kmsg.ConsumerGroupHeartbeatResponse)
				if a.generation = resp.MemberEpoch; !strings.Contains(fmt.Sprint(s.aliases.flatten(resp)), pattern) {
					return fmt.Errorf("got %+v", resp)
				}
				return nil
			})
			s.check(label, a.describeConsumers(), varies(`Epoch=`))
		}
		settle("matched", "[x1].Partitions:[0]")
		s.ask(&kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: first.name, Count: 2}}})
		settle("grown", "[x1].Partitions:[0 1]")
		s.check("an offset in a matched topic", a.deleteOffset(first, 0))
	})
}

func TestConsumerOffsets(t *testing.T) {
	// a has had 0 and 1 from its first epoch, and has given up 2 and 3 to b.
	prepare := func(s *side) (members []member, t topic) {
		a, t := s.consumerGroup(nil)
		b, first := a.named("b"), a.generation
		s.beat("the second joins", &b, b.owns(t))
		s.beat("the first is told", &a, a.beat())
		s.beat("the first revokes", &a, a.owns(t, 0, 1))
		for _, epoch := range []int32{a.generation, first, first - 1, a.generation + 1, -1} {
			members = append(members, member{a.group, a.id, nil, epoch})
		}
		return append(members, member{a.group, "nobody", nil, first}, member{a.group, "", nil, -1}, member{a.group, a.id, new("i"), a.generation}), t
	}
	for _, version := range []int16{8, 9, 10} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			single.compare(t, func(s *side) {
				s.pin(kmsg.OffsetCommit, version)
				s.pin(kmsg.OffsetFetch, version)
				members, t := prepare(s)
				for i, m := range members {
					s.check(fmt.Sprint("a kept partition by ", i), m.commit(t, 0, int64(i)))
					s.check(fmt.Sprint("a lost partition by ", i), m.commit(t, 3, int64(i)))
					s.check(fmt.Sprint("fetched by ", i), with(m.committed(t, 0, 3), func(r *kmsg.OffsetFetchRequest) {
						r.Groups[0].MemberID, r.Groups[0].MemberEpoch = &m.id, m.generation
					}))
				}
				s.check("fetched by a tool", members[0].committed(t))
				s.check("deleted while subscribed", members[0].deleteOffset(t, 0))
			})
		})
	}
	for _, version := range []int16{3, 5, 6} {
		t.Run(fmt.Sprint("txn-v", version), func(t *testing.T) {
			single.compare(t, func(s *side) {
				s.pin(kmsg.TxnOffsetCommit, version)
				p := s.newTransactor()
				s.ask(p.addGroup())
				a, b := s.newGroup("g").named("a"), s.newGroup("g").named("b")
				s.beat("the first joins", &a, a.owns(p.topic))
				first := a.generation
				s.beat("the second joins", &b, b.owns(p.topic))
				s.beat("the first revokes", &a, a.owns(p.topic, 0))
				for i, m := range []member{a, {id: "a", generation: first}, {id: "a", generation: 99}, {id: "nobody"}, {generation: -1}} {
					for partition := range int32(2) {
						s.check(fmt.Sprint(i, " commits in ", partition), with(p.writeOffset(p.topic, partition, 1), func(r *kmsg.TxnOffsetCommitRequest) {
							r.MemberID, r.Generation = m.id, m.generation
						}))
					}
				}
				s.ask(p.abort())
			})
		})
	}
}

// joinOwning is the join of a cooperative classic consumer.
func (m member) joinOwning(t topic, partitions ...int32) *kmsg.JoinGroupRequest {
	asked := kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{t.name}, Generation: -1}
	asked.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: t.name, Partitions: partitions}}
	return with(m.join("p"), func(r *kmsg.JoinGroupRequest) {
		r.ProtocolType, r.Protocols[0].Metadata = "consumer", asked.AppendTo(nil)
	})
}

func TestMigration(t *testing.T) {
	single.compare(t, func(s *side) {
		t, old := s.create(rig.Topic{Name: "t", Partitions: 4}), s.newGroup("g")
		old.instance = new("one") // which puts it first in a range
		sync := func(label string, userData []byte, partitions ...int32) {
			assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: t.name, Partitions: partitions}}, UserData: userData}
			s.check(label, with(old.sync(old), func(r *kmsg.SyncGroupRequest) {
				r.ProtocolType, r.GroupAssignment[0].MemberAssignment = new("consumer"), assignment.AppendTo(nil)
			}))
		}
		b := old.named("b")
		s.startJoin("the classic one joins", &old, old.joinOwning(t))()
		sync("it assigns with data of its own", []byte("custom"), 0, 1, 2, 3)
		s.beat("a consumer cannot join", &b, b.owns(t))
		s.startJoin("the classic one joins again", &old, old.joinOwning(t, 0, 1, 2, 3))()
		sync("it assigns plainly", nil, 0, 1, 2, 3)

		s.beat("a consumer joins", &b, b.owns(t))
		s.check("upgraded", b.describeConsumers())
		s.check("the classic one is recalled", old.heartbeat())
		s.check("it commits meanwhile", old.commit(t, 3, 1))
		s.check("it syncs too soon", with(old.sync(), func(r *kmsg.SyncGroupRequest) { r.ProtocolType = new("consumer") }))
		s.startJoin("it says what it owns", &old, old.joinOwning(t, 0, 1, 2, 3))()
		sync("it learns what to keep", nil)
		s.check("it is recalled again", old.heartbeat())
		s.startJoin("it has revoked", &old, old.joinOwning(t, 0, 1))()
		sync("it is at its target", nil)
		s.check("it is left in peace", old.heartbeat())
		s.beat("the consumer gains", &b, b.beat())
		s.check("mixed", b.describeConsumers())
		s.check("a consumer's classic heartbeat", b.heartbeat())
		s.check("another generation", member{old.group, old.id, old.instance, 1}.heartbeat())
		s.check("another protocol type", b.named("").join("p"))
		s.check("another protocol", with(b.named("").joinOwning(t), func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "q" }))

		s.beat("the consumer leaves", &b, b.beatAt(-1))
		s.check("downgraded", old.describe())
		s.check("no consumer group", b.describeConsumers())
		s.check("the classic one must join", old.heartbeat())
		s.startJoin("it leads again", &old, old.joinOwning(t, 0, 1))()
		s.check("it leaves", old.leave())

		b = old.named("b")
		s.beat("a consumer joins the empty group", &b, b.owns(t))
		s.beat("and leaves", &b, b.beatAt(-1))
		old.id = ""
		s.startJoin("a classic one joins the empty group", &old, old.joinOwning(t))()
		s.check("the offset has stayed", old.committed(t))
	})
}
