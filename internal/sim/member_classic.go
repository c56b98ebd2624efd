package sim

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
)

// classicMember rebalances eagerly: it gives up all that it owns before it joins.
type classicMember struct {
	*member
	isSettled bool
	// sharedInputs is how many partitions it shared out as the leader of this generation, or else 0.
	sharedInputs int32
}

var subscription = (&kmsg.ConsumerMemberMetadata{Topics: []string{inputTopic}}).AppendTo(nil)

func (m *classicMember) beat() (err error) {
	if m.isSettled && (m.sharedInputs == 0 || m.sharedInputs == m.inputs) {
		who, generation := m.Identity, m.generation
		_, err = askGroup(m.member, func(machine *group.Machine, s *step) (struct{}, error) {
			return struct{}{}, machine.Heartbeat(s, groupID, who, generation)
		})
		if err == nil || isTransient(err) || errors.Is(err, kerr.FencedInstanceID) {
			return err
		}
	}
	m.owned, m.sharedInputs = 0, 0
	if err = m.rebalance(); errors.Is(err, kerr.MemberIDRequired) {
		err = m.rebalance()
	}
	if m.isSettled = err == nil; errors.Is(err, kerr.UnknownMemberID) {
		m.MemberID = ""
	}
	return err
}

func (m *classicMember) rebalance() error {
	join := &group.JoinRequest{
		Group: groupID, Identity: m.Identity, ClientID: m.seat.name, SessionTimeout: sessionTimeout, RebalanceTimeout: rebalanceTimeout,
		ProtocolType: "consumer", Protocols: []group.Protocol{{Name: "range", Metadata: subscription}}, CanRetryWithID: true, CanSkipAssignment: true,
	}
	joined, err := awaitGroup(m.member, func(machine *group.Machine, s *step, reply coordinator.Reply[group.JoinResult]) {
		machine.Join(s, join, reply)
	})
	m.note("%v joins: generation %d, %v", m, joined.answer.Generation, cmp.Or(err, joined.answer.Err))
	if err = cmp.Or(err, joined.answer.Err); err == nil || errors.Is(err, kerr.MemberIDRequired) {
		m.MemberID, m.generation = joined.answer.MemberID, joined.answer.Generation
	}
	if err != nil {
		return err
	}
	sync := &group.SyncRequest{Group: groupID, Identity: m.Identity, Generation: m.generation, Assignments: m.assign(joined.answer)}
	synced, err := awaitGroup(m.member, func(machine *group.Machine, s *step, reply coordinator.Reply[group.SyncResult]) {
		machine.Sync(s, sync, reply)
	})
	if err = cmp.Or(err, synced.answer.Err); err != nil {
		return err
	}
	var assignment kmsg.ConsumerMemberAssignment
	if len(synced.answer.Assignment) > 0 {
		m.must(assignment.ReadFrom(synced.answer.Assignment))
	}
	for _, topic := range assignment.Topics {
		m.own(setOf(topic.Partitions), synced.endOffset)
	}
	return nil
}

// assign deals the partitions out from a member of its own choice, so that each generation moves them.
func (m *classicMember) assign(joined group.JoinResult) map[string][]byte {
	if len(joined.Members) == 0 {
		return nil
	}
	if m.sharedInputs = m.inputs; joined.SkipAssignment { // the process before it may have missed the topic's growth
		m.sharedInputs = m.plan.inputs
		return nil
	}
	shares, first := make([][]int32, len(joined.Members)), m.random.IntN(len(joined.Members))
	for index := range m.inputs {
		i := (first + int(index)) % len(shares)
		shares[i] = append(shares[i], index)
	}
	assignments := map[string][]byte{}
	for i, share := range shares {
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: inputTopic, Partitions: share}}}
		assignments[joined.Members[i].MemberID] = assignment.AppendTo(nil)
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
