package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

// The kinds of endpoint that DescribeCluster asks about.
const (
	brokerEndpointType     = 1
	controllerEndpointType = 2
)

func (c *conn) describeCluster(req *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	resp, image := kmsg.NewPtrDescribeClusterResponse(), c.image()
	if req.EndpointType != brokerEndpointType {
		err := protocol.Errorf(kerr.UnsupportedEndpointType, "Endpoint type %d is unknown.", req.EndpointType)
		if req.EndpointType == controllerEndpointType {
			err = protocol.Errorf(kerr.MismatchedEndpointType, "This is a broker's listener, and the request is for a controller's.")
		}
		resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
		return resp
	}
	resp.ClusterID, resp.ControllerID = image.PublicClusterID(), c.adminBroker(image)
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	for b := range image.Brokers() {
		endpoint, ok := b.Endpoint(c.Listener())
		if !ok || b.Fenced && !req.IncludeFencedBrokers {
			continue
		}
		described := kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port, IsFenced: b.Fenced}
		if b.Rack != "" {
			described.Rack = &b.Rack
		}
		resp.Brokers = append(resp.Brokers, described)
	}
	return resp
}

func (c *conn) describeLogDirs(req *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	partitions := slices.SortedFunc(slices.Values(c.heldOf(req.Topics)), func(a, b *replica.Partition) int {
		return cmp.Or(cmp.Compare(a.Name().Topic, b.Name().Topic), cmp.Compare(a.Name().Partition, b.Name().Partition))
	})
	partitions = slices.Compact(partitions)
	resp := kmsg.NewPtrDescribeLogDirsResponse()
	for _, dir := range c.DataDirs {
		described := kmsg.NewDescribeLogDirsResponseDir()
		described.Dir = dir.Path()
		totalBytes, freeBytes, err := dir.Space()
		if dir.Err() != nil || err != nil {
			described.ErrorCode = kerr.KafkaStorageError.Code
		} else {
			described.TotalBytes, described.UsableBytes = totalBytes, freeBytes
			described.Topics = describeReplicas(partitions, dir.ID())
		}
		resp.Dirs = append(resp.Dirs, described)
	}
	return resp
}

// heldOf returns this broker's replicas of the given partitions, or all its replicas for nil.
func (c *conn) heldOf(topics []kmsg.DescribeLogDirsRequestTopic) (held []*replica.Partition) {
	if topics == nil {
		return slices.Collect(c.Replicas.All())
	}
	for _, topic := range topics {
		for _, index := range topic.Partitions {
			if p, err := c.Replicas.Find(c.image().Topic(topic.Topic), index); err == nil {
				held = append(held, p)
			}
		}
	}
	return held
}

func describeReplicas(sorted []*replica.Partition, dir protocol.UUID) (topics []kmsg.DescribeLogDirsResponseDirTopic) {
	for _, p := range sorted {
		if p.Dir() != dir {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.Name().Topic {
			topics = append(topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: p.Name().Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions,
			kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Name().Partition, Size: p.Log().SizeBytes()})
	}
	return topics
}
