package group

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// HeartbeatRequest is a ConsumerGroupHeartbeat of any version. A nil field has not changed since the last one.
type HeartbeatRequest struct {
	Group string
	Identity
	Epoch                 int32
	ClientID, ClientHost  string
	Rack, Assignor, Regex *string
	RebalanceTimeout      *time.Duration
	Topics                []string
	Owned                 []TopicPartitions
	// MayLackID says that the client is of an age that leaves its member id to the coordinator.
	MayLackID bool
}

// HeartbeatResult answers a HeartbeatRequest.
type HeartbeatResult struct {
	MemberID   string
	Epoch      int32
	Interval   time.Duration
	Assignment []TopicPartitions // nil if the member knows it
}

// ConsumerHeartbeat is the one request of the consumer protocol. By it a member joins, changes its subscription,
// learns of its partitions, says that it has given some up, and leaves.
func (m *Machine) ConsumerHeartbeat(s *step, req *HeartbeatRequest) (HeartbeatResult, error) {
	if err := m.checkHeartbeat(req); err != nil {
		return HeartbeatResult{}, err
	}
	claim := claim{isGiven: req.Owned != nil, owned: flatten(req.Owned)}
	c := m.consumerGroup(req.Group)
	if req.Epoch == joinEpoch {
		return m.joinConsumerGroup(s, req, claim)
	}
	if c == nil {
		return HeartbeatResult{}, m.noConsumerGroup(req.Group)
	}
	member, err := c.find(req.Identity)
	switch {
	case err != nil:
		return HeartbeatResult{}, err
	case req.Epoch == leaveEpoch:
		c.remove(s, member)
	case req.Epoch == awayEpoch:
		c.keepPlace(s, member)
	case !member.isAt(req.Epoch, claim):
		return HeartbeatResult{}, protocol.Errorf(kerr.FencedMemberEpoch,
			"The member's epoch is %d, not %d. It must give up its partitions and join again.", member.epoch, req.Epoch)
	default:
		return c.beat(s, member.id, req, claim), nil
	}
	return HeartbeatResult{MemberID: member.id, Epoch: req.Epoch}, nil
}

func (m *Machine) checkHeartbeat(req *HeartbeatRequest) error {
	invalid := func(message string) error { return protocol.Errorf(kerr.InvalidRequest, "%s", message) }
	isBlank := func(text *string) bool { return text != nil && strings.TrimSpace(*text) == "" }
	isLong := func(text *string) bool { return text != nil && !fitsRecord(*text) }
	switch isJoin := req.Epoch == joinEpoch; {
	case isBlank(&req.MemberID) && (!req.MayLackID || !isJoin && req.Epoch != awayEpoch):
		return invalid("The member id is empty.")
	case slices.ContainsFunc([]*string{&req.Group, req.InstanceID, req.Rack}, isBlank):
		return invalid("The group id, the instance id or the rack is empty.")
	case slices.ContainsFunc([]*string{&req.Group, &req.MemberID, req.InstanceID, req.Rack, req.Regex}, isLong),
		slices.ContainsFunc(req.Topics, func(name string) bool { return !fitsRecord(name) }):
		return invalid("An id, the rack, a topic's name or the regular expression is longer than 32767 bytes.")
	case req.Epoch < awayEpoch:
		return invalid("The member epoch is below -2.")
	case req.Epoch == awayEpoch && req.InstanceID == nil:
		return invalid("Only a static member can leave with the epoch -2.")
	case isJoin && (req.RebalanceTimeout == nil || req.Topics == nil && req.Regex == nil):
		return invalid("A member that joins must give its rebalance timeout and its subscription.")
	case isJoin && (req.Owned == nil || len(req.Owned) > 0):
		return invalid("A member that joins must give an empty list of partitions.")
	case req.Assignor != nil && !slices.Contains(m.settings.Consumer.Assignors, *req.Assignor):
		return protocol.Errorf(kerr.UnsupportedAssignor, "The assignor is not one of: %s.", strings.Join(m.settings.Consumer.Assignors, ", "))
	case req.Regex != nil && req.Epoch >= joinEpoch:
		if _, err := compilePattern(*req.Regex); err != nil {
			return protocol.Errorf(kerr.InvalidRegularExpression, "The subscription is not in RE2's syntax: %.200s.", err.Error())
		}
	}
	return nil
}

