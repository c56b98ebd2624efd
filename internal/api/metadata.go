package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/link"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

func (c *conn) metadata(req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	if req.Version < 12 && slices.ContainsFunc(req.Topics, namesByID) {
		// Versions 10 and 11 have the field, and do not take it.
		resp := kmsg.NewPtrMetadataResponse()
		resp.Topics = each(req.Topics, func(asked kmsg.MetadataRequestTopic) kmsg.MetadataResponseTopic {
			return kmsg.MetadataResponseTopic{
				Topic: cmp.Or(asked.Topic, new("")), TopicID: asked.TopicID, ErrorCode: kerr.InvalidRequest.Code, AuthorizedOperations: operationsNotAsked,
			}
		})
		return resp
	}
	var refusals map[string]int16
	if (req.AllowAutoTopicCreation || req.Version < 4) && c.Replicas.Settings().Bool("auto.create.topics.enable") && c.image().Role() == metadata.Primary {
		refusals = c.autoCreate(req.Topics)
	}
	resp, view := kmsg.NewPtrMetadataResponse(), c.view()
	image := cmp.Or(view, c.image())
	resp.ClusterID, resp.ControllerID = new(image.PublicClusterID()), c.adminBroker(image)
	for b := range image.Brokers() {
		if described, ok := replica.DescribeBroker(b, c.Listener()); ok {
			resp.Brokers = append(resp.Brokers, described)
		}
	}
	if c.isLibrdkafka {
		resp.Brokers = append(resp.Brokers, c.formerBrokers(image)...)
	}
	if paired := image.StandbyLink(); paired != nil && c.isOperator {
		side := metadata.Side{ClusterID: image.ClusterID(), Role: paired.Pair.Role, Generation: paired.Pair.Generation}
		resp.UnknownTags.Set(protocol.LinkTag, wire.EncodeCBOR(side))
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = c.authorizedOnCluster()
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for topic := range image.Topics() {
			if c.permits(opDescribe, aTopic, topic.Name) {
				resp.Topics = append(resp.Topics, c.describeTopic(image, topic, req.Version))
			}
		}
	} else {
		resp.Topics = c.describeAsked(image, req, refusals)
	}
	for i := range resp.Topics {
		t := &resp.Topics[i]
		if t.AuthorizedOperations = operationsNotAsked; req.IncludeTopicAuthorizedOperations && t.Topic != nil && t.ErrorCode != errTopicDenied.Code {
			t.AuthorizedOperations = c.authorizedOf(topicOperations, aTopic, *t.Topic)
		}
	}
	if link.TagOrigins(image, req, resp); view == nil {
		hideLeaders(resp)
	}
	return resp
}

func namesByID(asked kmsg.MetadataRequestTopic) bool {
	return asked.Topic == nil || asked.TopicID != protocol.UUID{}
}

// adminBroker returns the broker that clients are told is the controller. Any live one takes admin requests.
func (c *conn) adminBroker(image *metadata.Image) int32 {
	if image.Broker(c.Node.ID).Active() {
		return c.Node.ID
	}
	for b := range image.Brokers() {
		if _, ok := replica.DescribeBroker(b, c.Listener()); ok && b.Active() {
			return b.ID
		}
	}
	return -1
}

func (c *conn) describeAsked(image *metadata.Image, req *kmsg.MetadataRequest, refusals map[string]int16) (topics []kmsg.MetadataResponseTopic) {
	type key struct {
		name string
		id   protocol.UUID
	}
	seen := map[key]bool{}
	for _, asked := range req.Topics {
		var topic *metadata.Topic
		var k key
		var missing kmsg.MetadataResponseTopic
		if id := protocol.UUID(asked.TopicID); namesByID(asked) {
			k, topic = key{id: id}, image.TopicByID(id)
			missing = kmsg.MetadataResponseTopic{TopicID: id, ErrorCode: kerr.UnknownTopicID.Code}
		} else {
			k, topic = key{name: *asked.Topic}, image.Topic(*asked.Topic)
			missing = kmsg.MetadataResponseTopic{
				Topic: asked.Topic, IsInternal: protocol.IsInternalTopic(k.name), ErrorCode: missingTopicCode(k.name),
			}
			if code, ok := refusals[k.name]; ok {
				missing.ErrorCode = code
			}
		}
		if seen[k] {
			continue
		}
		seen[k] = true
		switch {
		case namesByID(asked) && topic != nil && !c.may(opDescribe, aTopic, topic.Name):
			topics = append(topics, kmsg.MetadataResponseTopic{TopicID: k.id, ErrorCode: errTopicDenied.Code})
		case !namesByID(asked) && !c.may(opDescribe, aTopic, k.name):
			topics = append(topics, kmsg.MetadataResponseTopic{Topic: asked.Topic, ErrorCode: errTopicDenied.Code})
		case topic == nil:
			topics = append(topics, missing)
		default:
			topics = append(topics, c.describeTopic(image, topic, req.Version))
		}
	}
	return topics
}

func missingTopicCode(name string) int16 {
	if controller.CheckTopicName(name) != nil {
		return kerr.InvalidTopicException.Code
	}
	return kerr.UnknownTopicOrPartition.Code
}

func (c *conn) describeTopic(image *metadata.Image, topic *metadata.Topic, version int16) kmsg.MetadataResponseTopic {
	c.Describing(int(topic.NumPartitions()))
	described := kmsg.MetadataResponseTopic{
		Topic: &topic.Name, TopicID: topic.ID, IsInternal: protocol.IsInternalTopic(topic.Name),
		Partitions: make([]kmsg.MetadataResponseTopicPartition, 0, topic.NumPartitions()),
	}
	for index, p := range topic.Partitions() {
		partition := kmsg.MetadataResponseTopicPartition{
			Partition: index, Leader: c.reachableLeader(image, p), LeaderEpoch: p.LeaderEpoch,
			Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: image.OfflineReplicas(p),
		}
		switch {
		case partition.Leader != p.Leader && version >= 6:
			partition.ErrorCode = kerr.ListenerNotFound.Code
		case partition.Leader == metadata.NoLeader:
			partition.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		if version == 0 && len(partition.OfflineReplicas) > 0 {
			// Clients of version 0 fail on a replica that is not in the list of brokers.
			partition.Replicas = slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return slices.Contains(partition.OfflineReplicas, id) })
			if partition.ErrorCode == 0 {
				partition.ErrorCode = kerr.ReplicaNotAvailable.Code
			}
		}
		described.Partitions = append(described.Partitions, partition)
	}
	return described
}

// reachableLeader returns the partition's leader, or NoLeader if the clients of this listener cannot reach it.
func (c *conn) reachableLeader(image *metadata.Image, p *metadata.Partition) int32 {
	if _, ok := replica.DescribeBroker(image.Broker(p.Leader), c.Listener()); !ok {
		return metadata.NoLeader
	}
	return p.Leader
}

// pointToBrokers is a controller's answer to Metadata, for the tools that are given it as their ZooKeeper. It names
// no topic, so a client asks a broker next.
func (c *conn) pointToBrokers(*kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp, image := kmsg.NewPtrMetadataResponse(), c.image()
	resp.ClusterID = new(image.PublicClusterID())
	for b := range image.Brokers() {
		if described, ok := replica.DescribeBroker(b, b.InterBrokerListener); ok {
			resp.Brokers = append(resp.Brokers, described)
			if resp.ControllerID < 0 {
				resp.ControllerID = b.ID
			}
		}
	}
	return resp
}
