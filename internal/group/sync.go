package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// SyncRequest is a SyncGroup of any version.
type SyncRequest struct {
	Group string
	Identity
	Generation             int32
	ProtocolType, Protocol *string           // checked where given
	Assignments            map[string][]byte // by member id; only the leader's count
}

// SyncResult answers a SyncRequest.
type SyncResult struct {
	Err                    error
	ProtocolType, Protocol string
	Assignment             []byte
}

// Sync hands a member its assignment, once the leader has sent it and it is stored.
func (m *Machine) Sync(s *step, req *SyncRequest, reply coordinator.Reply[SyncResult]) {
	if c := m.consumerGroup(req.Group); c != nil {
		reply.Send(s, c.syncClassic(s, req))
		return
	}
	c, member, err := m.findCurrent(req.Group, req.Identity, req.Generation)
	switch {
	case err != nil:
	case req.ProtocolType != nil && *req.ProtocolType != c.protocolType, req.Protocol != nil && *req.Protocol != c.protocol:
		err = kerr.InconsistentGroupProtocol
	case c.state == PreparingRebalance:
		err = kerr.RebalanceInProgress
	}
	if err != nil {
		reply.Send(s, SyncResult{Err: err})
		return
	}
	c.answerSync(s, member, SyncResult{Err: kerr.RebalanceInProgress}) // a request that the client gave up on
	member.syncReply, member.owesSync = reply, false
	switch {
	case c.state == Stable:
		c.handOut(s, member)
	case member == c.leader:
		c.assign(s, req.Assignments)
	}
}

func (c *classic) assign(s *step, assignments map[string][]byte) {
	if assignments == nil {
		assignments = map[string][]byte{}
	}
	if !c.store(s, assignments) {
		c.failSyncs(s, kerr.UnknownServerError)
		c.rebalance(s)
		return
	}
	for _, m := range c.members {
		c.handOut(s, m)
	}
}

func (c *classic) handOut(s *step, m *member) {
	c.answerSync(s, m, SyncResult{ProtocolType: c.protocolType, Protocol: c.protocol, Assignment: m.assignment})
}

func (c *classic) failSyncs(s *step, err error) {
	for _, m := range c.members {
		c.answerSync(s, m, SyncResult{Err: err})
	}
}

// answerSync starts the member's session afresh, since it could send no heartbeat while it waited.
func (c *classic) answerSync(s *step, m *member, result SyncResult) {
	if m.syncReply != nil {
		m.syncReply.Send(s, result)
		m.syncReply = nil
		c.keepAlive(s, m)
	}
}