// isAt accepts the epoch before the member's too, since the reply that raised it may have been lost. The member
// must then own nothing but what is still its own.
func (m *consumerMember) isAt(epoch int32, claim claim) bool {
	if epoch == m.epoch {
		return true
	}
	_, foreign := claim.owned.split(m.assigned.has)
	return epoch == m.previousEpoch && epoch < m.epoch && claim.isGiven && len(foreign) == 0
}

func (m *Machine) joinConsumerGroup(s *step, req *HeartbeatRequest, claim claim) (HeartbeatResult, error) {
	who := req.Identity
	if who.MemberID == "" {
		who.MemberID = m.uniqueID()
	}
	if m.consumerGroup(req.Group) == nil {
		if err := m.upgrade(s, req.Group, who); err != nil {
			return HeartbeatResult{}, err
		}
	}
	c := m.consumerGroup(req.Group)
	if old := c.findInstance(who.InstanceID); old != nil && old.id != who.MemberID && old.epoch != awayEpoch && old.profile.classic == nil {
		return HeartbeatResult{}, protocol.Errorf(kerr.UnreleasedInstanceID, "Member %s has that instance id, and has not left.", old.id)
	}
	if err := c.makeRoom(s, who); err != nil {
		return HeartbeatResult{}, err
	}
	return c.beat(s, who.MemberID, req, claim), nil
}

// makeRoom checks that one who joins has a place. A static member's new process takes over that of the old one,
// which is fenced.
func (c *consumer) makeRoom(s *step, who Identity) error {
	same, old := c.members[who.MemberID], c.findInstance(who.InstanceID)
	switch limit := c.machine.settings.Consumer.MaxSize; {
	case same == nil && old == nil && len(c.members) >= limit:
		return protocol.Errorf(kerr.GroupMaxSizeReached, "The group has its limit of %d members.", limit)
	case old == nil, old == same:
		return nil
	case same != nil:
		return protocol.Errorf(kerr.FencedInstanceID, "The member id and the instance id belong to different members.")
	}
	inherited, target := holding{assigned: old.assigned}, c.targets[old.id]
	profile := old.profile
	c.erase(s, old)
	s.Write(profileRecord(c.groupID, who.MemberID, profile))
	s.Write(targetRecord(c.groupID, who.MemberID, target))
	s.Write(holdingRecord(c.groupID, who.MemberID, inherited))
	return nil
}

// keepPlace lets a static member go for a while. Its partitions wait for it, but for those that it was giving up.
func (c *consumer) keepPlace(s *step, m *consumerMember) {
	s.Write(holdingRecord(c.groupID, m.id, holding{epoch: awayEpoch, previousEpoch: m.previousEpoch, assigned: m.assigned}))
	s.Cancel(&m.deadline)
	c.keepAlive(s, m)
}

// beat serves a member that is in the group, or has been found a place.
func (c *consumer) beat(s *step, memberID string, req *HeartbeatRequest, claim claim) HeartbeatResult {
	var before consumerMember
	if m := c.members[memberID]; m != nil {
		before.profile, before.holding = m.profile, m.holding
	}
	m, isResubscribed := c.setProfile(s, memberID, before.profile.updated(req))
	c.retarget(s)
	if isResubscribed || !c.isAtTarget(m) || req.Epoch == joinEpoch {
		c.reconcile(s, m, req.Epoch, claim)
	}
	if m.progress != revoking { // it may have owed a step under the classic protocol
		s.Cancel(&m.deadline)
	}
	c.keepAlive(s, m)

	result := HeartbeatResult{MemberID: m.id, Epoch: m.epoch, Interval: c.heartbeatInterval(s, m)}
	// A client says everything again after a failure, which may have cost it a reply.
	saysAll := req.RebalanceTimeout != nil && (req.Topics != nil || req.Regex != nil) && claim.isGiven
	// But it knows of no failure if the request that brought the change was a late copy of one that it had retried.
	isOverdue := !m.toldAt.IsZero() && s.Now.Sub(m.toldAt) >= c.timing().SessionTimeout
	isNews := isOverdue || !slices.Equal(m.assigned, before.assigned)
	if saysAll || req.Epoch != before.epoch || isNews {
		result.Assignment = m.assigned.topics()
	}
	if claim.isGiven && slices.Equal(claim.owned, m.assigned) {
		m.toldAt = time.Time{}
	} else if isNews {
		m.toldAt = s.Now
	}
	return result
}
