package group

import (
	"bytes"
	"slices"
)

// updated refers to the request's bytes. What is kept is read back from the profile's record.
func (p profile) updated(req *HeartbeatRequest) profile {
	p.clientID, p.clientHost, p.classic = req.ClientID, req.ClientHost, nil
	if req.InstanceID != nil {
		p.instanceID = req.InstanceID
	}
	if req.Rack != nil {
		p.rack = req.Rack
	}
	if req.Assignor != nil {
		p.assignor = req.Assignor
	}
	if req.RebalanceTimeout != nil {
		p.rebalanceTimeout = *req.RebalanceTimeout
	}
	if req.Epoch == joinEpoch { // nothing of an earlier process's subscription carries over
		p.topics, p.regex = nil, ""
	}
	if req.Topics != nil {
		p.topics = sortedSet(req.Topics)
	}
	if req.Regex != nil {
		p.regex = *req.Regex
	}
	return p
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// setProfile adds a member or changes one, and starts a new epoch if that bears on the assignment.
func (c *consumer) setProfile(s *step, memberID string, p profile) (m *consumerMember, isResubscribed bool) {
	var old profile
	if m = c.members[memberID]; m != nil {
		old = m.profile
	}
	isResubscribed = p.regex != old.regex || !slices.Equal(p.topics, old.topics)
	if m != nil && !isResubscribed && p.equalButForTopics(old) {
		return m, false
	}
	changesVote := !equalText(p.assignor, old.assignor) || !equalText(p.instanceID, old.instanceID)
	s.Write(profileRecord(c.groupID, memberID, p))
	if isResubscribed || changesVote {
		c.advance(s)
	}
	if m = c.members[memberID]; !m.hasHolding {
		s.Write(holdingRecord(c.groupID, memberID, holding{}))
	}
	return m, isResubscribed
}

func (p profile) equalButForTopics(other profile) bool {
	if p.classic != nil || other.classic != nil {
		return bytes.Equal(profileRecord("", "", p).Value, profileRecord("", "", other).Value)
	}
	return p.clientID == other.clientID && p.clientHost == other.clientHost && p.rebalanceTimeout == other.rebalanceTimeout &&
		equalText(p.instanceID, other.instanceID) && equalText(p.rack, other.rack) && equalText(p.assignor, other.assignor)
}

func equalText(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }
