package oracle

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestCreateTopics(t *testing.T) {
	single.eachVersion(t, kmsg.CreateTopics, func(s *side, version int16) {
		settings := topicSettingRules(version >= 5)
		try := func(label string, spec rig.Topic, rules ...rule) {
			if spec.Name == "" {
				spec.Name = s.name(strings.ReplaceAll(label, " ", "-"))
			}
			s.check(label, spec.CreateRequest(), rules...)
		}
		try("defaults", rig.Topic{}, settings...)
		try("defaults", rig.Topic{})
		try("counted", rig.Topic{Partitions: 3, Factor: 1, Config: map[string]string{"cleanup.policy": "compact, delete", "retention.ms": " 5"}},
			append(topicSettingRules(version >= 5), differs("normal-values", `Value="(5|compact,delete)"`).when(version >= 5))...)
		try("listed", rig.Topic{Replicas: [][]int32{{1}, {1}}}, settings...)
		try("counted and listed", rig.Topic{Partitions: 1, Replicas: [][]int32{{1}}})
		try("negative partitions", rig.Topic{Partitions: -2})
		try("negative factor", rig.Topic{Factor: -2})
		try("factor above the brokers", rig.Topic{Factor: 2})
		try("too many partitions", rig.Topic{Partitions: 100_001})
		try("unknown broker", rig.Topic{Replicas: [][]int32{{2}}})
		try("a broker twice", rig.Topic{Replicas: [][]int32{{1, 1}}})
		try("no replicas", rig.Topic{Replicas: [][]int32{{}}})
		try("unknown setting", rig.Topic{Config: map[string]string{"nonsense": "1"}})
		try("bad value", rig.Topic{Config: map[string]string{"retention.ms": "soon"}})
		for _, name := range []string{".", "..", "a b", "é", strings.Repeat("x", 250), "__cluster_metadata"} {
			try(fmt.Sprintf("named %.20s", name), rig.Topic{Name: name})
		}
		try("with a dot", rig.Topic{Name: s.name("a.b")}, settings...)
		try("colliding", rig.Topic{Name: s.name("a_b")})

		edit := func(label string, edit func(*kmsg.CreateTopicsRequest), rules ...rule) {
			s.check(label, with(rig.Topic{Name: s.name("edited")}.CreateRequest(), edit), rules...)
		}
		edit("no name", func(r *kmsg.CreateTopicsRequest) { r.Topics[0].Topic = "" })
		edit("no partitions", func(r *kmsg.CreateTopicsRequest) { r.Topics[0].NumPartitions = 0 })
		edit("no factor", func(r *kmsg.CreateTopicsRequest) { r.Topics[0].ReplicationFactor = 0 })
		edit("twice", func(r *kmsg.CreateTopicsRequest) { r.Topics = slices.Repeat(r.Topics, 2) })
		edit("no topics", func(r *kmsg.CreateTopicsRequest) { r.Topics = nil })
		edit("null value", func(r *kmsg.CreateTopicsRequest) {
			r.Topics[0].Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms"}}
		})
		edit("a gap in the partitions", func(r *kmsg.CreateTopicsRequest) {
			r.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: 1, Replicas: []int32{1}}}
		})
		edit("validated only", func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }, settings...)
		edit("more partitions than Kafka takes", func(r *kmsg.CreateTopicsRequest) { r.Topics[0].NumPartitions, r.ValidateOnly = 10_001, true },
			differs("partitions-per-request", `^Topics`))
		s.awaitTopic(s.name("a.b"))
		s.check("made", metadataOf(s.name("defaults"), s.name("counted"), s.name("listed"), s.name("edited")))
	})
}

func deletion(topics ...topic) *kmsg.DeleteTopicsRequest {
	req := &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000}
	for _, t := range topics {
		asked := kmsg.DeleteTopicsRequestTopic{TopicID: t.id}
		if t.name != "" {
			asked.Topic = &t.name
		}
		req.TopicNames, req.Topics = append(req.TopicNames, t.name), append(req.Topics, asked)
	}
	return req
}

func TestDeleteTopics(t *testing.T) {
	single.eachVersion(t, kmsg.DeleteTopics, func(s *side, version int16) {
		a, b := s.create(rig.Topic{Name: "a"}), s.create(rig.Topic{Name: "b"})
		s.ask(a.produce(0, plain("x")))
		s.check("twice", deletion(topic{name: a.name}, topic{name: a.name}))
		s.check("by name", deletion(topic{name: a.name}, topic{name: missing.name}, topic{name: "a b"}))
		s.check("again", deletion(topic{name: a.name}))
		s.check("none", deletion())
		s.check("neither name nor id", deletion(topic{}))
		if version >= 6 {
			s.check("name and id", deletion(b))
			s.check("an id twice", deletion(topic{id: b.id}, topic{id: b.id}))
			s.check("once by each", deletion(topic{id: b.id}, topic{name: b.name}))
			s.check("by id", deletion(topic{id: b.id}, topic{id: missing.id}))
		}
		s.await(metadataOf(a.name), `ErrorCode=UNKNOWN_TOPIC_OR_PARTITION`)
		again := s.create(rig.Topic{Name: "a"})
		s.check("the old id", a.fetch(0))
		s.check("the new topic is empty", again.fetch(0))
	})
}

