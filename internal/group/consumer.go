package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// A consumer group goes from Empty or Stable to Assigning, where its target is out of date; then to Reconciling,
// where its members move to the new one, each at its own pace; then to Stable.
const (
	Assigning   State = "Assigning"
	Reconciling State = "Reconciling"
)

// ConsumerSettings are the broker's rules for groups under the consumer protocol.
type ConsumerSettings struct {
	MaxSize   int
	Assignors []string // the first is for groups whose members name none
	// CanUpgrade and CanDowngrade say whether a group that has members may come from, and go to, the classic protocol.
	CanUpgrade, CanDowngrade bool
}

// Timing is the settings that one group may have of its own.
type Timing struct {
	SessionTimeout, HeartbeatInterval time.Duration
	AssignmentInterval                time.Duration // the least time between two targets
}

// consumer is the members of a group under the consumer protocol, in which the coordinator assigns.
// All but its timers and caches is stored, and changes only by Replay.
type consumer struct {
	groupID string
	machine *Machine

	epoch      int32 // rises with each change of members, subscriptions or topics; 0 while there is no record of it
	topicsHash int64 // of the subscribed topics, as they were at that epoch

	targetEpoch int32 // the epoch for which targets was worked out; 0 while there is no record of it
	targetMs    int64
	targets     map[string]partitions // by member id

	members       map[string]*consumerMember
	byInstance    map[string]*consumerMember
	owners        map[partition]*consumerMember // who has it assigned, or is still to revoke it
	subscriptions map[string]*subscription      // members that ask for the same share one

	changedAt time.Time // when an epoch or an assignment last changed
}

// consumerMember has one record for its profile and one for its holding. Either may be absent midway through a load.
type consumerMember struct {
	id           string
	profile      profile
	subscription *subscription // nil while there is no record of the profile
	holding
	hasHolding bool
	// toldAt is when it was last sent an assignment that it has yet to confirm, or zero. It is not stored.
	toldAt time.Time

	session coordinator.Timer
	// deadline is set while the member owes a step: to revoke, or under the classic protocol to join or to sync.
	deadline coordinator.Timer
}

// profile is what a member has said of itself.
type profile struct {
	instanceID, rack, assignor *string
	clientID, clientHost       string
	topics                     []string // sorted, and none twice
	regex                      string   // "" for none
	rebalanceTimeout           time.Duration
	classic                    *classicProfile // nil unless it speaks the classic protocol
}

type classicProfile struct {
	sessionTimeout time.Duration
	protocols      []Protocol
}

// The epochs that have a meaning of their own in a heartbeat.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	awayEpoch  = -2 // a static member leaves, and its place is kept for its session
	firstEpoch = 1  // of a group that has had no member
)

func newConsumer(groupID string, machine *Machine) *consumer {
	return &consumer{
		groupID: groupID, machine: machine, targets: map[string]partitions{}, members: map[string]*consumerMember{},
		byInstance: map[string]*consumerMember{}, owners: map[partition]*consumerMember{}, subscriptions: map[string]*subscription{},
	}
}

// consumerGroup returns nil unless the group exists and is under the consumer protocol.
func (m *Machine) consumerGroup(groupID string) *consumer {
	if g := m.groups[groupID]; g != nil {
		return g.consumer
	}
	return nil
}

func (m *Machine) noConsumerGroup(groupID string) error {
	if m.groups[groupID] != nil {
		return protocol.Errorf(kerr.GroupIDNotFound, "Group %s is not a consumer group.", groupID)
	}
	return protocol.Errorf(kerr.GroupIDNotFound, "Group %s not found.", groupID)
}

func (c *consumer) timing() Timing { return c.machine.cluster.Timing(c.groupID) }

func (c *consumer) state() State {
	switch {
	case len(c.members) == 0:
		return Empty
	case c.epoch > c.targetEpoch:
		return Assigning
	}
	for _, m := range c.members {
		if !c.isAtTarget(m) {
			return Reconciling
		}
	}
	return Stable
}

func (c *consumer) isAtTarget(m *consumerMember) bool {
	return m.progress == reconciled && m.epoch == c.targetEpoch
}

func (c *consumer) sortedMembers() []*consumerMember {
	members := make([]*consumerMember, 0, len(c.members))
	for _, id := range sortedKeys(c.members) {
		members = append(members, c.members[id])
	}
	return members
}

// find returns the member that a request comes from. A static member's old process is fenced.
func (c *consumer) find(who Identity) (*consumerMember, error) {
	m := c.members[who.MemberID]
	if who.InstanceID != nil {
		if m = c.byInstance[*who.InstanceID]; m != nil && m.id != who.MemberID {
			return nil, protocol.Errorf(kerr.FencedInstanceID, "Instance %s now belongs to member %s.", *who.InstanceID, m.id)
		}
	}
	if m == nil {
		return nil, protocol.Errorf(kerr.UnknownMemberID, "Member %s is not in group %s.", who.MemberID, c.groupID)
	}
	return m, nil
}

// start resumes a loaded group. Its topics may have changed while it had no coordinator.
func (c *consumer) start(s *step) {
	for _, m := range c.sortedMembers() {
		c.keepAlive(s, m)
		if m.progress == revoking && m.profile.classic == nil {
			c.setDeadline(s, m)
		}
	}
	c.noteTopics(s)
}

// advance raises the group's epoch, which puts its target out of date.
func (c *consumer) advance(s *step) {
	s.Write(epochRecord(c.groupID, c.epoch+1, c.hashTopics()))
	c.changedAt = s.Now
}

func (c *consumer) keepAlive(s *step, m *consumerMember) {
	timeout := c.timing().SessionTimeout
	if m.profile.classic != nil {
		timeout = m.profile.classic.sessionTimeout
	}
	s.Schedule(&m.session, timeout, func(s *step) { c.remove(s, m) })
}

func (c *consumer) setDeadline(s *step, m *consumerMember) {
	s.Schedule(&m.deadline, m.profile.rebalanceTimeout, func(s *step) { c.remove(s, m) })
}

// remove fences a member, which frees its partitions. The group may be a classic one afterwards.
func (c *consumer) remove(s *step, m *consumerMember) {
	if classic := c.downgrade(s, m, nil); classic != nil {
		classic.remove(s, classic.byID[m.id])
		classic.rebalance(s)
		return
	}
	c.erase(s, m)
	c.advance(s)
	if len(c.members) == 0 { // the target's time is then the time from which offsets are idle
		s.Write(targetEpochRecord(c.groupID, c.epoch, s.Now.UnixMilli()))
	}
}

func (c *consumer) erase(s *step, m *consumerMember) {
	s.Cancel(&m.session)
	s.Cancel(&m.deadline)
	for _, kind := range []int16{holdingKey, targetKey, profileKey} {
		s.Write(coordinator.Record{Key: memberRecordKey(kind, c.groupID, m.id)})
	}
}

// dissolve removes every record of the group but its offsets.
func (c *consumer) dissolve(s *step) {
	for _, m := range c.sortedMembers() {
		c.erase(s, m)
	}
	for _, kind := range []int16{targetEpochKey, epochKey} {
		s.Write(coordinator.Record{Key: groupRecordKey(kind, c.groupID)})
	}
}

func (c *consumer) findInstance(instanceID *string) *consumerMember {
	if instanceID == nil {
		return nil
	}
	return c.byInstance[*instanceID]
}
