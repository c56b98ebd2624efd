package sim

import (
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/protocol"
)

// There is one group. It shares out the partitions of a topic that has no logs, since nobody reads them.
const (
	groupID          = "g"
	inputTopic       = "in"
	maxInputs        = 6
	sessionTimeout   = 3 * time.Second
	rebalanceTimeout = 3 * time.Second
	maxMetadataBytes = 8
)

var inputID = protocol.UUID{1}

func inputName(index int32) protocol.TopicPartition {
	return protocol.TopicPartition{Topic: inputTopic, Partition: index}
}

// groupRole is also the machine's group.Cluster.
type groupRole struct{ *world }

func (w groupRole) input() group.Topic {
	return group.Topic{ID: inputID, Name: inputTopic, Partitions: w.inputs}
}

func (w groupRole) Topic(name string) (group.Topic, bool) { return w.input(), name == inputTopic }
func (w groupRole) Topics() iter.Seq[group.Topic]         { return slices.Values([]group.Topic{w.input()}) }

func (w groupRole) TopicByID(id protocol.UUID) (group.Topic, bool) { return w.input(), id == inputID }

func (w groupRole) Timing(string) group.Timing {
	return group.Timing{SessionTimeout: sessionTimeout, HeartbeatInterval: time.Second, AssignmentInterval: w.plan.assignmentInterval}
}

func (w groupRole) newMachine() *group.Machine {
	settings := group.Settings{
		InitialRebalanceDelay: 300 * time.Millisecond, MaxSessionTimeout: time.Minute, MaxSize: 100, MaxMetadataBytes: maxMetadataBytes,
		Retention: time.Hour, RetentionCheckInterval: time.Hour,
		Consumer: group.ConsumerSettings{MaxSize: 100, Assignors: w.plan.assignors, CanUpgrade: true, CanDowngrade: true},
	}
	if w.plan.forgets {
		settings.Retention, settings.RetentionCheckInterval = time.Second, time.Second
	}
	return group.New(settings, w, func() string { return strconv.FormatUint(w.unique(), 10) })
}

func (groupRole) send(*shard[*group.Machine], any) { panic("the group coordinator makes no requests") }

// describe leaves a classic group's members out during a rebalance, which changes them with no record.
func (groupRole) describe(m, live *group.Machine) any {
	state := struct {
		Offsets  [maxInputs]position
		Consumer group.ConsumerDescription
		Classic  *group.Description
	}{Offsets: positionsIn(m)}
	state.Consumer, _ = m.DescribeConsumer(groupID)
	if d := live.Describe(groupID); d != nil && d.State == group.Stable {
		state.Classic = m.Describe(groupID)
	}
	return state
}

// position is what a coordinator says of the group's offset in one partition.
type position struct {
	Offset    int64
	IsPending bool
}

func positionsIn(m *group.Machine) (all [maxInputs]position) {
	for index := range int32(maxInputs) {
		all[index] = position{m.Offset(groupID, inputName(index), inputID).Offset, m.IsPending(groupID, inputName(index))}
	}
	return all
}

// check looks for double ownership. A member may think that it owns a partition long after it has lost it, but the
// coordinator must then refuse its commits.
func (w groupRole) check(s *shard[*group.Machine]) {
	if w.leaderOf(s.partition) != s.replica {
		return // members may have heard of later assignments than this coordinator has
	}
	for i, a := range w.members {
		for _, b := range w.members[:i] {
			for index := range (a.owned & b.owned).all() {
				isComparable := min(a.since[index], b.since[index]) >= w.offsets.renumberedAt
				if w.Counts[RivalOwners]++; isComparable && mayCommit(s, a, index) && mayCommit(s, b, index) {
					w.fail("double ownership: %v and %v both hold partition %d", a, b, index)
				}
			}
		}
	}
}

// mayCommit asks with a commit that passes the group's fence as any other does, but is too large to be stored.
func mayCommit(s *shard[*group.Machine], m *member, index int32) bool {
	req := m.commitRequest(&write{input: index})
	req.Commits[0].Metadata, req.Producer = strings.Repeat("x", maxMetadataBytes+1), &batch.Producer{}
	var err error
	s.driver.Run(s.clock(), func(machine *group.Machine, st *step) { _, err = machine.Commit(st, req) })
	return err == nil
}

func commitOffset(req *group.CommitRequest) handler[decided[struct{}]] {
	return func(r *replica, reply func(decided[struct{}], error)) {
		decide(r.groups, reply, func(m *group.Machine, s *step) (struct{}, error) {
			errs, err := m.Commit(s, req)
			if err != nil {
				r.Counts[FencedCommits]++
				return struct{}{}, err
			}
			return struct{}{}, errs[0]
		})
	}
}

func commitInTransaction(t *transaction, req *group.CommitRequest) handler[decided[struct{}]] {
	req.Producer = &batch.Producer{ID: t.producer.ID, Epoch: t.producer.Epoch, BaseSequence: -1, Transactional: true}
	return func(r *replica, reply func(decided[struct{}], error)) {
		if r.Sabotage == SkipCommitFence {
			req.Identity, req.Generation = group.Identity{}, -1
		}
		r.verify(t, *req.Producer, maxVerifications, func(err error) {
			if err != nil {
				refuse(reply, err)
				return
			}
			if t.isEnding {
				r.expose(t.producer, t.version)
			}
			commitOffset(req)(r, reply)
		})
	}
}

// growInput adds a partition to the group's topic.
func (w *world) growInput() {
	if w.offsets == nil || w.inputs == maxInputs {
		return
	}
	w.inputs++
	w.note("the group's topic grows to %d partitions", w.inputs)
	for _, b := range w.brokers {
		if b.running != nil && b.running.replicas[w.offsets.slot] != nil {
			b.running.replicas[w.offsets.slot].groups.handle(func(m *group.Machine, s *step) { m.TopicsChanged(s, []string{inputTopic}) })
		}
	}
}
