package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

// topic is a topic on a cluster.
type topic struct {
	*cluster
	name    string
	leaders []string // the address of each partition's
	// compacted allows gaps between offsets.
	compacted bool
	readFrom  int64
}

// createTopic returns once every partition has committed one record, which means that its followers are fetching.
func (c *cluster) createTopic(ctx context.Context, partitions int, config map[string]string) (*topic, error) {
	t := c.nextTopic()
	err := retry(ctx, func(ctx context.Context) error { return t.create(ctx, partitions, len(c.Nodes), config) })
	if err != nil {
		return nil, err
	}
	return t, t.writeEach(ctx, c.Node(1), partitions)
}

// nextTopic names a topic that does not exist yet.
func (c *cluster) nextTopic() *topic {
	c.topics++
	return &topic{cluster: c, name: fmt.Sprintf("bench-%04d", c.topics)}
}

func (t *topic) create(ctx context.Context, partitions, factor int, config map[string]string) error {
	req := rig.Topic{Name: t.name, Partitions: int32(partitions), Factor: int16(factor), Config: config}.CreateRequest()
	resp, err := ask[*kmsg.CreateTopicsResponse](ctx, t.Node(1).Address, req)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

func (t *topic) describe(ctx context.Context, via *rig.Process) ([]kmsg.MetadataResponseTopicPartition, error) {
	resp, err := ask[*kmsg.MetadataResponse](ctx, via.Address, &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &t.name}}})
	if err != nil {
		return nil, err
	}
	return resp.Topics[0].Partitions, kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// findLeaders asks one node who leads.
func (t *topic) findLeaders(ctx context.Context, via *rig.Process) error {
	partitions, err := t.describe(ctx, via)
	t.leaders = make([]string, len(partitions))
	for _, p := range partitions {
		if p.Leader < 0 {
			return kerr.LeaderNotAvailable
		}
		t.leaders[p.Partition] = t.Node(int(p.Leader)).Address
	}
	return err
}

// endsRequest asks for the latest offset of each partition.
func (t *topic) endsRequest(partitions int) *kmsg.ListOffsetsRequest {
	req := &kmsg.ListOffsetsRequest{Version: 5, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: t.name}}}
	for p := range int32(partitions) {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	return req
}

func (t *topic) writeOne(ctx context.Context, via *rig.Process, partition int32) error {
	if err := t.findLeaders(ctx, via); err != nil {
		return err
	}
	resp, err := ask[*kmsg.ProduceResponse](ctx, t.leaders[partition], rig.ProduceRequest(t.name, partition, -1, encodeBatch(workload{records: 1, valueBytes: 1})))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// writeEach has a record committed in each partition, in requests of up to a thousand.
func (t *topic) writeEach(ctx context.Context, via *rig.Process, partitions int) error {
	left := make([]int32, partitions)
	for p := range left {
		left[p] = int32(p)
	}
	record := encodeBatch(workload{records: 1, valueBytes: 100})
	for giveUp := time.Now().Add(5 * time.Minute); len(left) > 0; {
		failure := t.findLeaders(ctx, via)
		byLeader := map[string][]kmsg.ProduceRequestTopicPartition{}
		var failed []int32
		for _, p := range left {
			if int(p) < len(t.leaders) && t.leaders[p] != "" {
				byLeader[t.leaders[p]] = append(byLeader[t.leaders[p]], kmsg.ProduceRequestTopicPartition{Partition: p, Records: record})
			} else {
				failed = append(failed, p)
			}
		}
		for address, all := range byLeader {
			for some := range slices.Chunk(all, 1000) {
				req := rig.ProduceRequest(t.name, 0, -1, nil)
				req.Topics[0].Partitions = some
				resp, err := ask[*kmsg.ProduceResponse](ctx, address, req)
				for i, asked := range some {
					if err != nil {
						failed, failure = append(failed, asked.Partition), err
					} else if answer := resp.Topics[0].Partitions[i]; answer.ErrorCode != 0 {
						failed, failure = append(failed, answer.Partition), kerr.ErrorForCode(answer.ErrorCode)
					}
				}
			}
		}
		if left = failed; len(left) > 0 {
			if time.Sleep(20 * time.Millisecond); time.Now().After(giveUp) || ctx.Err() != nil {
				return fmt.Errorf("%d partitions take no writes: %w", len(left), failure)
			}
		}
	}
	return nil
}

func (t *topic) delete(ctx context.Context) error {
	resp, err := ask[*kmsg.DeleteTopicsResponse](ctx, t.Node(1).Address, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{t.name}, TimeoutMillis: 30_000})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// elections returns a sum that rises with every election of a controller, or of a leader of this topic.
func (t *topic) elections(ctx context.Context) (int, error) {
	if len(t.Nodes) == 1 {
		return 0, nil
	}
	_, sum, quorumErr := t.quorum(ctx)
	partitions, err := t.describe(ctx, t.Node(1))
	for _, p := range partitions {
		sum += p.LeaderEpoch
	}
	return int(sum), errors.Join(quorumErr, err)
}

func (t *topic) configure(ctx context.Context, name, value string) error {
	resp, err := ask[*kmsg.IncrementalAlterConfigsResponse](ctx, t.Node(1).Address, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
		}},
	})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

func (t *topic) awaitInSync(ctx context.Context) error {
	return retry(ctx, func(ctx context.Context) error {
		for _, via := range t.Nodes {
			partitions, err := t.describe(ctx, via)
			if err != nil {
				return err
			}
			for _, p := range partitions {
				if len(p.ISR) < len(p.Replicas) {
					return fmt.Errorf("partition %d has the ISR %v", p.Partition, p.ISR)
				}
			}
		}
		return nil
	})
}

// fill writes that many of the batches, in turn, to each partition.
func (t *topic) fill(ctx context.Context, count int, batches ...[]byte) error {
	_, err := together(len(t.leaders), func(partition int) (int64, error) {
		client := wire.NewClient(wire.DialTCP, t.leaders[partition], "bench")
		defer client.Close()
		for i := range count {
			resp, err := client.Request(ctx, rig.ProduceRequest(t.name, int32(partition), -1, batches[i%len(batches)]))
			if err == nil {
				err = kerr.ErrorForCode(resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
			}
			if err != nil {
				return 0, err
			}
		}
		return 0, nil
	})
	return err
}
