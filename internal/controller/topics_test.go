package controller

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

func TestBadTopicsGetKafkasCodes(t *testing.T) {
	w := newWorld(t, 3)
	w.must(w.create(counted("a.b", 1, 1)))
	w.kill(3)
	withCount, gap, null := assigned("x", []int32{1}), assigned("x", []int32{1}), counted("x", 1, 1, "retention.ms=1")
	withCount.NumPartitions, gap.ReplicaAssignment[0].Partition, null.Configs[0].Value = 1, 1, nil
	index := w.image.Index()
	for want, topics := range map[*kerr.Error][]kmsg.CreateTopicsRequestTopic{
		kerr.TopicAlreadyExists: {counted("a.b", 1, 1)},
		kerr.InvalidTopicException: {
			counted("", 1, 1), counted("..", 1, 1), counted("a/b", 1, 1), counted("é", 1, 1), counted("a_b", 1, 1), counted(strings.Repeat("x", 250), 1, 1),
		},
		kerr.InvalidPartitions:        {counted("x", 0, 1), counted("x", -2, 1)},
		kerr.InvalidReplicationFactor: {counted("x", 1, 0), counted("x", 0, -2), counted("x", 1, 4)},
		kerr.InvalidReplicaAssignment: {assigned("x", nil), assigned("x", []int32{1, 1}), assigned("x", []int32{9}), assigned("x", []int32{3}), gap},
		kerr.InvalidRequest:           {withCount, counted(MetadataTopic, 1, 1)},
		kerr.InvalidConfig:            {counted("x", 1, 1, "retention.ms=soon"), counted("x", 1, 1, "no.such=1"), null},
		kerr.PolicyViolation:          {counted("x", math.MaxInt32, 1)},
	} {
		for _, topic := range topics {
			if err := w.create(topic); protocol.Code(err) != want.Code || w.image.Index() != index {
				t.Errorf("%+v: got %v, want %s and no change", topic, err, want.Message)
			}
		}
	}
}

func TestValidateOnlyAndRepeatedNamesCreateNothing(t *testing.T) {
	w := newWorld(t, 3)
	req := &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{
		counted("twice", 1, 1), counted("once", -1, -1), counted("twice", 1, 1),
	}}
	for _, wantTopics := range []int{0, 1} {
		results := ask(w, w.c.CreateTopics, req).Topics
		if len(results) != 2 || results[0].ErrorCode != kerr.InvalidRequest.Code || results[1].ReplicationFactor != 3 ||
			len(results[1].Configs) == 0 || w.image.NumTopics() != wantTopics {
			t.Fatalf("got %d topics and %+v", w.image.NumTopics(), results)
		}
		req.ValidateOnly = false
	}
}

func TestTheDefaultFactorCountsFoundersThatHaveNotRegistered(t *testing.T) {
	w := newWorld(t, 0)
	w.image = metadata.Empty()
	w.commit(w.c.Found(w.image, protocol.UUID{1}, "", []Founder{{ID: 1}, {ID: 2}, {ID: 3}}))
	w.start(2)
	w.must(w.create(counted("t", 1, -1)))
	w.expect("leader=2 isr=[2]")
	w.start(1)
	w.start(3)
	w.must(w.alter(w.propose(three...)))

	w = newWorld(t, 2)
	if w.must(w.create(counted("t", 1, -1))); len(w.partition().Replicas) != 2 {
		t.Fatalf("with two brokers: %+v", w.partition())
	}
}

func spread[K comparable](counts map[K]int) int {
	values := slices.Collect(maps.Values(counts))
	return slices.Max(values) - slices.Min(values)
}

