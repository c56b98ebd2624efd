package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// rebalance starts a rebalance unless one is on, and completes its joins if nobody is missing.
func (c *classic) rebalance(s *step) {
	switch c.state {
	case Empty:
		c.state, c.gatherUntil = PreparingRebalance, s.Now.Add(c.rebalanceTimeout())
		c.keepGathering(s)
	case CompletingRebalance, Stable:
		c.state = PreparingRebalance
		c.failSyncs(s, kerr.RebalanceInProgress)
		s.Schedule(&c.phase, c.rebalanceTimeout(), c.completeJoin)
	}
	c.completeJoinIfReady(s)
}

// keepGathering puts off the end of an empty group's first rebalance, since another member has just come.
func (c *classic) keepGathering(s *step) {
	if !c.gatherUntil.IsZero() {
		s.Schedule(&c.phase, min(c.settings.InitialRebalanceDelay, c.gatherUntil.Sub(s.Now)), c.completeJoin)
	}
}

func (c *classic) completeJoinIfReady(s *step) {
	if c.state == PreparingRebalance && c.gatherUntil.IsZero() && c.joining == len(c.members) && len(c.promised) == 0 {
		c.completeJoin(s)
	}
}

// completeJoin begins the next generation with those who have joined. A static member that has not keeps its
// place until its session ends.
func (c *classic) completeJoin(s *step) {
	s.Cancel(&c.phase)
	c.gatherUntil = time.Time{}
	c.removeIf(s, func(m *member) bool { return m.joinReply == nil && m.InstanceID == nil })
	if len(c.members) == 0 {
		c.generation++
		c.store(s, nil)
		return
	}
	if c.joining == 0 { // only static members are left, and none is here to lead
		s.Schedule(&c.phase, max(c.rebalanceTimeout(), time.Second), c.completeJoin)
		return
	}
	if c.leader.joinReply == nil {
		c.leader = c.members[slices.IndexFunc(c.members, func(m *member) bool { return m.joinReply != nil })]
	}
	c.generation++
	c.state, c.protocol = CompletingRebalance, c.vote()
	for _, m := range c.members {
		m.isNew, m.owesSync = false, true
		if m.joinReply != nil {
			c.answerJoin(s, m, c.joinResult(m))
			c.keepAlive(s, m)
		}
	}
	s.Schedule(&c.phase, c.rebalanceTimeout(), c.expireSyncs)
}

// expireSyncs removes members that send heartbeats but never ask for their assignment, whose partitions
// nobody would read.
func (c *classic) expireSyncs(s *step) {
	if c.removeIf(s, func(m *member) bool { return m.owesSync }) {
		c.rebalance(s)
	}
}
