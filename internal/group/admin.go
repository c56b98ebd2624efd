package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Summary is a group as ListGroups shows it.
type Summary struct {
	ID           string
	Type         string // the protocol under which members join
	State        State
	ProtocolType string
}

// Description is a group as DescribeGroups shows it. The protocol, and the members' metadata for it,
// are given only while the group is stable. During a rebalance the assignments are the last generation's.
type Description struct {
	Summary
	Protocol string
	Members  []DescribedMember
}

// DescribedMember is a member in a Description.
type DescribedMember struct {
	Identity
	ClientID, ClientHost string
	Metadata, Assignment []byte
}

func (g *group) summary() Summary {
	if g.consumer != nil {
		return Summary{ID: g.id, Type: "consumer", State: g.consumer.state(), ProtocolType: consumerProtocolType}
	}
	return Summary{ID: g.id, Type: "classic", State: g.classic.state, ProtocolType: g.classic.protocolType}
}

// List returns every group, in the order of their ids.
func (m *Machine) List() []Summary {
	summaries := make([]Summary, 0, len(m.groups))
	for _, g := range m.sortedGroups() {
		summaries = append(summaries, g.summary())
	}
	return summaries
}

// EachCommit visits the offsets of every group, in no order.
func (m *Machine) EachCommit(visit func(group string, tp protocol.TopicPartition, offset int64)) {
	for id, g := range m.groups {
		for topic, partitions := range g.offsets {
			for partition, stored := range partitions {
				visit(id, protocol.TopicPartition{Topic: topic, Partition: partition}, stored.Offset.Offset)
			}
		}
	}
}

// Describe returns a classic group, or nil if there is none of that id.
func (m *Machine) Describe(groupID string) *Description {
	g := m.groups[groupID]
	if g == nil || g.consumer != nil {
		return nil
	}
	c, d := g.classic, &Description{Summary: g.summary()}
	if c.state == Stable {
		d.Protocol = c.protocol
	}
	for _, member := range c.members {
		described := DescribedMember{Identity: member.Identity, ClientID: member.clientID, ClientHost: member.clientHost, Assignment: member.assignment}
		if c.state == Stable {
			described.Metadata = member.metadata(c.protocol)
		}
		d.Members = append(d.Members, described)
	}
	return d
}

// ConsumerDescription is a group as ConsumerGroupDescribe shows it.
type ConsumerDescription struct {
	State              State
	Epoch, TargetEpoch int32
	Assignor           string
	Members            []DescribedConsumer
}

// DescribedConsumer is a member in a ConsumerDescription.
type DescribedConsumer struct {
	Identity
	Rack                 *string
	Epoch                int32
	ClientID, ClientHost string
	Topics               []string
	Regex                string
	Assigned, Target     []TopicPartitions // Assigned includes what it is still to revoke
	IsClassic            bool
}

// DescribeConsumer returns a group that is under the consumer protocol.
func (m *Machine) DescribeConsumer(groupID string) (ConsumerDescription, error) {
	c := m.consumerGroup(groupID)
	if c == nil {
		return ConsumerDescription{}, m.noConsumerGroup(groupID)
	}
	d := ConsumerDescription{State: c.state(), Epoch: c.epoch, TargetEpoch: c.targetEpoch, Assignor: c.assignor()}
	for _, member := range c.sortedMembers() {
		p := member.profile
		d.Members = append(d.Members, DescribedConsumer{
			Identity: Identity{member.id, p.instanceID}, Rack: p.rack, Epoch: member.epoch, ClientID: p.clientID, ClientHost: p.clientHost,
			Topics: p.topics, Regex: p.regex, IsClassic: p.classic != nil,
			Assigned: newPartitions(slices.Concat(member.assigned, member.revoked)).named(m.cluster), Target: c.targets[member.id].named(m.cluster),
		})
	}
	return d, nil
}

// Delete removes an empty group with its offsets.
func (m *Machine) Delete(s *step, groupID string) error {
	g := m.groups[groupID]
	if g == nil {
		return kerr.GroupIDNotFound
	}
	if !g.isEmpty() {
		return kerr.NonEmptyGroup
	}
	g.delete(s)
	return nil
}

// delete removes the offsets first, so that a crash midway leaves a group that can be deleted again.
func (g *group) delete(s *step) {
	for _, topic := range sortedKeys(g.offsets) {
		g.deleteOffsetsIf(s, topic, func(int32, storedOffset) bool { return true })
	}
	g.deletePendingIf(s, func(string, storedOffset) bool { return true })
	if g.consumer != nil {
		g.consumer.dissolve(s)
	} else {
		g.classic.dissolve(s)
	}
	s.Cut()
}
