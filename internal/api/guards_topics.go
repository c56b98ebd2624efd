package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
)

// mayCreate reports whether the caller may create a topic.
func (c *conn) mayCreate(topic string) bool {
	return c.permits(opCreate, theCluster, auth.ClusterName) || c.may(opCreate, aTopic, topic)
}

func guardCreateTopics(c *conn, req *kmsg.CreateTopicsRequest, answer func() *kmsg.CreateTopicsResponse) *kmsg.CreateTopicsResponse {
	denied := &kmsg.CreateTopicsRequest{Topics: withhold(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) bool { return c.mayCreate(t.Topic) })}
	resp := answer()
	for i := range resp.Topics {
		if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.permits(opDescribeConfigs, aTopic, t.Topic) {
			t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = errTopicDenied.Code, t.Configs[:0], -1, -1
		}
	}
	resp.Topics = append(resp.Topics, failed(denied, errTopicDenied).(*kmsg.CreateTopicsResponse).Topics...)
	return resp
}

func guardDeleteTopics(c *conn, req *kmsg.DeleteTopicsRequest, answer func() *kmsg.DeleteTopicsResponse) *kmsg.DeleteTopicsResponse {
	if c.permits(opDelete, theCluster, auth.ClusterName) {
		return answer()
	}
	var refused []kmsg.DeleteTopicsResponseTopic
	passes := func(asked kmsg.DeleteTopicsRequestTopic) bool {
		name, err := c.judgeDeletion(asked)
		if err != nil {
			refused = append(refused,
				kmsg.DeleteTopicsResponseTopic{Topic: name, TopicID: asked.TopicID, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
		}
		return err == nil
	}
	withhold(&req.Topics, passes)
	withhold(&req.TopicNames, func(name string) bool { return passes(kmsg.DeleteTopicsRequestTopic{Topic: &name}) })
	resp := answer()
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

// judgeDeletion returns, with a refusal, the name that the reply may show.
func (c *conn) judgeDeletion(asked kmsg.DeleteTopicsRequestTopic) (*string, error) {
	topic, name := c.image().TopicByID(asked.TopicID), asked.Topic
	switch {
	case (name != nil) != protocol.UUID(asked.TopicID).IsZero():
		return nil, nil // the controller refuses both a name and an id, and neither
	case name != nil:
		topic = c.image().Topic(*name)
	case topic == nil:
		return nil, kerr.UnknownTopicID
	default:
		name = &topic.Name
	}
	switch {
	case c.may(opDelete, aTopic, *name):
		return nil, nil
	case !c.permits(opDescribe, aTopic, *name):
		return asked.Topic, errTopicDenied
	case topic == nil:
		return name, kerr.UnknownTopicOrPartition
	}
	return name, errTopicDenied
}

func guardCreatePartitions(c *conn, req *kmsg.CreatePartitionsRequest, answer func() *kmsg.CreatePartitionsResponse) *kmsg.CreatePartitionsResponse {
	denied := &kmsg.CreatePartitionsRequest{
		Topics: withhold(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) bool { return c.may(opAlter, aTopic, t.Topic) }),
	}
	resp := answer()
	resp.Topics = append(resp.Topics, failed(denied, errTopicDenied).(*kmsg.CreatePartitionsResponse).Topics...)
	return resp
}

func guardListOffsets(c *conn, req *kmsg.ListOffsetsRequest, answer func() *kmsg.ListOffsetsResponse) *kmsg.ListOffsetsResponse {
	denied := withhold(&req.Topics, func(t kmsg.ListOffsetsRequestTopic) bool { return c.may(opDescribe, aTopic, t.Topic) })
	resp := answer()
	for _, t := range denied {
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
				return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: errTopicDenied.Code, Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			})})
	}
	return resp
}

func guardEpochs(c *conn, req *kmsg.OffsetForLeaderEpochRequest, answer func() *kmsg.OffsetForLeaderEpochResponse) *kmsg.OffsetForLeaderEpochResponse {
	if c.permits(opClusterAction, theCluster, auth.ClusterName) {
		return answer()
	}
	denied := withhold(&req.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) bool { return c.may(opDescribe, aTopic, t.Topic) })
	resp := answer()
	for _, t := range denied {
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) kmsg.OffsetForLeaderEpochResponseTopicPartition {
				return kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: errTopicDenied.Code, LeaderEpoch: -1, EndOffset: -1}
			})})
	}
	return resp
}

func guardDeleteRecords(c *conn, req *kmsg.DeleteRecordsRequest, answer func() *kmsg.DeleteRecordsResponse) *kmsg.DeleteRecordsResponse {
	denied := withhold(&req.Topics, func(t kmsg.DeleteRecordsRequestTopic) bool { return c.may(opDelete, aTopic, t.Topic) })
	resp := answer()
	for _, t := range denied {
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
				return kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: errTopicDenied.Code, LowWatermark: -1}
			})})
	}
	return resp
}
