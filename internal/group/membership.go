package group

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
)

// This file holds the questions that offsets put to a group's members, and so all that they know of the
// protocol under which the members joined.

// consumerProtocolType is the one protocol type whose metadata the coordinator can read.
const consumerProtocolType = "consumer"

func (g *group) isEmpty() bool { return g.classic.state == Empty }

// admitCommit fences a commit by member, instance and generation, so that a member that has lost its
// partitions cannot overwrite the progress of the next owner. Anyone may commit for an empty group.
// So may a transaction that names no member, as old clients' do: its transactional id is all that fences it.
func (g *group) admitCommit(s *step, req *CommitRequest) error {
	c, isTransactional := g.classic, req.Producer != nil
	if req.Generation < 0 && (c.state == Empty || isTransactional && req.Identity == Identity{}) {
		return nil
	}
	m, err := c.findCurrent(req.Identity, req.Generation)
	if err != nil || isTransactional { // a producer's commit says nothing of its consumer's health
		return err
	}
	if c.state == CompletingRebalance { // the member has the generation, but not yet the partitions
		return kerr.RebalanceInProgress
	}
	c.keepAlive(s, m)
	return nil
}

// topicsInUse returns a test for the topics that members may be reading. If the members are not consumers,
// readable is false. Where there is doubt, every topic is in use.
func (g *group) topicsInUse() (inUse func(topic string) bool, readable bool) {
	c := g.classic
	everything := func(string) bool { return true }
	if c.state != Empty && c.protocolType != consumerProtocolType {
		return everything, false
	}
	topics := map[string]bool{}
	for _, m := range c.members {
		// Every version of a subscription begins with its number and the topics.
		r := kbin.Reader{Src: m.metadata(c.protocol)}
		r.Int16()
		for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
			topics[r.String()] = true
		}
		if !r.Ok() {
			return everything, true
		}
	}
	return func(topic string) bool { return topics[topic] }, true
}

// idleSinceMs returns the time before which no offset of a topic that is not in use counts as idle.
// During a rebalance nothing does, and ok is false.
func (g *group) idleSinceMs() (sinceMs int64, ok bool) {
	if c := g.classic; c.state == Empty && c.protocolType != "" {
		return c.emptySinceMs, true
	}
	return -1, g.isEmpty() || g.classic.state == Stable
}

// isExpected reports whether a client has been given an id, and is about to join.
func (g *group) isExpected() bool { return len(g.classic.promised) > 0 }
