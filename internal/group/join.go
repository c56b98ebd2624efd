package group

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// JoinRequest is a JoinGroup of any version.
type JoinRequest struct {
	Group string
	Identity
	ClientID, ClientHost             string
	SessionTimeout, RebalanceTimeout time.Duration
	ProtocolType                     string
	Protocols                        []Protocol
	// CanRetryWithID says that the client understands MEMBER_ID_REQUIRED. Such a client gets its id before
	// it waits, so that one that times out and tries again does not leave a member behind each time.
	CanRetryWithID bool
	// CanSkipAssignment says that the client can be the leader without assigning.
	CanSkipAssignment bool
}

// JoinResult answers a JoinRequest.
type JoinResult struct {
	Err                    error
	MemberID, Leader       string
	Generation             int32
	ProtocolType, Protocol string
	Members                []JoinedMember // for the leader only
	SkipAssignment         bool
}

// JoinedMember is what the leader is told of a member.
type JoinedMember struct {
	Identity
	Metadata []byte
}

// JoinFailure returns the result that refuses a join.
func JoinFailure(memberID string, err error) JoinResult {
	return JoinResult{Err: err, MemberID: memberID, Generation: -1}
}

// newMemberTimeout bounds a new member's first wait. It cannot send heartbeats yet, and may have given up.
const newMemberTimeout = 5 * time.Minute

// Join adds a member or renews one. The reply mostly waits until the group's other members have joined too.
func (m *Machine) Join(s *step, req *JoinRequest, reply coordinator.Reply[JoinResult]) {
	if err := m.checkJoin(req); err != nil {
		reply.Send(s, JoinFailure(req.MemberID, err))
		return
	}
	c := m.consumerGroup(req.Group)
	if c != nil && len(c.members) > 0 {
		c.joinClassic(s, req, reply)
		return
	}
	if c != nil {
		c.dissolve(s)
	}
	if c != nil || m.groups[req.Group] == nil {
		s.Write(newClassic(req.Group, &m.settings).record(s, nil))
		m.scheduleExpiry(s)
	}
	m.joinClassicGroup(s, req, reply)
}

func (m *Machine) joinClassicGroup(s *step, req *JoinRequest, reply coordinator.Reply[JoinResult]) {
	switch c := m.groups[req.Group].classic; {
	case !c.hasRoomFor(req.Identity):
		reply.Send(s, JoinFailure("", kerr.GroupMaxSizeReached))
		c.turnAway(s, req.MemberID)
	case !c.supports(req):
		reply.Send(s, JoinFailure(req.MemberID, kerr.InconsistentGroupProtocol))
	case req.MemberID == "":
		c.joinWithoutID(s, req, m.newMemberID(req), reply)
	case req.InstanceID == nil && c.forgetPromise(s, req.MemberID):
		c.admit(s, req, strings.Clone(req.MemberID), reply)
	default:
		c.rejoin(s, req, reply)
	}
}

func (m *Machine) checkJoin(req *JoinRequest) error {
	switch g := m.groups[req.Group]; {
	case !fitsRecord(req.Group):
		return kerr.InvalidGroupID
	case req.SessionTimeout < m.settings.MinSessionTimeout || req.SessionTimeout > m.settings.MaxSessionTimeout:
		return kerr.InvalidSessionTimeout
	case !fitsRecord(req.ProtocolType), !fitsRecord(req.ClientID), !fitsRecord(req.MemberID),
		req.InstanceID != nil && !fitsRecord(*req.InstanceID),
		slices.ContainsFunc(req.Protocols, func(p Protocol) bool { return !fitsRecord(p.Name) }):
		return kerr.InvalidRequest
	case req.MemberID != "" && (g == nil || g.consumer != nil && g.isEmpty()):
		return kerr.UnknownMemberID
	}
	return nil
}

// newMemberID begins with the instance id where there is one: clients and tools rely on that.
func (m *Machine) newMemberID(req *JoinRequest) string {
	prefix, suffix := req.ClientID, "-"+m.uniqueID()
	if req.InstanceID != nil {
		prefix = *req.InstanceID
	}
	if room := maxStringBytes - len(suffix); len(prefix) > room {
		prefix = strings.ToValidUTF8(prefix[:room], "")
	}
	return prefix + suffix
}

// hasRoomFor counts only those who have joined while a rebalance is on, so that a group that is over the limit
// comes down to it.
func (c *classic) hasRoomFor(who Identity) bool {
	m := c.byID[who.MemberID]
	if who.MemberID == "" {
		m = c.findInstance(who.InstanceID)
	}
	if c.state == PreparingRebalance {
		return m != nil && m.joinReply != nil || c.joining < c.settings.MaxSize
	}
	return m != nil || len(c.members) < c.settings.MaxSize
}

// turnAway makes sure that the rebalance does not wait for one who has been refused.
func (c *classic) turnAway(s *step, memberID string) {
	if m := c.byID[memberID]; m != nil {
		c.remove(s, m)
	}
	c.forgetPromise(s, memberID)
	c.completeJoinIfReady(s)
}

func (c *classic) supports(req *JoinRequest) bool {
	if c.state == Empty {
		return req.ProtocolType != "" && len(req.Protocols) > 0
	}
	return req.ProtocolType == c.protocolType && slices.ContainsFunc(req.Protocols, c.isCommon)
}

