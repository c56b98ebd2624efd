// Package admin answers an operator's questions about a cluster, and carries out the changes that take several
// requests. It is an ordinary client, so it works on Apache Kafka too.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Topic is a topic with its partitions, in order.
type Topic struct {
	Name       string      `json:"name"`
	ID         string      `json:"id,omitempty"`
	Internal   bool        `json:"internal"`
	Partitions []Partition `json:"partitions"`

	id protocol.UUID
}

// Partition says where a partition lives. The lists of eligible leaders are nil where they are not known.
type Partition struct {
	Partition    int32   `json:"partition"`
	Leader       int32   `json:"leader"` // -1 for none
	Replicas     []int32 `json:"replicas"`
	ISR          []int32 `json:"isr"`
	ELR          []int32 `json:"elr,omitzero"`
	LastKnownELR []int32 `json:"lastKnownElr,omitzero"`
	Adding       []int32 `json:"addingReplicas,omitzero"`
	Removing     []int32 `json:"removingReplicas,omitzero"`
}

// ReplicationFactor leaves out the replicas that a move is adding.
func (p Partition) ReplicationFactor() int { return len(p.Replicas) - len(p.Adding) }

// Settled returns the replicas without those that a move is adding.
func (p Partition) Settled() []int32 { return without(p.Replicas, p.Adding) }

// IsUnderReplicated reports whether a replica is out of sync.
func (p Partition) IsUnderReplicated() bool { return len(p.ISR) < p.ReplicationFactor() }

// Topics are sorted by name.
type Topics []Topic

// ListTopics returns every topic that the client may see.
func ListTopics(ctx context.Context, c *client.Client) (Topics, error) {
	resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	topics := Topics{}
	for _, t := range resp.Topics {
		topics = append(topics, newTopic(t))
	}
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics, nil
}

// DescribeTopic returns one topic, or a *NotFoundError. It never creates one.
func DescribeTopic(ctx context.Context, c *client.Client, name string) (*Topic, error) {
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) == 1 {
		if err = client.Refusal(resp.Topics[0].ErrorCode, nil); err == nil {
			return new(newTopic(resp.Topics[0])), nil
		}
	}
	if err == nil || errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) {
		others, _ := ListTopics(ctx, c)
		return nil, NotFound("topic", name, others.Names())
	}
	return nil, fmt.Errorf("topic %q: %w", name, err)
}

func newTopic(t kmsg.MetadataResponseTopic) Topic {
	topic := Topic{Name: *t.Topic, Internal: t.IsInternal, id: t.TopicID}
	if !topic.id.IsZero() {
		topic.ID = topic.id.String()
	}
	for _, p := range t.Partitions {
		topic.Partitions = append(topic.Partitions, Partition{Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, ISR: orEmpty(p.ISR)})
	}
	slices.SortFunc(topic.Partitions, func(a, b Partition) int { return cmp.Compare(a.Partition, b.Partition) })
	return topic
}

func orEmpty(ids []int32) []int32 { return append([]int32{}, ids...) }

// Names returns the topics' names.
func (ts Topics) Names() []string {
	names := make([]string, len(ts))
	for i, t := range ts {
		names[i] = t.Name
	}
	return names
}

// Find returns a topic, or an error with the nearest name.
func (ts Topics) Find(name string) (*Topic, error) {
	i, ok := slices.BinarySearchFunc(ts, name, func(t Topic, name string) int { return cmp.Compare(t.Name, name) })
	if !ok {
		return nil, NotFound("topic", name, ts.Names())
	}
	return &ts[i], nil
}

// FindPartition returns a partition, or an error that says which there are.
func (ts Topics) FindPartition(tp protocol.TopicPartition) (*Partition, error) {
	t, err := ts.Find(tp.Topic)
	if err != nil {
		return nil, err
	}
	if tp.Partition < 0 || int(tp.Partition) >= len(t.Partitions) {
		return nil, fmt.Errorf("topic %q has no partition %d; its partitions are 0 to %d", tp.Topic, tp.Partition, len(t.Partitions)-1)
	}
	return &t.Partitions[tp.Partition], nil
}

// Partitions returns the names of all the topics' partitions, in order.
func (ts Topics) Partitions() (all []protocol.TopicPartition) {
	for _, t := range ts {
		for _, p := range t.Partitions {
			all = append(all, protocol.TopicPartition{Topic: t.Name, Partition: p.Partition})
		}
	}
	return all
}

// IsOffline reports whether a partition has no leader, or is gone.
func (ts Topics) IsOffline(tp protocol.TopicPartition) bool {
	p, err := ts.FindPartition(tp)
	return err != nil || p.Leader < 0
}

// Sorted returns the partitions of a map in order.
func Sorted[V any](byPartition map[protocol.TopicPartition]V) []protocol.TopicPartition {
	return slices.SortedFunc(maps.Keys(byPartition), protocol.TopicPartition.Compare)
}

// ByTopic groups partitions as requests list them.
func ByTopic(partitions []protocol.TopicPartition) map[string][]int32 {
	grouped := map[string][]int32{}
	for _, tp := range partitions {
		grouped[tp.Topic] = append(grouped[tp.Topic], tp.Partition)
	}
	return grouped
}

// AddEligibleLeaders fills in ELR and LastKnownELR, if the cluster has them, asking for pageSize partitions at a time.
func (ts Topics) AddEligibleLeaders(ctx context.Context, c *client.Client, pageSize int32) error {
	if len(ts) == 0 || !c.Serves(kmsg.DescribeTopicPartitions) {
		return nil
	}
	return describePartitions(ctx, c, ts.Names(), pageSize, func(t kmsg.DescribeTopicPartitionsResponseTopic) {
		for _, p := range t.Partitions {
			if known, err := ts.FindPartition(protocol.TopicPartition{Topic: *t.Topic, Partition: p.Partition}); err == nil {
				known.ELR, known.LastKnownELR = orEmpty(p.EligibleLeaderReplicas), orEmpty(p.LastKnownELR)
			}
		}
	})
}

// describePartitions visits some topics, or with none given all, in order of name. One that spans pages comes in parts.
func describePartitions(ctx context.Context, c *client.Client, names []string, pageSize int32, visit func(kmsg.DescribeTopicPartitionsResponseTopic)) error {
	req := kmsg.NewPtrDescribeTopicPartitionsRequest()
	req.ResponsePartitionLimit = pageSize
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	for {
		resp, err := req.RequestWith(ctx, c)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			visit(t)
		}
		if resp.NextCursor == nil {
			return nil
		}
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
	}
}

// AddMoves fills in Adding and Removing, if the cluster has such moves and lets the client see them.
func (ts Topics) AddMoves(ctx context.Context, c *client.Client) error {
	if !c.Serves(kmsg.ListPartitionReassignments) {
		return nil
	}
	moves, err := ListMoves(ctx, c)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return nil
	}
	for tp, move := range moves {
		if known, err := ts.FindPartition(tp); err == nil {
			known.Replicas, known.Adding, known.Removing = move.Replicas, move.Adding, move.Removing
		}
	}
	return err
}
