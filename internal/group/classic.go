package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// State is where a group stands, in the words that clients are told.
type State string

// A classic group goes from Empty or Stable to PreparingRebalance, where its members join; then to
// CompletingRebalance, where they wait for their leader's assignment; then to Stable.
const (
	Empty               State = "Empty"
	PreparingRebalance  State = "PreparingRebalance"
	CompletingRebalance State = "CompletingRebalance"
	Stable              State = "Stable"
)

// Protocol is one way of assigning that a member supports, and what the member asks for under it.
// The coordinator passes the metadata on, so eager and cooperative rebalancing are alike to it.
type Protocol struct {
	Name     string
	Metadata []byte
}

// Identity is who a request claims to come from.
type Identity struct {
	MemberID   string
	InstanceID *string // nil unless the member is static
}

// classic is the members of a group under the classic protocol, in which one of them assigns.
type classic struct {
	groupID  string
	settings *Settings

	state        State
	generation   int32
	protocolType string // "" if the group has never had a member
	protocol     string // chosen for this generation
	emptySinceMs int64  // -1 if unknown
	// isUnassigned says that the stored members come from a consumer group, and no leader has assigned to them since.
	// Their record names no leader.
	isUnassigned bool

	members    []*member // in the order they came
	leader     *member   // nil only if there is no member
	byID       map[string]*member
	byInstance map[string]*member
	supporters map[string]int // how many members support each protocol; at least one has them all
	joining    int            // members whose joinReply is set
	// promised holds the ids given out with MEMBER_ID_REQUIRED and not yet used, each with its timeout.
	promised map[string]*coordinator.Timer

	// phase ends the wait for joins, or for syncs, whichever the state has.
	phase coordinator.Timer
	// gatherUntil is set during the first rebalance of an empty group, which cannot know whom to wait for.
	// It waits for a pause in arrivals, but not beyond this time.
	gatherUntil time.Time
}

type member struct {
	Identity
	clientID, clientHost             string
	sessionTimeout, rebalanceTimeout time.Duration
	protocols                        []Protocol // in order of preference; no name twice
	assignment                       []byte

	joinReply coordinator.Reply[JoinResult] // set while its JoinGroup waits
	syncReply coordinator.Reply[SyncResult] // set while its SyncGroup waits
	isNew     bool                          // has not been part of a generation
	owesSync  bool                          // has not asked for its assignment in this generation
	session   coordinator.Timer
}

func newClassic(groupID string, settings *Settings) *classic {
	return &classic{groupID: groupID, settings: settings, state: Empty, emptySinceMs: -1}
}

// find returns the member that a request comes from. A static member's old process is fenced.
func (c *classic) find(who Identity) (*member, error) {
	if who.InstanceID != nil {
		switch m := c.byInstance[*who.InstanceID]; {
		case m == nil:
			return nil, kerr.UnknownMemberID
		case m.MemberID != who.MemberID:
			return nil, kerr.FencedInstanceID
		}
	}
	if m := c.byID[who.MemberID]; m != nil {
		return m, nil
	}
	return nil, kerr.UnknownMemberID
}

// findCurrent is find for a request that must belong to the current generation.
func (c *classic) findCurrent(who Identity, generation int32) (*member, error) {
	m, err := c.find(who)
	if err == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (c *classic) findInstance(instanceID *string) *member {
	if instanceID == nil {
		return nil
	}
	return c.byInstance[*instanceID]
}

func (c *classic) add(who Identity) *member {
	if c.byID == nil { // most groups that only hold offsets never need these
		c.byID, c.byInstance, c.supporters = map[string]*member{}, map[string]*member{}, map[string]int{}
	}
	m := &member{Identity: who}
	c.members, c.byID[who.MemberID] = append(c.members, m), m
	if who.InstanceID != nil {
		c.byInstance[*who.InstanceID] = m
	}
	if c.leader == nil {
		c.leader = m
	}
	return m
}

// remove drops a member, and answers what it was waiting for. The caller sees to the rebalance.
func (c *classic) remove(s *step, m *member) {
	c.answerJoin(s, m, JoinFailure("", kerr.UnknownMemberID))
	c.answerSync(s, m, SyncResult{Err: kerr.UnknownMemberID})
	s.Cancel(&m.session)
	c.setProtocols(m, nil)
	delete(c.byID, m.MemberID)
	if m.InstanceID != nil {
		delete(c.byInstance, *m.InstanceID)
	}
	i := slices.Index(c.members, m)
	c.members = slices.Delete(c.members, i, i+1)
	if c.leader == m {
		c.leader = nil
		if len(c.members) > 0 {
			c.leader = c.members[0]
		}
	}
}

// dissolve removes the group's record and its timers. Members that wait for a reply are told to join again.
func (c *classic) dissolve(s *step) {
	for _, m := range c.members {
		c.answerJoin(s, m, JoinFailure(m.MemberID, kerr.RebalanceInProgress))
		c.answerSync(s, m, SyncResult{Err: kerr.RebalanceInProgress})
		s.Cancel(&m.session)
	}
	for _, id := range sortedKeys(c.promised) {
		c.forgetPromise(s, id)
	}
	s.Cancel(&c.phase)
	s.Write(groupTombstone(c.groupID))
}

func (c *classic) removeIf(s *step, isGone func(*member) bool) (removed bool) {
	for _, m := range slices.Clone(c.members) {
		if isGone(m) {
			c.remove(s, m)
			removed = true
		}
	}
	return removed
}

func (c *classic) setProtocols(m *member, protocols []Protocol) {
	for _, p := range m.protocols {
		if c.supporters[p.Name]--; c.supporters[p.Name] == 0 {
			delete(c.supporters, p.Name)
		}
	}
	m.protocols = protocols
	for _, p := range protocols {
		c.supporters[p.Name]++
	}
}

func (c *classic) isCommon(p Protocol) bool { return c.supporters[p.Name] == len(c.members) }

// vote picks the protocol that most members prefer, of those that all support. The first to lead wins a tie.
func (c *classic) vote() string {
	votes, winner := map[string]int{}, ""
	for _, m := range c.members {
		name := m.protocols[slices.IndexFunc(m.protocols, c.isCommon)].Name
		if votes[name]++; votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

func (c *classic) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range c.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

func (m *member) metadata(protocol string) []byte {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

func (m *member) asksFor(protocols []Protocol) bool {
	return slices.EqualFunc(m.protocols, protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}