func (c *classic) joinWithoutID(s *step, req *JoinRequest, id string, reply coordinator.Reply[JoinResult]) {
	switch m := c.findInstance(req.InstanceID); {
	case m != nil:
		c.replaceInstance(s, m, req, id, reply)
	case req.InstanceID == nil && req.CanRetryWithID:
		c.promise(s, id, req.SessionTimeout)
		reply.Send(s, JoinFailure(id, kerr.MemberIDRequired))
	default:
		c.admit(s, req, id, reply)
	}
}

func (c *classic) promise(s *step, id string, timeout time.Duration) {
	if c.promised == nil {
		c.promised = map[string]*coordinator.Timer{}
	}
	c.promised[id] = new(coordinator.Timer)
	s.Schedule(c.promised[id], timeout, func(s *step) {
		c.forgetPromise(s, id)
		c.completeJoinIfReady(s)
	})
	c.keepGathering(s)
}

func (c *classic) forgetPromise(s *step, id string) (wasPromised bool) {
	timer, ok := c.promised[id]
	if ok {
		s.Cancel(timer)
		delete(c.promised, id)
	}
	return ok
}

func (c *classic) admit(s *step, req *JoinRequest, id string, reply coordinator.Reply[JoinResult]) {
	who := Identity{MemberID: id}
	if req.InstanceID != nil {
		who.InstanceID = new(strings.Clone(*req.InstanceID))
	}
	c.protocolType = strings.Clone(req.ProtocolType)
	m := c.add(who)
	m.isNew = true
	c.update(m, req)
	c.expireAfter(s, m, newMemberTimeout)
	c.awaitJoin(s, m, reply)
	c.keepGathering(s)
}

func (c *classic) rejoin(s *step, req *JoinRequest, reply coordinator.Reply[JoinResult]) {
	m, err := c.find(req.Identity)
	if err != nil {
		reply.Send(s, JoinFailure(req.MemberID, err))
		return
	}
	// A member that asks for nothing new has missed the reply. But a settled group's leader joins to have the
	// group assigned afresh, as when a topic has gained partitions.
	if m.asksFor(req.Protocols) && (c.state == CompletingRebalance || c.state == Stable && m != c.leader) {
		reply.Send(s, c.joinResult(m))
		return
	}
	c.update(m, req)
	c.awaitJoin(s, m, reply)
}

// replaceInstance gives a static member's place to its new process, under a new id that fences the old one.
// A settled group does not rebalance for that.
func (c *classic) replaceInstance(s *step, m *member, req *JoinRequest, id string, reply coordinator.Reply[JoinResult]) {
	oldID, oldLeader := m.MemberID, c.leader.MemberID
	c.answerJoin(s, m, JoinFailure(oldID, kerr.FencedInstanceID))
	c.answerSync(s, m, SyncResult{Err: kerr.FencedInstanceID})
	delete(c.byID, oldID)
	m.MemberID, c.byID[id] = id, m
	c.update(m, req)
	c.keepAlive(s, m)

	// While the leader is assigning, it knows the member by the old id, so the group must start over.
	if c.state != Stable || c.vote() != c.protocol || !c.store(s, nil) {
		c.awaitJoin(s, m, reply)
		return
	}
	result := c.joinResult(m)
	if m == c.leader && req.CanSkipAssignment {
		result.SkipAssignment = true
	} else {
		// An older client that led would assign, to no effect. So it is not told that it leads.
		result.Leader, result.Members = oldLeader, nil
	}
	reply.Send(s, result)
}

func (c *classic) update(m *member, req *JoinRequest) {
	m.clientID, m.clientHost = strings.Clone(req.ClientID), strings.Clone(req.ClientHost)
	m.sessionTimeout, m.rebalanceTimeout = req.SessionTimeout, req.RebalanceTimeout
	c.setProtocols(m, cloneProtocols(req.Protocols))
}

// cloneProtocols keeps the first of each name.
func cloneProtocols(asked []Protocol) []Protocol {
	protocols, seen := make([]Protocol, 0, len(asked)), map[string]bool{}
	for _, p := range asked {
		if !seen[p.Name] {
			seen[p.Name] = true
			protocols = append(protocols, Protocol{strings.Clone(p.Name), bytes.Clone(p.Metadata)})
		}
	}
	return protocols
}

// awaitJoin counts a member as joined, in a rebalance that it starts if none is on.
func (c *classic) awaitJoin(s *step, m *member, reply coordinator.Reply[JoinResult]) {
	c.answerJoin(s, m, JoinFailure(m.MemberID, kerr.RebalanceInProgress)) // a request that the client gave up on
	m.joinReply = reply
	c.joining++
	c.rebalance(s)
}

func (c *classic) answerJoin(s *step, m *member, result JoinResult) {
	if m.joinReply != nil {
		m.joinReply.Send(s, result)
		m.joinReply = nil
		c.joining--
	}
}

func (c *classic) joinResult(m *member) JoinResult {
	result := JoinResult{
		MemberID: m.MemberID, Leader: c.leader.MemberID, Generation: c.generation,
		ProtocolType: c.protocolType, Protocol: c.protocol,
	}
	if m == c.leader {
		for _, other := range c.members {
			result.Members = append(result.Members, JoinedMember{other.Identity, other.metadata(c.protocol)})
		}
	}
	return result
}
