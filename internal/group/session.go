package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func (m *Machine) findCurrent(groupID string, who Identity, generation int32) (*classic, *member, error) {
	g := m.groups[groupID]
	if g == nil {
		return nil, nil, kerr.UnknownMemberID
	}
	member, err := g.classic.findCurrent(who, generation)
	return g.classic, member, err
}

// Heartbeat keeps a member's session open, and tells it when it must join again.
func (m *Machine) Heartbeat(s *step, groupID string, who Identity, generation int32) error {
	if c := m.consumerGroup(groupID); c != nil {
		return c.heartbeatClassic(s, who, generation)
	}
	c, member, err := m.findCurrent(groupID, who, generation)
	if err != nil {
		return err
	}
	c.keepAlive(s, member)
	if c.state == PreparingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

// Leave removes members, and returns an error or nil for each. A static member may be named by its instance
// id alone.
func (m *Machine) Leave(s *step, groupID string, leavers []Identity) []error {
	var errs []error
	for len(leavers) > 0 && m.consumerGroup(groupID) != nil { // any of them may make it a classic group
		errs, leavers = append(errs, m.consumerGroup(groupID).leaveClassic(s, leavers[0])), leavers[1:]
	}
	return append(errs, m.leaveClassicGroup(s, groupID, leavers)...)
}

func (m *Machine) leaveClassicGroup(s *step, groupID string, leavers []Identity) []error {
	errs := make([]error, len(leavers))
	g := m.groups[groupID]
	if g == nil {
		for i := range errs {
			errs[i] = kerr.UnknownMemberID
		}
		return errs
	}
	c := g.classic
	before := len(c.members)
	for i, who := range leavers {
		if c.forgetPromise(s, who.MemberID) {
			continue
		}
		member := c.findInstance(who.InstanceID)
		if member == nil || who.MemberID != "" {
			member, errs[i] = c.find(who)
		}
		if member != nil {
			c.remove(s, member)
		}
	}
	if len(c.members) < before {
		c.rebalance(s)
	} else {
		c.completeJoinIfReady(s)
	}
	return errs
}

func (c *classic) keepAlive(s *step, m *member) {
	if !m.isNew {
		c.expireAfter(s, m, m.sessionTimeout)
	}
}

func (c *classic) expireAfter(s *step, m *member, timeout time.Duration) {
	s.Schedule(&m.session, timeout, func(s *step) {
		// A member that waits for a reply cannot send heartbeats. Its session starts again with the reply.
		if isWaiting := m.joinReply != nil || m.syncReply != nil; m.isNew || !isWaiting {
			c.remove(s, m)
			c.rebalance(s)
		}
	})
}
