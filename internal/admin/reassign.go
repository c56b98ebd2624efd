package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Assignment gives the replicas of some partitions, the preferred leader first.
type Assignment map[protocol.TopicPartition][]int32

// Spread places the topics' partitions on some brokers, given with their racks. A partition's replicas go to
// different racks as far as there are any, then to the brokers with the fewest, then to where they already are.
func Spread(topics Topics, racks map[int32]string) (Assignment, error) {
	assignment, replicas, leaders := Assignment{}, map[int32]int{}, map[int32]int{}
	for _, t := range topics {
		for _, p := range t.Partitions {
			if p.ReplicationFactor() > len(racks) {
				return nil, fmt.Errorf("topic %q has %d replicas of each partition, too many for %d brokers", t.Name, p.ReplicationFactor(), len(racks))
			}
			var chosen []int32
			free, inRack := slices.Sorted(maps.Keys(racks)), map[string]int{}
			for range p.ReplicationFactor() {
				best := slices.MinFunc(free, func(a, b int32) int {
					return cmp.Or(inRack[racks[a]]-inRack[racks[b]], replicas[a]-replicas[b], slices.Index(p.Replicas, b)-slices.Index(p.Replicas, a))
				})
				chosen, free = append(chosen, best), slices.DeleteFunc(free, func(id int32) bool { return id == best })
				inRack[racks[best]]++
				replicas[best]++
			}
			slices.SortStableFunc(chosen, func(a, b int32) int { return leaders[a] - leaders[b] })
			leaders[chosen[0]]++
			assignment[protocol.TopicPartition{Topic: t.Name, Partition: p.Partition}] = chosen
		}
	}
	return assignment, nil
}

// Move is a reassignment under way.
type Move struct {
	Replicas, Adding, Removing []int32
}

// ListMoves returns the reassignments under way.
func ListMoves(ctx context.Context, c *client.Client) (map[protocol.TopicPartition]Move, error) {
	resp, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	moves := map[protocol.TopicPartition]Move{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			moves[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = Move{p.Replicas, orEmpty(p.AddingReplicas), orEmpty(p.RemovingReplicas)}
		}
	}
	return moves, client.Refusal(resp.ErrorCode, resp.ErrorMessage)
}

// Reassign starts moving partitions. Nil replicas cancel a partition's move.
func Reassign(ctx context.Context, c *client.Client, assignment Assignment) error {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	for topic, ids := range ByTopic(Sorted(assignment)) {
		t := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: topic}
		for _, id := range ids {
			replicas := assignment[protocol.TopicPartition{Topic: topic, Partition: id}]
			t.Partitions = append(t.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: id, Replicas: replicas})
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return err
	}
	failures := []error{client.Refusal(resp.ErrorCode, resp.ErrorMessage)}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := client.Refusal(p.ErrorCode, p.ErrorMessage); err != nil {
				failures = append(failures, fmt.Errorf("%s-%d: %w", t.Topic, p.Partition, err))
			}
		}
	}
	return errors.Join(failures...)
}
