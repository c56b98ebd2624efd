package sim

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
)

// classicMember speaks the classic protocol. If it is eager it gives up all that it owns before it joins. If it is
// cooperative it keeps its partitions, and joins again after it has been told to give some up.
type classicMember struct {
	*member
	isSettled bool
	// leads says that it must see to a rebalance unless all the partitions there are have been dealt.
	leads bool
	dealt inputSet
}

func (m *classicMember) beat() (err error) {
	if m.isSettled && (!m.leads || m.dealt == m.allInputs()) {
		who, generation := m.Identity, m.generation
		_, err = askGroup(m.member, func(machine *group.Machine, s *step) (struct{}, error) {
			return struct{}{}, machine.Heartbeat(s, groupID, who, generation)
		})
		if err == nil || isTransient(err) || errors.Is(err, kerr.FencedInstanceID) {
			return err
		}
	}
	if m.isSettled = false; !m.plan.isCooperative || isLost(err) {
		m.owned = 0
	}
	if err = m.rebalance(); errors.Is(err, kerr.MemberIDRequired) {
		err = m.rebalance()
	}
	if isLost(err) {
		m.owned = 0
	}
	if errors.Is(err, kerr.UnknownMemberID) {
		m.MemberID = ""
	}
	return err
}

func isLost(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration)
}

func (m *classicMember) rebalance() error {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{inputTopic}}
	if m.plan.isCooperative {
		subscription.Version, subscription.Generation = 2, m.generation
		subscription.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: inputTopic, Partitions: slices.Collect(m.owned.all())}}
	}
	join := &group.JoinRequest{
		Group: groupID, Identity: m.Identity, ClientID: m.seat.name, SessionTimeout: sessionTimeout, RebalanceTimeout: rebalanceTimeout,
		ProtocolType: "consumer", Protocols: []group.Protocol{{Name: "dealer", Metadata: subscription.AppendTo(nil)}},
		CanRetryWithID: true, CanSkipAssignment: true,
	}
	joined, err := awaitGroup(m.member, func(machine *group.Machine, s *step, reply coordinator.Reply[group.JoinResult]) {
		machine.Join(s, join, reply)
	})
	err = cmp.Or(err, joined.answer.Err)
	if m.note("%v joins: generation %d, %v", m, joined.answer.Generation, err); err == nil || errors.Is(err, kerr.MemberIDRequired) {
		m.MemberID = joined.answer.MemberID
	}
	if err != nil {
		return err
	}
	return m.sync(joined.answer)
}

func (m *classicMember) sync(joined group.JoinResult) error {
	req := &group.SyncRequest{Group: groupID, Identity: m.Identity, Generation: joined.Generation, Assignments: m.assign(joined)}
	synced, err := awaitGroup(m.member, func(machine *group.Machine, s *step, reply coordinator.Reply[group.SyncResult]) {
		machine.Sync(s, req, reply)
	})
	if err = cmp.Or(err, synced.answer.Err); err != nil {
		return err
	}
	var assignment kmsg.ConsumerMemberAssignment
	if len(synced.answer.Assignment) > 0 {
		m.must(assignment.ReadFrom(synced.answer.Assignment))
	}
	var assigned inputSet
	for _, topic := range assignment.Topics {
		assigned = setOf(topic.Partitions)
	}
	m.isSettled, m.generation, m.owned = m.owned&^assigned == 0, joined.Generation, 0
	m.own(assigned, synced.endOffset)
	return nil
}

// assign deals the partitions out, but for those that another member still claims. An eager leader begins with any
// member, so that each generation moves them.
func (m *classicMember) assign(joined group.JoinResult) map[string][]byte {
	if m.leads, m.dealt = len(joined.Members) > 0, 0; !m.leads || joined.SkipAssignment {
		return nil
	}
	claims, claimed, first := make([]inputSet, len(joined.Members)), inputSet(0), 0
	for i, other := range joined.Members {
		var subscription kmsg.ConsumerMemberMetadata
		m.must(subscription.ReadFrom(other.Metadata))
		for _, topic := range subscription.OwnedPartitions {
			claims[i] = setOf(topic.Partitions)
		}
		claimed |= claims[i]
	}
	if !m.plan.isCooperative {
		first = m.random.IntN(len(claims))
	}
	assignments := map[string][]byte{}
	for i, other := range joined.Members {
		share := kmsg.ConsumerMemberAssignmentTopic{Topic: inputTopic}
		for index := int32((first + i) % len(claims)); index < m.inputs; index += int32(len(claims)) {
			if claims[i].has(index) || !claimed.has(index) {
				share.Partitions, m.dealt = append(share.Partitions, index), m.dealt|1<<index
			}
		}
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{share}}
		assignments[other.MemberID] = assignment.AppendTo(nil)
	}
	return assignments
}

func (m *classicMember) leave() {
	if who := m.Identity; who.InstanceID == nil {
		_, _ = askGroup(m.member, func(machine *group.Machine, s *step) ([]error, error) { // it goes whatever the answer
			return machine.Leave(s, groupID, []group.Identity{who}), nil
		})
	}
}

// awaitGroup waits for as long as a rebalance may take.
func awaitGroup[T any](m *member, event func(*group.Machine, *step, coordinator.Reply[T])) (decided[T], error) {
	via := m.routeTo(m.offsets)
	via.timeout += rebalanceTimeout
	return call(m.client, via, func(r *replica, reply func(decided[T], error)) { await(r.groups, reply, event) })
}
