package api

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// GroupsOptions is what the group coordinator needs from its node.
type GroupsOptions struct {
	Image    func() *metadata.Image
	Settings func() *config.Values
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Caller is the client that sent a request.
type Caller struct {
	ClientID string
	Host     string // its address, without the port
}

// javaHost is the client's address as Java prints one.
func (c Caller) javaHost() string { return "/" + strings.TrimPrefix(c.Host, "/") }

// Groups serves the requests of groups. Each method blocks until the reply is known or its context ends,
// and keeps none of the request's bytes, though the reply may refer to them.
type Groups struct {
	published func() *metadata.Image
	settings  func() *config.Values
	applied   atomic.Pointer[metadata.Image]
	runtime   *coordinator.Runtime[*group.Machine]
}

// NewGroups returns a group coordinator that leads no partition yet.
func NewGroups(options GroupsOptions) *Groups {
	g := &Groups{published: options.Image, settings: options.Settings}
	g.runtime = coordinator.New(coordinator.Options[*group.Machine]{
		Name:       "group",
		NewMachine: g.NewMachine,
		Settings: func() coordinator.Settings {
			values := options.Settings()
			return coordinator.Settings{
				CommitTimeout: values.Duration("offsets.commit.timeout.ms"),
				Codec:         batch.Codec(values.Int("offsets.topic.compression.codec")),
			}
		},
		Logger:  options.Logger,
		Metrics: options.Metrics,
	})
	return g
}

// NewMachine returns a machine that has replayed nothing.
func (g *Groups) NewMachine() *group.Machine {
	return group.New(groupSettings(g.settings()), groupsCluster{g}, randomMemberSuffix)
}

func groupSettings(values *config.Values) group.Settings {
	return group.Settings{
		InitialRebalanceDelay:  values.Duration("group.initial.rebalance.delay.ms"),
		MinSessionTimeout:      values.Duration("group.min.session.timeout.ms"),
		MaxSessionTimeout:      values.Duration("group.max.session.timeout.ms"),
		MaxSize:                values.Int("group.max.size"),
		MaxMetadataBytes:       values.Int("offset.metadata.max.bytes"),
		Retention:              values.Duration("offsets.retention.minutes"),
		RetentionCheckInterval: values.Duration("offsets.retention.check.interval.ms"),
		Consumer:               consumerSettings(values),
	}
}

// randomMemberSuffix has the shape of a UUID, as in Kafka's member ids, which some tools take apart.
func randomMemberSuffix() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // crypto/rand does not fail
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// Lead makes this broker the coordinator of the groups in one partition of __consumer_offsets.
func (g *Groups) Lead(index int32, partition coordinator.Partition, leaderEpoch int32) {
	g.runtime.Lead(index, partition, leaderEpoch)
}

// Resign undoes Lead.
func (g *Groups) Resign(index int32) { g.runtime.Resign(index) }

// Close resigns every partition.
func (g *Groups) Close() { g.runtime.Close() }

// Commits yields every offset of the groups that are coordinated here.
func (g *Groups) Commits(yield func(group string, tp protocol.TopicPartition, offset int64)) {
	g.runtime.Peek(func(m *group.Machine) { m.EachCommit(yield) })
}

// Apply has the groups follow the topics that a change of metadata has made, grown or deleted. It does not block.
// It must come before the calls of Lead that the same change causes.
func (g *Groups) Apply(delta *metadata.Delta) {
	g.applied.Store(delta.After)
	deleted := map[string]protocol.UUID{}
	var changed []string
	for _, change := range delta.Topics {
		switch {
		case change.After == nil:
			deleted[change.Before.Name], changed = change.Before.ID, append(changed, change.Before.Name)
		case change.Before == nil || change.Before.NumPartitions() != change.After.NumPartitions():
			changed = append(changed, change.After.Name)
		}
	}
	if len(deleted) > 0 {
		g.runtime.Post(func(m *group.Machine, s *coordinator.Step) { m.TopicsDeleted(s, deleted) })
	}
	if len(changed) > 0 {
		g.runtime.Post(func(m *group.Machine, s *coordinator.Step) { m.TopicsChanged(s, changed) })
	}
}

// image is never older than the change that made this broker a coordinator, though the node publishes that
// later. An older one could take the offsets in a topic that was made again for those of its predecessor.
func (g *Groups) image() *metadata.Image {
	image := g.published()
	if applied := g.applied.Load(); applied != nil && applied.Index() > image.Index() {
		return applied
	}
	return image
}

// partitionOf returns the partition that holds a group, or -1, which nobody leads, before there is any.
func (g *Groups) partitionOf(groupID string) int32 {
	topic := g.image().Topic(protocol.OffsetsTopic)
	if topic == nil {
		return -1
	}
	return coordinator.PartitionFor(groupID, topic.NumPartitions())
}

// callGroup runs an event on the machine that holds a group. The error is the coordinator's, or else the event's.
func callGroup[T any](ctx context.Context, g *Groups, groupID string, event func(*group.Machine, *coordinator.Step) (T, error)) (T, error) {
	var eventErr error
	answer, err := coordinator.Call(ctx, g.runtime, g.partitionOf(groupID), func(m *group.Machine, s *coordinator.Step) (answer T) {
		answer, eventErr = event(m, s)
		return answer
	})
	if err != nil {
		return answer, err
	}
	return answer, eventErr
}