func TestPlacementIsEvenOverBrokersRacksAndDirectories(t *testing.T) {
	for _, shape := range []struct{ brokers, racks, topics, partitions int32 }{
		{3, 1, 1, 60}, {5, 1, 60, 1}, {6, 3, 1, 60}, {6, 3, 60, 1}, {4, 2, 12, 5}, {7, 1, 9, 11},
	} {
		w := newWorld(t, 0)
		for id := range shape.brokers {
			w.start(id, inRack(fmt.Sprint(id%shape.racks)), func(r *Registration) { r.Broker.Dirs = append(r.Broker.Dirs, protocol.UUID{2, byte(id)}) })
		}
		for i := range shape.topics {
			w.must(w.create(counted(fmt.Sprint("t", i), shape.partitions, 3)))
		}
		replicas, leaders, dirs, heirs := map[int32]int{}, map[int32]int{}, map[protocol.UUID]int{}, map[int32]int{}
		for topic := range w.image.Topics() {
			for _, p := range topic.Partitions() {
				racks := map[int32]bool{}
				for i, id := range p.Replicas {
					replicas[id]++
					dirs[p.Dirs[i]]++
					racks[id%shape.racks] = true
				}
				if leaders[p.Leader]++; p.Leader == 0 {
					heirs[p.Replicas[1]]++
				}
				if len(racks) != int(shape.racks) {
					t.Errorf("%+v: %v does not span the racks", shape, p.Replicas)
				}
			}
		}
		if len(leaders) != int(shape.brokers) || spread(leaders) > 1 || spread(replicas) > 2 || spread(dirs) > 2 || len(heirs) < 2 {
			t.Errorf("%+v: leaders %v, replicas %v, directories %v, heirs of broker 0 %v", shape, leaders, replicas, dirs, heirs)
		}
	}
}

func TestInternalTopicsGrowAsBrokersJoin(t *testing.T) {
	w := newWorld(t, 1)
	w.must(ask(w, w.c.EnsureInternalTopic, InternalTopic{Name: protocol.OffsetsTopic, Partitions: 6, Factor: 3}))
	for id := int32(2); id <= 4; id++ {
		w.start(id)
	}
	topic := w.image.Topic(protocol.OffsetsTopic)
	for i, p := range topic.Partitions() {
		if len(p.Replicas) != 3 || !w.image.Meets(w.image.Minimum(topic, p), p.ISR) {
			t.Fatalf("want three replicas, and commits to go on meanwhile: %+v", p)
		}
		w.must(w.alter(w.proposal(topic, i, p.Replicas...)))
	}
	if w.image.MinISR(topic) != 2 || w.image.Load(1).Preferred != 2 || w.image.Topic(topic.Name).Partition(5).Reassigning() {
		t.Fatalf("minimum %d, and broker 1 has %+v", w.image.MinISR(topic), w.image.Load(1))
	}
	w.must(ask(w, w.c.EnsureInternalTopic, InternalTopic{Name: protocol.TransactionTopic, Partitions: 1, Factor: 1}))
	w.expectNote("one replica")
}

func TestPartitionsAreAdded(t *testing.T) {
	w := newWorld(t, 3).withTopic([]int32{1, 2})
	add := func(name string, count int32, assignments ...[]int32) error {
		topic := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
		for _, replicas := range assignments {
			topic.Assignment = append(topic.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
		}
		return kerr.ErrorForCode(ask(w, w.c.CreatePartitions, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{topic}}).Topics[0].ErrorCode)
	}
	w.refused(add("none", 2), kerr.UnknownTopicOrPartition)
	w.refused(add("t", 1), kerr.InvalidPartitions)
	w.refused(add("t", math.MaxInt32), kerr.PolicyViolation)
	w.refused(add("t", 3, []int32{1, 2}), kerr.InvalidReplicaAssignment)
	w.refused(add("t", 2, []int32{1}), kerr.InvalidReplicaAssignment)
	w.must(add("t", 2, []int32{2, 3}))
	w.must(add("t", 3))
	if p := w.image.Topic("t").Partition(2); !slices.Equal(p.Replicas, []int32{3, 1}) {
		t.Fatalf("the new partition does not even the topic out: %+v", p)
	}
}

func TestDeletion(t *testing.T) {
	w := newWorld(t, 1)
	for _, name := range []string{"a", "b", "c", "d", protocol.OffsetsTopic} {
		w.must(w.create(counted(name, 1, 1)))
	}
	w.must(w.create(counted("guarded", 1, 1, "deletion.protection=true")))
	type ref = kmsg.DeleteTopicsRequestTopic
	resp := ask(w, w.c.DeleteTopics, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []ref{
		{Topic: new("a")}, {TopicID: w.image.Topic("b").ID}, {Topic: new("c")}, {Topic: new("c")}, {Topic: new("d")}, {TopicID: w.image.Topic("d").ID},
		{}, {Topic: new("none")}, {TopicID: protocol.UUID{9}}, {Topic: new(protocol.OffsetsTopic)}, {Topic: new("guarded")},
	}})
	var codes []int16
	for _, result := range resp.Topics {
		codes = append(codes, result.ErrorCode)
	}
	invalid := kerr.InvalidRequest.Code
	want := []int16{0, 0, invalid, invalid, invalid, kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, invalid, kerr.TopicDeletionDisabled.Code}
	if !slices.Equal(codes, want) || w.image.NumTopics() != 4 || w.image.Load(1).Replicas != 4 {
		t.Fatalf("got %v and %d topics, want %v and 4", codes, w.image.NumTopics(), want)
	}

	w = newWorld(t, 1, "delete.topic.enable=false").withTopic([]int32{1})
	for version, want := range map[int16]*kerr.Error{2: kerr.InvalidRequest, 3: kerr.TopicDeletionDisabled} {
		w.refused(kerr.ErrorForCode(ask(w, w.c.DeleteTopics, &kmsg.DeleteTopicsRequest{Version: version, TopicNames: []string{"t"}}).Topics[0].ErrorCode), want)
	}
}

