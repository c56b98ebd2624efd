package oracle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

func (m member) commit(t topic, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, LeaderEpoch: 3, Metadata: new("note")},
		}}},
	}
}

// committed asks for the offsets of these partitions, or with none, for all of the group's.
func (m member) committed(t topic, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Group: m.group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: m.group, MemberEpoch: -1}}}
	if len(partitions) > 0 {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
	}
	return req
}

func (m member) deleteOffset(t topic, partition int32) *kmsg.OffsetDeleteRequest {
	return &kmsg.OffsetDeleteRequest{Group: m.group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}},
	}}
}

func TestOffsetCommit(t *testing.T) {
	single.eachVersion(t, kmsg.OffsetCommit, func(s *side, _ int16) {
		a, simple := s.create(rig.Topic{Name: "a", Partitions: 2}), s.newGroup("simple")
		try := func(label string, req *kmsg.OffsetCommitRequest) {
			s.check(label, req)
			s.check(label+", stored", member{group: req.Group}.committed(a, 0, 1))
		}
		noted := func(note *string) *kmsg.OffsetCommitRequest {
			return with(simple.commit(a, 1, 2), func(r *kmsg.OffsetCommitRequest) { r.Topics[0].Partitions[0].Metadata = note })
		}
		try("unknown topic", simple.commit(missing, 0, 1))
		s.check("no group came of it", simple.describe())
		try("without a member", simple.commit(a, 0, 7))
		try("negative", simple.commit(a, 0, -5))
		try("unknown partition", simple.commit(a, 2, 1))
		try("too long a note", noted(new(strings.Repeat("x", 4097))))
		try("the longest note", noted(new(strings.Repeat("é", 4096))))
		try("no note", noted(nil))
		try("no topics", &kmsg.OffsetCommitRequest{Group: simple.group, Generation: -1})
		try("good, bad and twice", with(simple.commit(a, 0, 8), func(r *kmsg.OffsetCommitRequest) {
			r.Topics[0].Partitions = append(r.Topics[0].Partitions, simple.commit(a, 0, 9).Topics[0].Partitions...)
			r.Topics = append(r.Topics, simple.commit(missing, 0, 1).Topics...)
		}))
		try("a generation in a group without members", member{group: simple.group, id: "nobody", generation: 1}.commit(a, 0, 1))

		m := s.stableGroup("g", new("one"))
		try("a member", m.commit(a, 0, 1))
		try("an outsider", member{group: m.group, generation: -1}.commit(a, 0, 2))
		for i, impostor := range m.impostors() {
			s.check(fmt.Sprint("impostor ", i), impostor.commit(a, 0, 3))
		}
		second := member{group: m.group}
		secondJoined := s.startJoin("a second joins", &second, second.join("p"))
		s.await(m.describe(), `State="PreparingRebalance`)
		try("before joining again", m.commit(a, 0, 4))
		s.startJoin("the first joins again", &m, m.join("p"))()
		secondJoined()
		try("before syncing", m.commit(a, 0, 5))
	})
}

func TestOffsetFetch(t *testing.T) {
	single.eachVersion(t, kmsg.OffsetFetch, func(s *side, _ int16) {
		a, b, m := s.create(rig.Topic{Name: "a", Partitions: 2}), s.create(rig.Topic{Name: "b"}), s.newGroup("g")
		s.ask(m.commit(a, 0, 7))
		s.ask(m.commit(b, 0, 8))
		s.check("committed, not committed and unknown", m.committed(a, 0, 1, 2, 0))
		s.check("unknown topic", m.committed(missing, 0))
		s.check("all", m.committed(a))
		s.check("unknown group", member{group: "unknown"}.committed(a, 0))
		s.check("all of an unknown group", member{group: "unknown"}.committed(a))
		s.check("a nameless group", member{}.committed(a, 0))
		s.check("stable", with(m.committed(a, 0), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true }))
		s.check("as a member", with(m.committed(a, 0), func(r *kmsg.OffsetFetchRequest) { r.Groups[0].MemberID, r.Groups[0].MemberEpoch = new("x"), 1 }))
		s.check("two groups", with(m.committed(a, 0), func(r *kmsg.OffsetFetchRequest) {
			r.Groups = append(r.Groups, member{group: "unknown"}.committed(b, 0).Groups...)
		}))
		s.ask(deletion(topic{name: b.name}))
		s.await(m.committed(b, 0), `Offset=-1`)
		s.check("after a topic's deletion", m.committed(a))
	})
}

func TestOffsetDelete(t *testing.T) {
	single.eachVersion(t, kmsg.OffsetDelete, func(s *side, _ int16) {
		a, b, simple := s.create(rig.Topic{Name: "a", Partitions: 2}), s.create(rig.Topic{Name: "b"}), s.newGroup("simple")
		s.check("unknown group", simple.deleteOffset(a, 0))
		s.check("a nameless group", member{}.deleteOffset(a, 0))
		s.ask(simple.commit(a, 0, 1))
		s.check("not committed", simple.deleteOffset(a, 1))
		s.check("unknown partition", simple.deleteOffset(a, 2))
		s.check("unknown topic", simple.deleteOffset(missing, 0))
		s.check("committed", simple.deleteOffset(a, 0))
		s.check("gone", simple.committed(a, 0))
		s.check("a group that is not of consumers", s.stableGroup("connect", nil).deleteOffset(a, 0))

		consumer := s.newGroup("consumer")
		s.startJoin("a consumer joins", &consumer, with(consumer.join("p"), func(r *kmsg.JoinGroupRequest) {
			r.ProtocolType, r.Protocols[0].Metadata = "consumer", (&kmsg.ConsumerMemberMetadata{Topics: []string{a.name}}).AppendTo(nil)
		}))()
		s.check("subscribed", consumer.deleteOffset(a, 0))
		s.check("not subscribed", consumer.deleteOffset(b, 0))
	})
}
