package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// failed returns the reply that reports err for the whole of a request that is forwarded, or that needs a right on
// the cluster.
func failed(req kmsg.Request, err error) kmsg.Response {
	code, message := protocol.Code(err), protocol.Message(err)
	switch req := req.(type) {
	case *wire.Private:
		return cluster.Refusal(req, err)
	case *kmsg.CreateTopicsRequest:
		return &kmsg.CreateTopicsResponse{Topics: each(req.Topics, func(t kmsg.CreateTopicsRequestTopic) kmsg.CreateTopicsResponseTopic {
			return kmsg.CreateTopicsResponseTopic{
				Topic: t.Topic, ErrorCode: code, ErrorMessage: message, NumPartitions: -1, ReplicationFactor: -1, Configs: []kmsg.CreateTopicsResponseTopicConfig{},
			}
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
	case *kmsg.DescribeACLsRequest:
		return &kmsg.DescribeACLsResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.CreateACLsRequest:
		return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}, len(req.Creations))}
	case *kmsg.DeleteACLsRequest:
		return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}, len(req.Filters))}
	case *kmsg.DescribeUserSCRAMCredentialsRequest:
		return &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: code, ErrorMessage: message, Results: each(req.Users,
			func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) kmsg.DescribeUserSCRAMCredentialsResponseResult {
				return kmsg.DescribeUserSCRAMCredentialsResponseResult{User: u.Name, ErrorCode: code, ErrorMessage: message}
			})}
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		users := slices.Concat(each(req.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
			each(req.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name }))
		slices.Sort(users)
		return &kmsg.AlterUserSCRAMCredentialsResponse{Results: each(slices.Compact(users), func(user string) kmsg.AlterUserSCRAMCredentialsResponseResult {
			return kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code, ErrorMessage: message}
		})}
	case *kmsg.DescribeClientQuotasRequest:
		return &kmsg.DescribeClientQuotasResponse{ErrorCode: code, ErrorMessage: message}
	case *kmsg.AlterClientQuotasRequest:
		return &kmsg.AlterClientQuotasResponse{Entries: each(req.Entries, func(e kmsg.AlterClientQuotasRequestEntry) kmsg.AlterClientQuotasResponseEntry {
			return controller.QuotaOutcome(e, err)
		})}
	case *kmsg.AlterReplicaLogDirsRequest:
		return answerMoves(req, func(string, int32, string) error { return err })
	case *kmsg.DescribeLogDirsRequest:
		return &kmsg.DescribeLogDirsResponse{ErrorCode: code}
	case *kmsg.DescribeClusterRequest:
		return &kmsg.DescribeClusterResponse{ErrorCode: code, ErrorMessage: message, EndpointType: brokerEndpointType, ControllerID: -1, ClusterAuthorizedOperations: operationsNotAsked}
	case *kmsg.ListConfigResourcesRequest:
		return &kmsg.ListConfigResourcesResponse{ErrorCode: code}
	case *kmsg.AlterPartitionRequest:
		return &kmsg.AlterPartitionResponse{ErrorCode: code}
	}
	panic("no failure reply for the request " + kmsg.NameForKey(req.Key()))
}
