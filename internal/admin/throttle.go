package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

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
			lists := map[string]string{leaderReplicas: strings.Join(sources, ","), followerReplicas: strings.Join(destinations, ",")}
			if err := throttleReplicas(ctx, c, t.Name, lists); err != nil {
				return fmt.Errorf("throttling topic %q: %w", t.Name, err)
			}
		}
	}
	rate := strconv.FormatInt(bytesPerSecond, 10)
	return alterBrokers(ctx, c, slices.Collect(maps.Keys(involved)), map[string]string{leaderRate: rate, followerRate: rate}, nil)
}

// throttleReplicas leaves a list that is "*" as it is: that is someone's lasting choice, and covers the replicas.
func throttleReplicas(ctx context.Context, c *client.Client, topic string, lists map[string]string) error {
	settings, err := DescribeSettings(ctx, c, kmsg.ConfigResourceTypeTopic, topic)
	if maps.DeleteFunc(lists, func(key, _ string) bool { return settings[topic].Value(key) == "*" }); err != nil || len(lists) == 0 {
		return err
	}
	return AlterSettings(ctx, c, kmsg.ConfigResourceTypeTopic, topic, lists, nil)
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

// unthrottle removes the throttles that have outlived their moves, an interrupted plan's too: they would slow a
// replica that catches up after a restart. A list that is "*" stays, and so do the rates then.
func unthrottle(ctx context.Context, c *client.Client) error {
	if moves, err := ListMoves(ctx, c); err != nil || len(moves) > 0 {
		return err
	}
	topics, err := ListTopics(ctx, c)
	if err != nil {
		return err
	}
	settings, err := DescribeSettings(ctx, c, kmsg.ConfigResourceTypeTopic, topics.Names()...)
	if err != nil {
		return err
	}
	hasRemoved, areRatesWanted := false, false
	for _, topic := range topics.Names() {
		leaders, followers := settings[topic].Value(leaderReplicas), settings[topic].Value(followerReplicas)
		areRatesWanted = areRatesWanted || leaders == "*" || followers == "*"
		if strings.Trim(leaders+followers, "*") == "" {
			continue
		}
		spent := slices.DeleteFunc([]string{leaderReplicas, followerReplicas}, func(key string) bool { return settings[topic].Value(key) == "*" })
		if err := AlterSettings(ctx, c, kmsg.ConfigResourceTypeTopic, topic, nil, spent); err != nil {
			return fmt.Errorf("the throttle of topic %q: %w", topic, err)
		}
		hasRemoved = true
	}
	if !hasRemoved || areRatesWanted {
		return nil
	}
	brokers, err := BrokerIDs(ctx, c)
	return cmp.Or(err, ClearThrottles(ctx, c, brokers, nil))
}
