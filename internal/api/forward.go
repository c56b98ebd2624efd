package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/protocol"
)

// A request to the controller is tried for as long as it asks, within these bounds. The lower one is for clients
// that send a timeout of 0 and expect the change to be made.
const (
	minForwardTimeout = 2 * time.Second
	maxForwardTimeout = 15 * time.Second
)

// forward has the active controller answer an admin request.
func (c *conn) forward(req kmsg.Request) kmsg.Response {
	timeout := maxForwardTimeout
	if timed, ok := req.(kmsg.TimeoutRequest); ok {
		timeout = min(max(time.Duration(timed.Timeout())*time.Millisecond, minForwardTimeout), maxForwardTimeout)
	}
	ctx, cancel := context.WithTimeout(c.Context(), timeout)
	defer cancel()
	return c.forwardWithin(ctx, req)
}

func (c *conn) forwardWithin(ctx context.Context, req kmsg.Request) kmsg.Response {
	resp, err := c.Member.Forward(ctx, req)
	if err != nil {
		return failed(req, protocol.Errorf(kerr.RequestTimedOut,
			"No active controller answered, so the outcome is unknown. Is a majority of the controllers up? (%v)", err))
	}
	return resp
}

func (c *conn) createTopics(req *kmsg.CreateTopicsRequest) kmsg.Response {
	c.fillTopicDefaults(req)
	return c.forward(req)
}

// deleteTopics honours this broker's file, which a controller on a machine of its own does not know.
func (c *conn) deleteTopics(req *kmsg.DeleteTopicsRequest) kmsg.Response {
	if c.settings().Bool("delete.topic.enable") {
		return c.forward(req)
	}
	return failed(req, controller.DeletionDisabled(req.Version))
}

// fillTopicDefaults applies the defaults that this broker's file sets, which a controller on a machine of its own
// does not know.
func (c *conn) fillTopicDefaults(req *kmsg.CreateTopicsRequest) {
	settings := c.Replicas.Settings()
	for i := range req.Topics {
		topic := &req.Topics[i]
		if len(topic.ReplicaAssignment) > 0 {
			continue
		}
		if topic.NumPartitions == -1 && settings.IsSet("num.partitions") {
			topic.NumPartitions = int32(settings.Int("num.partitions"))
		}
		if topic.ReplicationFactor == -1 && settings.IsSet("default.replication.factor") {
			topic.ReplicationFactor = int16(settings.Int("default.replication.factor"))
		}
	}
}

// failed returns the reply that reports err for the whole of a forwarded request.
func failed(req kmsg.Request, err error) kmsg.Response {
	code, message := protocol.Code(err), protocol.Message(err)
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		return &kmsg.CreateTopicsResponse{Topics: each(req.Topics, func(t kmsg.CreateTopicsRequestTopic) kmsg.CreateTopicsResponseTopic {
			return kmsg.CreateTopicsResponseTopic{Topic: t.Topic, ErrorCode: code, ErrorMessage: message, NumPartitions: -1, ReplicationFactor: -1}
		})}
	case *kmsg.DeleteTopicsRequest:
		topics := append(req.Topics, each(req.TopicNames, func(name string) kmsg.DeleteTopicsRequestTopic {
			return kmsg.DeleteTopicsRequestTopic{Topic: &name}
		})...)
		return &kmsg.DeleteTopicsResponse{Topics: each(topics, func(t kmsg.DeleteTopicsRequestTopic) kmsg.DeleteTopicsResponseTopic {
			return kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID, ErrorCode: code, ErrorMessage: message}
		})}
	case *kmsg.CreatePartitionsRequest:
		return &kmsg.CreatePartitionsResponse{Topics: each(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) kmsg.CreatePartitionsResponseTopic {
			return kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: code, ErrorMessage: message}
		})}
	case *kmsg.AlterConfigsRequest:
		return &kmsg.AlterConfigsResponse{Resources: each(req.Resources, func(r kmsg.AlterConfigsRequestResource) kmsg.AlterConfigsResponseResource {
			return kmsg.AlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: code, ErrorMessage: message}
		})}
	case *kmsg.IncrementalAlterConfigsRequest:
		return &kmsg.IncrementalAlterConfigsResponse{Resources: each(req.Resources,
			func(r kmsg.IncrementalAlterConfigsRequestResource) kmsg.IncrementalAlterConfigsResponseResource {
				return kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: code, ErrorMessage: message}
			})}
	case *kmsg.ElectLeadersRequest:
		return &kmsg.ElectLeadersResponse{ErrorCode: code, Topics: each(req.Topics, func(t kmsg.ElectLeadersRequestTopic) kmsg.ElectLeadersResponseTopic {
			return kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p int32) kmsg.ElectLeadersResponseTopicPartition {
				return kmsg.ElectLeadersResponseTopicPartition{Partition: p, ErrorCode: code, ErrorMessage: message}
			})}
		})}
	case *kmsg.AlterPartitionAssignmentsRequest:
		return &kmsg.AlterPartitionAssignmentsResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.ListPartitionReassignmentsRequest:
		return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.DescribeQuorumRequest:
		return &kmsg.DescribeQuorumResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.UpdateFeaturesRequest:
		return &kmsg.UpdateFeaturesResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.UnregisterBrokerRequest:
		return &kmsg.UnregisterBrokerResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.AddRaftVoterRequest:
		return &kmsg.AddRaftVoterResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.RemoveRaftVoterRequest:
		return &kmsg.RemoveRaftVoterResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.UnregisterControllerRequest:
		return &kmsg.UnregisterControllerResponse{ErrorCode: code, ErrorMessage: message}
	}
	panic("no failure reply for the forwarded request " + kmsg.NameForKey(req.Key()))
}
