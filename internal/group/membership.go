package group

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
)

// This file holds the questions that offsets put to a group's members, and so all that they know of the
// protocol under which the members joined.

// consumerProtocolType is the one protocol type whose metadata the coordinator can read.
const consumerProtocolType = "consumer"

func (g *group) isEmpty() bool {
	if g.consumer != nil {
		return len(g.consumer.members) == 0
	}
	return g.classic.state == Empty
}

// admitCommit fences a commit by member, instance and generation, so that a member that has lost its
// partitions cannot overwrite the progress of the next owner. Anyone may commit for an empty group.
// So may a transaction that names no member, as old clients' do: its transactional id is all that fences it.
func (g *group) admitCommit(s *step, req *CommitRequest) error {
	c, isTransactional := g.classic, req.Producer != nil
	if req.Generation < 0 && (g.isEmpty() || isTransactional && req.Identity == Identity{}) {
		return nil
	}
	if g.consumer != nil {
		return g.consumer.admitCommit(req)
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

// admitCommit takes an older epoch than the member's for partitions that the member has held ever since. Its epoch
// rises with changes that do not concern it, and a commit may have set out before it heard.
func (c *consumer) admitCommit(req *CommitRequest) error {
	m := c.members[req.MemberID]
	switch {
	case m == nil:
		return kerr.UnknownMemberID
	case req.PredatesEpochs && m.profile.classic == nil:
		return kerr.UnsupportedVersion
	case req.Generation == m.epoch:
		return nil
	case req.Generation > m.epoch:
		return m.staleError()
	}
	for _, commit := range req.Commits {
		if since, isHeld := m.since[partition{commit.TopicID, commit.Partition}]; !isHeld || req.Generation < since {
			return m.staleError()
		}
	}
	return nil
}

func (m *consumerMember) staleError() error {
	if m.profile.classic != nil {
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

// AdmitFetch checks a client that reads a consumer group's offsets as one of its members.
func (m *Machine) AdmitFetch(groupID string, memberID *string, epoch int32) error {
	c := m.consumerGroup(groupID)
	switch {
	case c == nil, memberID == nil && epoch < 0:
		return nil
	case memberID == nil || c.members[*memberID] == nil:
		return kerr.UnknownMemberID
	case c.members[*memberID].epoch != epoch:
		return c.members[*memberID].staleError()
	}
	return nil
}

// topicsInUse returns a test for the topics that members may be reading. If the members are not consumers,
// readable is false. Where there is doubt, every topic is in use.
func (g *group) topicsInUse() (inUse func(topic string) bool, readable bool) {
	if g.consumer != nil {
		return g.consumer.isSubscribed, true
	}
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
// During a classic rebalance nothing does, and ok is false.
func (g *group) idleSinceMs() (sinceMs int64, ok bool) {
	if g.consumer != nil && g.isEmpty() {
		return g.consumer.targetMs, true
	}
	if c := g.classic; c.state == Empty && c.protocolType != "" {
		return c.emptySinceMs, true
	}
	return -1, g.classic.state == Empty || g.classic.state == Stable
}

// isExpected reports whether a client has been given an id, and is about to join.
func (g *group) isExpected() bool { return len(g.classic.promised) > 0 }
