package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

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

// The settings that throttle moves.
const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	directoryRate    = "replica.alter.log.dirs.io.max.bytes.per.second"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
)

// ThrottleMoves limits to bytesPerSecond the copying for an assignment and for the moves already under way. The
// topics must have had AddMoves.
func ThrottleMoves(ctx context.Context, c *client.Client, topics Topics, assignment Assignment, bytesPerSecond int64) error {
	involved := map[int32]bool{}
	for _, t := range topics {
		var sources, destinations []string
		for _, p := range t.Partitions {
			target, ok := assignment[protocol.TopicPartition{Topic: t.Name, Partition: p.Partition}]
			if !ok && p.Adding == nil {
				continue
			}
			for _, id := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Replicas, target)))) {
				involved[id] = true
				if pair := fmt.Sprintf("%d:%d", p.Partition, id); slices.Contains(p.Replicas, id) && !slices.Contains(p.Adding, id) {
					sources = append(sources, pair)
				} else {
					destinations = append(destinations, pair)
				}
			}
		}
		if sources != nil {
			set := map[string]string{leaderReplicas: strings.Join(sources, ","), followerReplicas: strings.Join(destinations, ",")}
			if err := AlterSettings(ctx, c, kmsg.ConfigResourceTypeTopic, t.Name, set, nil); err != nil {
				return fmt.Errorf("throttling topic %q: %w", t.Name, err)
			}
		}
	}
	rate := strconv.FormatInt(bytesPerSecond, 10)
	return alterBrokers(ctx, c, slices.Collect(maps.Keys(involved)), map[string]string{leaderRate: rate, followerRate: rate}, nil)
}

// ThrottleDirectories limits the copying between each of some brokers' own directories.
func ThrottleDirectories(ctx context.Context, c *client.Client, brokers []int32, bytesPerSecond int64) error {
	return alterBrokers(ctx, c, brokers, map[string]string{directoryRate: strconv.FormatInt(bytesPerSecond, 10)}, nil)
}

// ClearThrottles removes the throttles of some brokers and topics.
func ClearThrottles(ctx context.Context, c *client.Client, brokers []int32, topics []string) error {
	for _, topic := range topics {
		if err := AlterSettings(ctx, c, kmsg.ConfigResourceTypeTopic, topic, nil, []string{leaderReplicas, followerReplicas}); err != nil {
			return fmt.Errorf("the throttle of topic %q: %w", topic, err)
		}
	}
	return alterBrokers(ctx, c, brokers, nil, []string{leaderRate, followerRate, directoryRate})
}

// alterBrokers passes over the brokers that are down, as the source of a move often is.
func alterBrokers(ctx context.Context, c *client.Client, brokers []int32, set map[string]string, remove []string) error {
	live, err := BrokerIDs(ctx, c)
	for _, id := range live {
		if !slices.Contains(brokers, id) {
			continue
		}
		if err := AlterSettings(ctx, c, kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(id)), set, remove); err != nil {
			return fmt.Errorf("the throttle of broker %d: %w", id, err)
		}
	}
	return err
}
