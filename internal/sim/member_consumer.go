package sim

import (
	"slices"

	"github.com/klamm-io/klamm/internal/group"
)

// consumerMember speaks the consumer protocol.
type consumerMember struct {
	*member
	// isUnderstood says that the coordinator has heard all that a heartbeat could tell it.
	isUnderstood bool
}

func (m *consumerMember) request() *group.HeartbeatRequest {
	if m.MemberID == "" {
		m.MemberID = m.client.String()
	}
	req := &group.HeartbeatRequest{Group: groupID, Identity: m.Identity, Epoch: m.generation, ClientID: m.seat.name}
	if !m.isUnderstood {
		req.RebalanceTimeout, req.Topics, req.Owned = new(rebalanceTimeout), []string{inputTopic}, []group.TopicPartitions{}
		if m.owned != 0 {
			req.Owned = append(req.Owned, group.TopicPartitions{ID: inputID, Indexes: slices.Collect(m.owned.all())})
		}
	}
	return req
}

func (m *consumerMember) send(req *group.HeartbeatRequest) (decided[group.HeartbeatResult], error) {
	return askGroup(m.member, func(machine *group.Machine, s *step) (group.HeartbeatResult, error) {
		before := machine.Describe(groupID)
		result, err := machine.ConsumerHeartbeat(s, req)
		if err == nil && before != nil && len(before.Members) > 0 {
			m.Counts[Migrations]++
		}
		return result, err
	})
}

func (m *consumerMember) beat() error {
	got, err := m.send(m.request())
	if m.isUnderstood = err == nil; err != nil {
		if m.note("%v sends a heartbeat: %v", m, err); !isTransient(err) {
			m.owned, m.generation = 0, 0
		}
		return err
	}
	m.generation = got.answer.Epoch
	if got.answer.Assignment != nil {
		var assigned inputSet
		for _, topic := range got.answer.Assignment {
			assigned = setOf(topic.Indexes)
		}
		m.isUnderstood = assigned == m.owned
		m.own(assigned, got.endOffset)
	}
	return nil
}

func (m *consumerMember) leave() {
	req := m.request()
	if req.Epoch = -1; m.InstanceID != nil {
		req.Epoch = -2
	}
	_, _ = m.send(req) // it goes whatever the answer
}
