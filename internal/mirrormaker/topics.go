package mirrormaker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
)

// topic is one that matches, and exists at both ends.
type topic struct {
	id                                      string // at the source
	sourcePartitions, destinationPartitions int32
	maxBatchBytes                           int32 // at the destination
}

// catalogue holds the topics to copy, in a map that is replaced and never changed.
type catalogue struct {
	topics atomic.Pointer[map[string]topic]
}

func (c *catalogue) current() map[string]topic {
	if topics := c.topics.Load(); topics != nil {
		return *topics
	}
	return nil
}

// refreshTopics brings the catalogue up to date. A topic that cannot be made is passed over, and tried again.
func (m *mirror) refreshTopics(ctx context.Context) error {
	sources, err := admin.ListTopics(ctx, m.source.Client)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	known, next := m.topics.current(), map[string]topic{}
	var destinations admin.Topics
	for _, t := range sources {
		if t.Internal || strings.HasPrefix(t.Name, "__") || !m.Topics.MatchString(t.Name) || len(t.Partitions) == 0 {
			continue
		}
		entry, ok := known[t.Name]
		if !ok || entry.id != t.ID {
			if destinations == nil {
				if destinations, err = admin.ListTopics(ctx, m.destination.Client); err != nil {
					return fmt.Errorf("the destination: %w", err)
				}
			}
			entry, err = m.adopt(ctx, t, destinations)
			if m.complain("topic "+t.Name, err); err != nil {
				continue
			}
		}
		// The destination's count stays as it was found, since a change would take a partition's records to another.
		entry.sourcePartitions = int32(len(t.Partitions))
		next[t.Name] = entry
	}
	if !maps.Equal(known, next) {
		m.topics.topics.Store(&next)
	}
	return nil
}

func (m *mirror) adopt(ctx context.Context, t admin.Topic, destinations admin.Topics) (entry topic, err error) {
	entry = topic{id: t.ID, destinationPartitions: int32(len(t.Partitions))}
	if existing, missing := destinations.Find(t.Name); missing == nil {
		entry.destinationPartitions = int32(len(existing.Partitions))
	} else if err := m.createLike(ctx, t); err != nil {
		return entry, err
	}
	if entry.destinationPartitions == 0 {
		return entry, errors.New("the destination lists none of its partitions yet")
	}
	entry.maxBatchBytes, err = admin.MaxBatchBytes(ctx, m.destination.Client, t.Name)
	return entry, err
}

// ownSettings belong to a cluster's own layout, or would alter or refuse the timestamps that are copied.
var ownSettings = []string{
	"min.insync.replicas", "min.insync.racks", "unclean.leader.election.enable", "deletion.protection", "remote.storage.enable",
	"leader.replication.throttled.replicas", "follower.replication.throttled.replicas", "message.format.version",
	"message.timestamp.type", "message.timestamp.before.max.ms", "message.timestamp.after.max.ms", "message.timestamp.difference.max.ms",
}

func (m *mirror) createLike(ctx context.Context, t admin.Topic) error {
	described, err := admin.DescribeSettings(ctx, m.source.Client, kmsg.ConfigResourceTypeTopic, t.Name)
	if err != nil {
		return err
	}
	settings := map[string]string{}
	for _, setting := range described[t.Name] {
		if setting.Source == kmsg.ConfigSourceDynamicTopicConfig && setting.Value != nil && !slices.Contains(ownSettings, setting.Name) {
			settings[setting.Name] = *setting.Value
		}
	}
	return m.create(ctx, t.Name, int32(len(t.Partitions)), settings)
}

// create makes a topic at the destination, with that cluster's default replication factor.
func (m *mirror) create(ctx context.Context, name string, partitions int32, settings map[string]string) error {
	asked := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	if m.destination.MaxVersion(kmsg.CreateTopics) < 4 { // it has no default to ask for
		brokers, err := admin.BrokerIDs(ctx, m.destination.Client)
		if err != nil {
			return err
		}
		asked.ReplicationFactor = int16(min(len(brokers), 3))
	}
	for key, value := range settings {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	if err := admin.CreateTopic(ctx, m.destination.Client, asked); err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	return nil
}
