package sim

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/group"
)

type groupProtocol int

const (
	classic groupProtocol = iota
	consumer
)

// inputSet is some partitions of the group's topic, a bit for each.
type inputSet uint8

func setOf(indexes []int32) (set inputSet) {
	for _, index := range indexes {
		set |= 1 << index
	}
	return set
}

func (w *world) allInputs() inputSet { return 1<<w.inputs - 1 }

func (s inputSet) has(index int32) bool { return s&(1<<index) != 0 }

func (s inputSet) all() iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for index := int32(0); s>>index != 0; index++ {
			if s.has(index) && !yield(index) {
				return
			}
		}
	}
}

// membership is what an application's processes have in common.
type membership struct{ isStatic bool }

// member is one process that consumes in the group.
type member struct {
	*client
	group.Identity
	generation int32 // or its epoch
	owned      inputSet
	// since says, for each partition that it owns, where the coordinator's log ended when it was given it.
	since [maxInputs]int64
}

func (m *member) String() string {
	return fmt.Sprintf("%v (%s in generation %d)", m.client, m.MemberID, m.generation)
}

// speaker is a member's side of one protocol.
type speaker interface {
	// beat does what is due to get into the group, or stay there.
	beat() error
	leave()
}

func (ms membership) consume(c *client) {
	m := &member{client: c}
	if ms.isStatic {
		m.InstanceID = &c.seat.name
	}
	c.members = append(c.members, m)
	defer func() { c.members = slices.DeleteFunc(c.members, func(other *member) bool { return other == m }) }()
	var protocol speaker = &classicMember{member: m}
	if pick(c.world, c.plan.protocols...) == consumer {
		protocol = &consumerMember{member: m}
	}
	for ; c.isWanted() && !c.lapses(); c.rest() {
		if err := protocol.beat(); errors.Is(err, kerr.FencedInstanceID) || c.falter() {
			return
		}
		if m.owned != 0 && c.oneIn(2) {
			m.commit()
		}
		if c.oneIn(6) {
			m.fetchOffsets()
		}
	}
	m.owned = 0
	protocol.leave()
}

// own takes an assignment.
func (m *member) own(assigned inputSet, decidedAt int64) {
	for index := range (assigned &^ m.owned).all() {
		m.since[index] = decidedAt
	}
	if assigned != m.owned {
		m.note("%v owns %06b", m, assigned)
		m.Counts[Assignments]++
	}
	m.owned = assigned
	if r := m.leaderOf(m.offsets); r != nil && r.groups.unavailable() == nil {
		r.groups.role.check(r.groups)
	}
}

func (w *world) anyOwner() *member {
	if len(w.members) > 0 {
		if m := pick(w, w.members...); m.owned != 0 {
			return m
		}
	}
	return nil
}

// claim makes a write the commit of one of the member's partitions.
func (m *member) claim(wr *write) *write {
	wr.input = pick(m.world, slices.Collect(m.owned.all())...)
	wr.owner, wr.ownedSince = m, m.since[wr.input]
	return wr
}

// commitRequest has the write's number for an offset.
func (m *member) commitRequest(wr *write) *group.CommitRequest {
	return &group.CommitRequest{Group: groupID, Identity: m.Identity, Generation: m.generation, RetentionMs: -1, Commits: []group.Commit{
		{TopicPartition: inputName(wr.input), TopicID: inputID, Offset: group.Offset{Offset: wr.number, LeaderEpoch: -1}, TimestampMs: -1},
	}}
}

func (m *member) commit() {
	wr := m.claim(m.newWrite(nil))
	_, err := call(m.client, m.routeTo(m.offsets), commitOffset(m.commitRequest(wr)))
	if m.note("%v commits offset %d for partition %d: %v", m, wr.number, wr.input, err); err == nil {
		m.checkAcknowledged(m.offsets, wr, -1)
		m.seat.successes++
	}
}

func (m *member) fetchOffsets() {
	got, err := askGroup(m, func(machine *group.Machine, _ *step) ([maxInputs]position, error) { return positionsIn(machine), nil })
	if err == nil {
		m.checkPositions(got.answer, got.endOffset)
	}
}

func askGroup[T any](m *member, event func(*group.Machine, *step) (T, error)) (decided[T], error) {
	return call(m.client, m.routeTo(m.offsets), func(r *replica, reply func(decided[T], error)) { decide(r.groups, reply, event) })
}
