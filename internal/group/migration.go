package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// A group changes protocol in one batch, which deletes the records of the one and writes those of the other.

// migrant is a classic member as a consumer group will have it.
type migrant struct {
	id      string
	profile profile
	holding holding
}

// upgrade makes a consumer group for one who joins: a new one, or one with the members of the classic group.
func (m *Machine) upgrade(s *step, groupID string, joiner Identity) error {
	var migrants []migrant
	epoch := int32(firstEpoch)
	if g := m.groups[groupID]; g != nil {
		if c := g.classic; len(c.members) > 0 {
			var err error
			if migrants, err = m.migrants(c, joiner); err != nil {
				return err
			}
			epoch = max(epoch, c.generation)
		}
		g.classic.dissolve(s)
	}
	s.Write(epochRecord(groupID, epoch, 0))
	s.Write(targetEpochRecord(groupID, epoch, 0))
	c := m.consumerGroup(groupID)
	for _, member := range migrants {
		s.Write(profileRecord(groupID, member.id, member.profile))
		s.Write(targetRecord(groupID, member.id, member.holding.assigned))
		s.Write(holdingRecord(groupID, member.id, member.holding))
		c.keepAlive(s, c.members[member.id])
	}
	// A rebalance may have been under way. A joiner that has no place yet starts a new epoch itself.
	if c.members[joiner.MemberID] != nil || c.findInstance(joiner.InstanceID) != nil {
		c.advance(s)
	}
	m.scheduleExpiry(s)
	return nil
}

func (m *Machine) migrants(c *classic, joiner Identity) ([]migrant, error) {
	refuse := func(reason string) ([]migrant, error) {
		return nil, protocol.Errorf(kerr.GroupIDNotFound, "Classic group %s cannot become a consumer group: %s.", c.groupID, reason)
	}
	switch settings := m.settings.Consumer; {
	case !settings.CanUpgrade:
		return refuse("group.consumer.migration.policy does not allow it while the group has members")
	case c.protocolType != consumerProtocolType:
		return refuse("its members are not consumers")
	case len(c.members) > settings.MaxSize:
		return refuse("it is larger than group.consumer.max.size")
	case len(c.members) == settings.MaxSize && c.findInstance(joiner.InstanceID) == nil:
		return nil, protocol.Errorf(kerr.GroupMaxSizeReached, "The group has its limit of %d members.", settings.MaxSize)
	}
	migrants, isHeld := make([]migrant, len(c.members)), map[partition]bool{}
	for i, member := range c.members {
		asked, owned, isReadable := readSubscription(member.protocols, m.cluster)
		assigned, isPlain := readAssignment(member.assignment, m.cluster)
		if !isReadable || !isPlain || slices.ContainsFunc(assigned, func(p partition) bool { return isHeld[p] }) {
			return refuse("its assignor is a custom one")
		}
		for _, p := range assigned {
			isHeld[p] = true
		}
		migrants[i] = migrant{member.MemberID, profile{
			instanceID: member.InstanceID, rack: asked.Rack, clientID: member.clientID, clientHost: member.clientHost, topics: sortedSet(asked.Topics),
			rebalanceTimeout: member.rebalanceTimeout, classic: &classicProfile{member.sessionTimeout, member.protocols},
		}, holding{epoch: c.generation, previousEpoch: c.generation, assigned: assigned, revoked: owned}}
	}
	// Between the two rounds of a cooperative rebalance, a member still owns partitions that are assigned to nobody.
	for i := range migrants {
		h := &migrants[i].holding
		if _, h.revoked = h.revoked.split(func(p partition) bool { return isHeld[p] }); len(h.revoked) > 0 {
			h.progress = revoking
		}
		h.since = map[partition]int32{}
		for _, p := range slices.Concat(h.assigned, h.revoked) {
			h.since[p], isHeld[p] = h.epoch, true
		}
	}
	return migrants, nil
}

// readAssignment reports as not plain an assignment with data of its assignor's, which the coordinator could not renew.
func readAssignment(data []byte, cluster Cluster) (assigned partitions, isPlain bool) {
	var assignment kmsg.ConsumerMemberAssignment
	if len(data) > 0 && (assignment.ReadFrom(data) != nil || len(assignment.UserData) > 0) {
		return nil, false
	}
	var all []partition
	for _, t := range assignment.Topics {
		all = appendNamed(all, cluster, t.Topic, t.Partitions)
	}
	return newPartitions(all), true
}

// downgrade makes a classic group of one whose last member of the consumer protocol is going, and returns it, or nil
// if the group stays as it is. successor holds the protocols of a classic member that takes its place, if one does.
//
// The one who goes is still in the classic group, and the caller removes or replaces it there. The record may catch
// partitions between two owners, so if the coordinator moves before the rebalance ends, the next one rebalances too.
func (c *consumer) downgrade(s *step, going *consumerMember, successor []Protocol) *classic {
	settings := &c.machine.settings
	protocols, staying := cloneProtocols(successor), len(c.members)
	if successor == nil {
		staying--
	}
	if !settings.Consumer.CanDowngrade || staying == 0 || staying > settings.MaxSize {
		return nil
	}
	for _, m := range c.members {
		if m != going && m.profile.classic == nil {
			return nil
		}
	}
	members := c.sortedMembers()
	if successor == nil {
		protocols = members[slices.IndexFunc(members, func(m *consumerMember) bool { return m != going })].profile.classic.protocols
	}
	draft := newClassic(c.groupID, settings)
	for _, m := range members {
		own := m.profile.classic
		if m == going {
			own = &classicProfile{c.timing().SessionTimeout, protocols}
		}
		member := draft.add(Identity{m.id, m.profile.instanceID})
		member.clientID, member.clientHost, member.assignment = m.profile.clientID, m.profile.clientHost, c.classicAssignment(m)
		member.sessionTimeout, member.rebalanceTimeout = own.sessionTimeout, m.profile.rebalanceTimeout
		draft.setProtocols(member, own.protocols)
	}
	draft.generation, draft.protocolType, draft.protocol = c.targetEpoch, consumerProtocolType, draft.vote()
	draft.isUnassigned = true
	record := draft.record(s, nil)
	if len(record.Value) > maxWriteBytes {
		return nil
	}
	c.dissolve(s)
	s.Write(record)
	classic := c.machine.groups[c.groupID].classic
	for i, member := range classic.members { // the record holds only the protocol that was chosen
		classic.setProtocols(member, draft.members[i].protocols)
		classic.keepAlive(s, member)
	}
	return classic
}
