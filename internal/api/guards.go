package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds what the guards share, and those of the requests about topics and settings. A topic's name is judged
// before it is looked up, so a refusal does not tell whether the topic exists.

var (
	errTopicDenied       = kerr.TopicAuthorizationFailed
	errGroupDenied       = kerr.GroupAuthorizationFailed
	errTransactionDenied = kerr.TransactionalIDAuthorizationFailed
	errClusterDenied     = kerr.ClusterAuthorizationFailed
)

// by is the access of a request that is judged item by item.
func by[Request kmsg.Request, Response kmsg.Response](judge func(c *conn, req Request, answer func() Response) Response) access {
	return access{guard: func(c *conn, req kmsg.Request, answer func() kmsg.Response) kmsg.Response {
		return judge(c, req.(Request), func() Response { return answer().(Response) })
	}}
}

// withhold takes the items that may not pass out of a request's list, and returns them. An empty list stays apart
// from a null one.
func withhold[Item any](items *[]Item, passes func(Item) bool) (withheld []Item) {
	*items = slices.DeleteFunc(*items, func(item Item) bool {
		if passes(item) {
			return false
		}
		withheld = append(withheld, item)
		return true
	})
	return withheld
}

// withholdTopics is withhold for topics that are named or, with byID, given by id. It returns each with its error. An id
// that is unknown is withheld too, since a topic could have it by the time of the answer.
func withholdTopics[Item any](c *conn, items *[]Item, operation kmsg.ACLOperation, byID bool, identify func(Item) (string, protocol.UUID)) (refused []refusedItem[Item]) {
	withhold(items, func(item Item) bool {
		name, id := identify(item)
		if byID {
			topic := c.image().TopicByID(id)
			if topic == nil {
				refused = append(refused, refusedItem[Item]{item, kerr.UnknownTopicID.Code})
				return false
			}
			name = topic.Name
		}
		if c.may(operation, aTopic, name) {
			return true
		}
		refused = append(refused, refusedItem[Item]{item, errTopicDenied.Code})
		return false
	})
	return refused
}

type refusedItem[Item any] struct {
	item Item
	code int16
}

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

// judgeSettings returns the refusal, if any, of an operation on a resource's settings.
func (c *conn) judgeSettings(operation kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) error {
	resource, refusal := theCluster, errClusterDenied
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		resource, refusal = aTopic, errTopicDenied
	case kmsg.ConfigResourceTypeGroupConfig:
		resource, refusal = aGroup, errGroupDenied
	default:
		name = auth.ClusterName
	}
	if c.may(operation, resource, name) {
		return nil
	}
	return refusal
}

func guardDescribeConfigs(c *conn, req *kmsg.DescribeConfigsRequest, answer func() *kmsg.DescribeConfigsResponse) *kmsg.DescribeConfigsResponse {
	var refused []kmsg.DescribeConfigsResponseResource
	withhold(&req.Resources, func(r kmsg.DescribeConfigsRequestResource) bool {
		err := c.judgeSettings(opDescribeConfigs, r.ResourceType, r.ResourceName)
		if err != nil {
			refused = append(refused, kmsg.DescribeConfigsResponseResource{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			})
		}
		return err == nil
	})
	resp := answer()
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

// mayAlterSettings adds to refused if the caller may not.
func (c *conn) mayAlterSettings(kind kmsg.ConfigResourceType, name string, refused *[]kmsg.AlterConfigsResponseResource) bool {
	err := c.judgeSettings(opAlterConfigs, kind, name)
	if err != nil {
		*refused = append(*refused,
			kmsg.AlterConfigsResponseResource{ResourceType: kind, ResourceName: name, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return err == nil
}

func guardAlterConfigs(c *conn, req *kmsg.AlterConfigsRequest, answer func() *kmsg.AlterConfigsResponse) *kmsg.AlterConfigsResponse {
	var refused []kmsg.AlterConfigsResponseResource
	withhold(&req.Resources, func(r kmsg.AlterConfigsRequestResource) bool {
		return c.mayAlterSettings(r.ResourceType, r.ResourceName, &refused)
	})
	resp := answer()
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

func guardIncrementalConfigs(c *conn, req *kmsg.IncrementalAlterConfigsRequest, answer func() *kmsg.IncrementalAlterConfigsResponse) *kmsg.IncrementalAlterConfigsResponse {
	var refused []kmsg.AlterConfigsResponseResource
	withhold(&req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) bool {
		return c.mayAlterSettings(r.ResourceType, r.ResourceName, &refused)
	})
	resp := answer()
	for _, r := range refused {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(r))
	}
	return resp
}