func TestSettingsAreAlteredAndReplaced(t *testing.T) {
	const topic, broker = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker
	w := newWorld(t, 1).withTopic([]int32{1}, "retention.ms=5")
	w.refused(w.set(topic, "none", "retention.ms", "1"), kerr.UnknownTopicOrPartition)
	w.refused(w.set(topic, "a/b", "retention.ms", "1"), kerr.InvalidTopicException)
	w.refused(w.set(topic, "t", "retention.ms", "soon"), kerr.InvalidConfig)
	w.refused(w.set(broker, "one", "log.retention.ms", "1"), kerr.InvalidRequest)
	w.refused(w.set(broker, "1", "min.insync.replicas", "1"), kerr.InvalidConfig)
	w.refused(w.set(99, "t", "retention.ms", "1"), kerr.InvalidRequest)
	index, change := w.image.Index(), setting(topic, "t", "retention.ms", "1")
	ask(w, w.c.IncrementalAlterConfigs, &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: true, Resources: []kmsg.IncrementalAlterConfigsRequestResource{change}})
	twice := ask(w, w.c.IncrementalAlterConfigs, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{change, change}})
	if twice.Resources[1].ErrorCode != kerr.InvalidRequest.Code || w.image.Index() != index {
		t.Fatalf("something changed, or the repeat passed: %+v", twice)
	}

	w.must(w.set(topic, "t", "segment.ms", "60000"))
	w.must(w.set(broker, "1", "log.retention.ms", "7"))
	if len(w.image.Topic("t").Config) != 2 || w.image.BrokerConfig(1)["log.retention.ms"] != "7" || len(w.image.ClusterConfig()) != 0 {
		t.Fatal("the settings are not where they were put")
	}
	ask(w, w.c.AlterConfigs, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: topic, ResourceName: "t", Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "cleanup.policy", Value: new("compact")}}},
	}})
	if got := w.image.Topic("t").Config; !maps.Equal(got, map[string]string{"cleanup.policy": "compact"}) {
		t.Fatalf("AlterConfigs left %v", got)
	}
}

func TestAFeatureRisesOnlyOnceEveryNodeSupportsIt(t *testing.T) {
	w := newWorld(t, 1)
	newer := metadata.SupportedFeatures()
	newer[metadata.GroupFeature] = metadata.Range{Max: 2}
	update := func(name string, level int16, controllers ...Peer) error {
		decision, resp := w.c.UpdateFeatures(w.image, &kmsg.UpdateFeaturesRequest{
			FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: name, MaxVersionLevel: level}},
		}, controllers)
		w.commit(decision)
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	w.refused(update(metadata.GroupFeature, 2, Peer{Features: newer}), kerr.InvalidUpdateVersion)
	w.start(1, func(r *Registration) { r.Broker.Features = newer })
	w.refused(update(metadata.GroupFeature, 2, Peer{Features: metadata.SupportedFeatures()}), kerr.InvalidUpdateVersion)
	w.refused(update(metadata.GroupFeature, 2, Peer{}), kerr.InvalidUpdateVersion)
	w.must(update(metadata.GroupFeature, 2, Peer{Features: newer}))
	w.refused(update(metadata.GroupFeature, 0, Peer{Features: newer}), kerr.InvalidUpdateVersion)
	w.refused(update(metadata.VersionFeature, 0, Peer{Features: newer}), kerr.InvalidUpdateVersion)
	w.refused(update("no.such.version", 0), kerr.InvalidUpdateVersion)
	w.refused(w.register(1), kerr.UnsupportedVersion)
	if w.image.Features()[metadata.GroupFeature] != 2 || w.image.FeaturesEpoch() != 2 {
		t.Fatalf("got %v at epoch %d", w.image.Features(), w.image.FeaturesEpoch())
	}
}
