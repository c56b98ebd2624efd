package group

import "github.com/twmb/franz-go/pkg/kerr"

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

// Describe returns a group, or nil if there is none of that id.
func (m *Machine) Describe(groupID string) *Description {
	g := m.groups[groupID]
	if g == nil {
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
	for _, id := range sortedKeys(g.classic.promised) {
		g.classic.forgetPromise(s, id)
	}
	s.Write(groupTombstone(g.id))
	s.Cut()
}