func TestCreatePartitions(t *testing.T) {
	single.eachVersion(t, kmsg.CreatePartitions, func(s *side, _ int16) {
		a := s.create(rig.Topic{Name: "a", Partitions: 2})
		grow := func(name string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
			asked := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
			for _, r := range replicas {
				asked.Assignment = append(asked.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: r})
			}
			return &kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{asked}}
		}
		for _, count := range []int32{-1, 1, 2, 3} {
			s.check(fmt.Sprint("to ", count), grow(a.name, count))
		}
		s.check("unknown topic", grow(missing.name, 3))
		s.check("too few listed", grow(a.name, 5, []int32{1}))
		s.check("unknown broker", grow(a.name, 4, []int32{2}))
		s.check("a broker twice", grow(a.name, 4, []int32{1, 1}))
		s.check("no replicas", grow(a.name, 4, []int32{}))
		s.check("twice", with(grow(a.name, 9), func(r *kmsg.CreatePartitionsRequest) { r.Topics = slices.Repeat(r.Topics, 2) }))
		s.check("validated only", with(grow(a.name, 9), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
		s.check("an internal topic", with(grow(s.offsetsTopic().name, 9), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }),
			differs("internal-topics", `ErrorCode=INVALID_REQUEST`))
		s.check("listed", grow(a.name, 4, []int32{1}))
		s.await(metadataOf(a.name), `Partitions\[3\]`)
		s.check("grown", metadataOf(a.name))
	})
}

func TestMetadata(t *testing.T) {
	single.eachVersion(t, kmsg.Metadata, func(s *side, version int16) {
		a := s.create(rig.Topic{Name: "a", Partitions: 2})
		others := varies(`^Topics\[([^a]|a[^\]])`)
		s.check("one", metadataOf(a.name))
		s.check("twice", metadataOf(a.name, a.name))
		s.check("internal", metadataOf(s.offsetsTopic().name))
		s.check("all", &kmsg.MetadataRequest{}, others)
		s.check("none, or all at version 0", metadataOf(), others.when(version == 0))
		s.check("invalid names", metadataOf("a b", "", ".."))
		s.check("with operations", with(metadataOf(a.name, "a b"), func(r *kmsg.MetadataRequest) {
			r.IncludeClusterAuthorizedOperations, r.IncludeTopicAuthorizedOperations = true, true
		}))
		if version >= 4 {
			s.check("unknown", metadataOf(missing.name))
		}
		if version >= 10 {
			byID := func(label string, topics ...kmsg.MetadataRequestTopic) {
				s.check(label, &kmsg.MetadataRequest{Topics: topics})
			}
			byID("by id", kmsg.MetadataRequestTopic{TopicID: a.id}, kmsg.MetadataRequestTopic{TopicID: missing.id})
			byID("by name and id", kmsg.MetadataRequestTopic{TopicID: a.id, Topic: &missing.name})
			s.check("one by name, one by id", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: missing.id}, {Topic: &a.name}}},
				differs("names-and-ids", `^Topics\[a\]`).when(version >= 12))
		}
		creating := with(metadataOf(s.name("new")), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true })
		s.check("made on first use", creating, differs("auto-creation", `^Topics\[new\]`))
		s.awaitTopic(s.name("new"))
		s.check("made", creating)
	})
}

func TestDescribeTopicPartitions(t *testing.T) {
	single.eachVersion(t, kmsg.DescribeTopicPartitions, func(s *side, _ int16) {
		a, b := s.create(rig.Topic{Name: "a", Partitions: 3}), s.create(rig.Topic{Name: "b", Partitions: 2})
		type cursor = kmsg.DescribeTopicPartitionsRequestCursor
		page := func(label string, limit int32, from *cursor, names ...string) {
			req := partitionsOf(names...)
			req.ResponsePartitionLimit, req.Cursor = limit, from
			s.check(fmt.Sprintf("%s, limit %d", label, limit), req)
		}
		page("unknown and invalid", 10, nil, missing.name, "a b", a.name, a.name)
		for _, limit := range []int32{-1, 0, 2, 3, 4, 5} {
			page("from the start", limit, nil, b.name, a.name)
		}
		page("from inside a topic", 2, &cursor{Topic: a.name, Partition: 2}, a.name, b.name)
		page("from past a topic's end", 2, &cursor{Topic: a.name, Partition: 7}, a.name, b.name)
		page("from the second topic", 2, &cursor{Topic: b.name}, a.name, b.name)
		page("from a topic not asked for", 2, &cursor{Topic: b.name}, a.name)
		page("from a negative partition", 2, &cursor{Topic: a.name, Partition: -1}, a.name)
		page("of all topics", 3, &cursor{Topic: a.name, Partition: 1})
	})
}
