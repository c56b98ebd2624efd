package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// describeTopicPartitions is Metadata in pages, with the eligible leader replicas.
func (c *conn) describeTopicPartitions(req *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponse {
	resp, image := kmsg.NewPtrDescribeTopicPartitionsResponse(), c.image()
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		cursor = *req.Cursor
	}
	var names []string
	for _, asked := range req.Topics {
		names = append(names, asked.Topic)
	}
	if cursor.Partition < 0 || req.Cursor != nil && len(names) > 0 && !slices.Contains(names, cursor.Topic) {
		for _, name := range names {
			resp.Topics = append(resp.Topics, kmsg.DescribeTopicPartitionsResponseTopic{
				ErrorCode: kerr.InvalidRequest.Code, Topic: &name, AuthorizedOperations: operationsNotAsked,
			})
		}
		return resp
	}
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name < cursor.Topic })
	for _, name := range withhold(&names, func(name string) bool { return c.may(opDescribe, aTopic, name) }) {
		resp.Topics = append(resp.Topics,
			kmsg.DescribeTopicPartitionsResponseTopic{ErrorCode: errTopicDenied.Code, Topic: &name, AuthorizedOperations: operationsNotAsked})
	}
	page := slices.Values(names)
	if len(req.Topics) == 0 {
		page = func(yield func(string) bool) {
			image.TopicsFrom(cursor.Topic)(func(topic *metadata.Topic) bool {
				return !c.permits(opDescribe, aTopic, topic.Name) || yield(topic.Name)
			})
		}
	}

	room := max(1, min(req.ResponsePartitionLimit, int32(c.Replicas.Settings().Int("max.request.partition.size.limit"))))
	for name := range page {
		var next int32
		if name == cursor.Topic {
			next = cursor.Partition
		}
		topic := image.Topic(name)
		if room > 0 {
			described := c.describePartitions(image, name, next, room)
			resp.Topics = append(resp.Topics, described)
			room -= int32(len(described.Partitions))
			if next += int32(len(described.Partitions)); topic == nil || next >= topic.NumPartitions() {
				continue
			}
		}
		resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: next}
		break
	}
	return resp
}

func (c *conn) describePartitions(image *metadata.Image, name string, first, limit int32) kmsg.DescribeTopicPartitionsResponseTopic {
	described := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic: &name, IsInternal: protocol.IsInternalTopic(name), AuthorizedOperations: c.authorizedOf(topicOperations, aTopic, name),
	}
	topic := image.Topic(name)
	if topic == nil {
		described.ErrorCode = missingTopicCode(name)
		return described
	}
	described.TopicID = topic.ID
	for index := first; index < topic.NumPartitions() && index-first < limit; index++ {
		p := topic.Partition(index)
		described.Partitions = append(described.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: index, LeaderID: c.reachableLeader(image, p), LeaderEpoch: p.LeaderEpoch,
			Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: image.OfflineReplicas(p),
			EligibleLeaderReplicas: append([]int32{}, p.ELR...), LastKnownELR: append([]int32{}, p.LastKnownELR...),
		})
	}
	return described
}
