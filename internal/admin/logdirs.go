package admin

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// LogDirs returns a broker's directories with all their replicas.
func LogDirs(ctx context.Context, c *client.Client, broker int32) ([]kmsg.DescribeLogDirsResponseDir, error) {
	resp, err := c.Broker(int(broker)).RetriableRequest(ctx, kmsg.NewPtrDescribeLogDirsRequest())
	if err == nil {
		err = client.Refusal(resp.(*kmsg.DescribeLogDirsResponse).ErrorCode, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("the directories of broker %d: %w", broker, err)
	}
	return resp.(*kmsg.DescribeLogDirsResponse).Dirs, nil
}

// Dirs returns the directories of every live broker that answers, with the replicas of some partitions. A client that
// may not describe the cluster gets none.
func Dirs(ctx context.Context, c *client.Client, partitions []protocol.TopicPartition) (map[int32][]kmsg.DescribeLogDirsResponseDir, error) {
	if !MayDescribeCluster(ctx, c) {
		return nil, nil
	}
	topics := []kmsg.DescribeLogDirsRequestTopic{}
	for topic, indexes := range ByTopic(partitions) {
		topics = append(topics, kmsg.DescribeLogDirsRequestTopic{Topic: topic, Partitions: indexes})
	}
	return askBrokers(ctx, c, func(ctx context.Context, broker kmsg.MetadataResponseBroker) ([]kmsg.DescribeLogDirsResponseDir, error) {
		resp, err := (&kmsg.DescribeLogDirsRequest{Topics: topics}).RequestWith(ctx, c.Broker(int(broker.NodeID)))
		if err != nil {
			return nil, err
		}
		return resp.Dirs, client.Refusal(resp.ErrorCode, nil)
	})
}

// LargestReplicas returns the size of each partition's largest replica in some brokers' directories.
func LargestReplicas(brokers map[int32][]kmsg.DescribeLogDirsResponseDir) map[protocol.TopicPartition]int64 {
	all := map[protocol.TopicPartition]int64{}
	for _, dirs := range brokers {
		for _, dir := range dirs {
			for _, t := range dir.Topics {
				for _, p := range t.Partitions {
					tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
					all[tp] = max(all[tp], p.Size)
				}
			}
		}
	}
	return all
}

// Replica names a partition's copy on one broker.
type Replica struct {
	protocol.TopicPartition
	Broker int32
}

func (r Replica) String() string { return fmt.Sprintf("%s-%d", r.TopicPartition, r.Broker) }

// Location is the directory that a replica is in, and the one that it is moving to, if any.
type Location struct {
	Current, Future string
	SizeBytes       int64 // in Current
}

// Locations returns where the replicas of the live brokers are.
func Locations(ctx context.Context, c *client.Client) (map[Replica]Location, error) {
	brokers, err := BrokerIDs(ctx, c)
	if err != nil {
		return nil, err
	}
	locations := map[Replica]Location{}
	for _, broker := range brokers {
		dirs, err := LogDirs(ctx, c, broker)
		if err != nil {
			return nil, err
		}
		for _, dir := range dirs {
			for _, t := range dir.Topics {
				for _, p := range t.Partitions {
					replica := Replica{protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}, broker}
					location := locations[replica]
					if p.IsFuture {
						location.Future = dir.Dir
					} else {
						location.Current, location.SizeBytes = dir.Dir, p.Size
					}
					locations[replica] = location
				}
			}
		}
	}
	return locations, nil
}

// MoveToDirectory starts moving a replica to another directory of its broker.
func MoveToDirectory(ctx context.Context, c *client.Client, replica Replica, dir string) error {
	req := kmsg.NewPtrAlterReplicaLogDirsRequest()
	req.Dirs = []kmsg.AlterReplicaLogDirsRequestDir{{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{
		{Topic: replica.Topic, Partitions: []int32{replica.Partition}},
	}}}
	resp, err := req.RequestWith(ctx, c.Broker(int(replica.Broker)))
	if err == nil {
		err = client.Refusal(resp.Topics[0].Partitions[0].ErrorCode, nil)
	}
	if err != nil {
		return fmt.Errorf("cannot move %s on broker %d to %s: %w", replica.TopicPartition, replica.Broker, dir, err)
	}
	return nil
}

// sizes returns the size of each partition's largest replica on some brokers.
func sizes(ctx context.Context, c *client.Client, brokers []int32) (map[protocol.TopicPartition]int64, error) {
	all := map[int32][]kmsg.DescribeLogDirsResponseDir{}
	for _, id := range brokers {
		dirs, err := LogDirs(ctx, c, id)
		if err != nil {
			return nil, err
		}
		all[id] = dirs
	}
	return LargestReplicas(all), nil
}
