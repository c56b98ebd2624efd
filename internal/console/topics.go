package console

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

// topicRow is a topic with its figures. One that is not known, as when a partition has no leader, is nil.
type topicRow struct {
	admin.Topic
	Offline, UnderReplicated int
	Records, SizeBytes       *int64
	Rate                     admin.Rate
}

func newTopicRow(t admin.Topic) topicRow {
	row := topicRow{Topic: t}
	for _, p := range t.Partitions {
		if p.Leader < 0 {
			row.Offline++
		} else if p.IsUnderReplicated() {
			row.UnderReplicated++
		}
	}
	return row
}

// Factor returns the replication factor, as the first partition has it.
func (t topicRow) Factor() int { return t.Partitions[0].ReplicationFactor() }

// figures are what the brokers tell about the partitions of some topics.
type figures struct {
	starts, ends admin.Offsets
	sizes        map[protocol.TopicPartition]int64
	rates        map[string]admin.Rate
}

// measure leaves out what it cannot learn: a page is most needed when part of the cluster is down.
func measure(v *visit, topics admin.Topics) (f figures) {
	if len(topics) == 0 {
		return f
	}
	online := slices.DeleteFunc(topics.Partitions(), topics.IsOffline)
	f.starts, _ = admin.ListOffsets(v.ctx, v.client, online, admin.OffsetQuery{TimeMs: admin.Earliest})
	f.ends, _ = admin.ListOffsets(v.ctx, v.client, admin.Sorted(f.starts), admin.OffsetQuery{TimeMs: admin.Latest})
	dirs, _ := admin.Dirs(v.ctx, v.client, topics.Partitions())
	activity, _ := admin.ClusterActivity(v.ctx, v.client, admin.ActivityRequest{Topics: true})
	f.sizes, f.rates = admin.LargestReplicas(dirs), activity.Topics
	return f
}

func (f figures) describe(t admin.Topic) topicRow {
	row := newTopicRow(t)
	row.Rate, row.SizeBytes = f.rates[t.Name], total(t, f.sizes)
	if starts, ends := total(t, f.starts), total(t, f.ends); starts != nil && ends != nil {
		row.Records = new(*ends - *starts)
	}
	return row
}

func total(t admin.Topic, values map[protocol.TopicPartition]int64) *int64 {
	var sum int64
	for _, p := range t.Partitions {
		value, ok := values[protocol.TopicPartition{Topic: t.Name, Partition: p.Partition}]
		if !ok {
			return nil
		}
		sum += value
	}
	return &sum
}

func showTopics(v *visit) (any, error) {
	topics, err := admin.ListTopics(v.ctx, v.client)
	if err != nil {
		return nil, err
	}
	show := v.Field("show")
	topics = slices.DeleteFunc(topics, func(t admin.Topic) bool {
		if show == "troubled" {
			row := newTopicRow(t)
			return row.Offline+row.UnderReplicated == 0
		}
		return t.Internal && show != "all"
	})
	shown := paginate(v, "page", search(v, topics, func(t admin.Topic) string { return t.Name }))
	return mapRows(shown, measure(v, shown.Rows).describe), nil
}

type topicPage struct {
	Topic      topicRow
	Partitions list[partitionRow]
}

type partitionRow struct {
	admin.Partition
	Start, End, SizeBytes *int64
}

func (v *visit) topic() (*admin.Topic, error) {
	return admin.DescribeTopic(v.ctx, v.client, v.r.PathValue("topic"))
}

func showTopic(v *visit) (any, error) {
	t, err := v.topic()
	if err != nil {
		return nil, err
	}
	f := measure(v, admin.Topics{*t})
	return &topicPage{Topic: f.describe(*t), Partitions: mapRows(paginate(v, "page", t.Partitions), func(p admin.Partition) partitionRow {
		tp := protocol.TopicPartition{Topic: t.Name, Partition: p.Partition}
		return partitionRow{Partition: p, Start: known(f.starts, tp), End: known(f.ends, tp), SizeBytes: known(f.sizes, tp)}
	})}, nil
}

func createTopic(v *visit) (string, error) {
	partitions, err := v.number("partitions", -1, 1, math.MaxInt32)
	if err != nil {
		return "", err
	}
	replicas, err := v.number("replicas", -1, 1, math.MaxInt16)
	if err != nil {
		return "", err
	}
	topic := kmsg.CreateTopicsRequestTopic{Topic: v.Field("name"), NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	settings, err := v.pairs("settings", "=")
	if err != nil {
		return "", err
	}
	for _, setting := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting.Name, Value: &setting.Value})
	}
	return done(topicURL(topic.Topic), "topic-created"), admin.CreateTopic(v.ctx, v.client, topic)
}
