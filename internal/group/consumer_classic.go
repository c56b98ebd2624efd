package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// This file serves classic members inside a consumer group. To each it looks like a rebalance of its own, led by
// someone else: its join reports what it owns, its generation is its epoch, and its sync fetches its partitions.

// newestAssignmentVersion is the last version of the layout in which classic consumers get their partitions.
const newestAssignmentVersion = 3

// readSubscription reads what a classic consumer asks for, and what it says that it owns.
func readSubscription(protocols []Protocol, cluster Cluster) (asked kmsg.ConsumerMemberMetadata, owned partitions, ok bool) {
	if len(protocols) == 0 || asked.ReadFrom(protocols[0].Metadata) != nil || asked.Version < 0 {
		return asked, nil, false
	}
	var all []partition
	for _, t := range asked.OwnedPartitions {
		all = appendNamed(all, cluster, t.Topic, t.Partitions)
	}
	return asked, newPartitions(all), true
}

// appendNamed passes over partitions that do not exist.
func appendNamed(all []partition, cluster Cluster, name string, indexes []int32) []partition {
	topic, _ := cluster.Topic(name)
	for _, index := range indexes {
		if index >= 0 && index < topic.Partitions {
			all = append(all, partition{topic.ID, index})
		}
	}
	return all
}

// classicAssignment is a member's partitions, in the version in which it subscribed.
func (c *consumer) classicAssignment(m *consumerMember) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	if m.profile.classic != nil {
		asked, _, _ := readSubscription(m.profile.classic.protocols, c.machine.cluster)
		assignment.Version = min(asked.Version, newestAssignmentVersion)
	}
	for _, t := range m.assigned.named(c.machine.cluster) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Name, Partitions: t.Indexes})
	}
	return assignment.AppendTo(nil)
}

// isCommon reports whether all the classic members support a protocol. One must be, for the way back.
func (c *consumer) isCommon(p Protocol) bool {
	for _, m := range c.members {
		if own := m.profile.classic; own != nil && !slices.ContainsFunc(own.protocols, func(q Protocol) bool { return q.Name == p.Name }) {
			return false
		}
	}
	return true
}

func (c *consumer) joinClassic(s *step, req *JoinRequest, reply coordinator.Reply[JoinResult]) {
	asked, owned, isReadable := readSubscription(req.Protocols, c.machine.cluster)
	who, settings := req.Identity, c.machine.settings.Consumer
	var err error
	switch isNew := c.members[who.MemberID] == nil; {
	case req.ProtocolType != consumerProtocolType, !isReadable, !slices.ContainsFunc(req.Protocols, c.isCommon),
		isNew && !settings.CanUpgrade && !settings.CanDowngrade:
		err = kerr.InconsistentGroupProtocol
	case who.MemberID != "" && who.InstanceID != nil:
		_, err = c.find(who)
	case who.MemberID == "":
		if old := c.findInstance(who.InstanceID); old != nil {
			if classic := c.downgrade(s, old, req.Protocols); classic != nil {
				classic.rebalance(s)
				c.machine.joinClassicGroup(s, req, reply)
				return
			}
		}
		if who.MemberID = c.machine.newMemberID(req); who.InstanceID == nil && req.CanRetryWithID && len(c.members) < settings.MaxSize {
			reply.Send(s, JoinFailure(who.MemberID, kerr.MemberIDRequired))
			return
		}
	}
	if err == nil {
		err = c.makeRoom(s, who)
	}
	if err != nil {
		reply.Send(s, JoinFailure(req.MemberID, err))
		return
	}
	m, _ := c.setProfile(s, who.MemberID, profile{
		instanceID: who.InstanceID, rack: asked.Rack, clientID: req.ClientID, clientHost: req.ClientHost, topics: sortedSet(asked.Topics),
		rebalanceTimeout: req.RebalanceTimeout, classic: &classicProfile{req.SessionTimeout, cloneProtocols(req.Protocols)},
	})
	c.retarget(s)
	c.reconcile(s, m, m.epoch, claim{isGiven: true, owned: owned})
	c.keepAlive(s, m)
	c.setDeadline(s, m) // for its sync
	reply.Send(s, JoinResult{MemberID: m.id, Generation: m.epoch, ProtocolType: consumerProtocolType, Protocol: m.profile.classic.protocols[0].Name})
}

func (c *consumer) findClassic(who Identity, generation int32) (*consumerMember, error) {
	m, err := c.find(who)
	switch {
	case err != nil:
		return nil, err
	case m.profile.classic == nil:
		return nil, kerr.UnknownMemberID
	case m.epoch != generation:
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

func (c *consumer) syncClassic(s *step, req *SyncRequest) SyncResult {
	m, err := c.findClassic(req.Identity, req.Generation)
	if err != nil {
		return SyncResult{Err: err}
	}
	protocol := m.profile.classic.protocols[0].Name
	if req.ProtocolType != nil && *req.ProtocolType != consumerProtocolType || req.Protocol != nil && *req.Protocol != protocol {
		return SyncResult{Err: kerr.InconsistentGroupProtocol}
	}
	// One that is revoking must learn what, before it can get any further.
	if m.epoch < c.targetEpoch && m.progress != revoking {
		return SyncResult{Err: c.recall(s, m)}
	}
	s.Cancel(&m.deadline)
	c.keepAlive(s, m)
	return SyncResult{ProtocolType: consumerProtocolType, Protocol: protocol, Assignment: c.classicAssignment(m)}
}

func (c *consumer) heartbeatClassic(s *step, who Identity, generation int32) error {
	m, err := c.findClassic(who, generation)
	if err != nil {
		return err
	}
	c.keepAlive(s, m)
	c.retarget(s)
	isOthers := func(p partition) bool { return c.owners[p] != nil && c.owners[p] != m }
	if m.epoch < c.targetEpoch || m.progress == revoking || m.progress == waiting && !slices.ContainsFunc(c.targets[m.id], isOthers) {
		return c.recall(s, m)
	}
	return nil
}

// recall tells a classic member to join again, which it must do within its rebalance timeout.
func (c *consumer) recall(s *step, m *consumerMember) error {
	if !m.deadline.IsSet() {
		c.setDeadline(s, m)
	}
	return kerr.RebalanceInProgress
}

// leaveClassic removes a member of either protocol, since operators remove members by LeaveGroup too.
func (c *consumer) leaveClassic(s *step, who Identity) (err error) {
	m := c.findInstance(who.InstanceID)
	if m == nil || who.MemberID != "" {
		if m, err = c.find(who); err != nil {
			return err
		}
	}
	c.remove(s, m)
	return nil
}
