package group

import (
	"slices"
	"time"
)

// progress says what stands between a member and its target. The numbers are those of its record.
type progress int8

const (
	reconciled progress = iota
	revoking            // it keeps its epoch until it has given up some partitions
	waiting             // some of its target still belongs to others
)

// holding is what a member has been told that it owns.
type holding struct {
	epoch             int32
	previousEpoch     int32 // the one that it last sent before this record
	progress          progress
	assigned, revoked partitions // revoked is what it is still to give up
	// since holds the member's epoch at the time when it was given each of both.
	since map[partition]int32
}

// claim is what a member says that it owns.
type claim struct {
	isGiven bool // if not, the member may own anything that it was ever assigned
	owned   partitions
}

func (c claim) mayOwnAny(of partitions) bool {
	return len(of) > 0 && (!c.isGiven || slices.ContainsFunc(of, c.owned.has))
}

// retarget works out a new target if the group's is out of date, unless the last one is too young.
func (c *consumer) retarget(s *step) {
	if c.targetEpoch == c.epoch {
		return
	}
	age := time.Duration(s.Now.UnixMilli()-c.targetMs) * time.Millisecond // negative if the clock was set back
	if len(c.targets) > 0 && age >= 0 && age < c.timing().AssignmentInterval {
		return
	}
	members := c.sortedMembers()
	shares := make([]*share, len(members))
	for i, m := range members {
		m.subscription.resolve(c.machine.cluster)
		shares[i] = &share{instanceID: m.profile.instanceID, subscription: m.subscription, previous: c.targets[m.id]}
	}
	assignors[c.assignor()](shares)
	// A crash may part these records. The target is then still out of date, and its overlaps do no harm, since
	// a partition changes hands by its owner's record alone.
	for i, m := range members {
		if target := newPartitions(shares[i].next); !slices.Equal(target, c.targets[m.id]) {
			s.Cut()
			s.Write(targetRecord(c.groupID, m.id, target))
		}
	}
	s.Write(targetEpochRecord(c.groupID, c.epoch, s.Now.UnixMilli()))
	c.changedAt = s.Now
}

// assignor returns the one that most members name. The earlier in the broker's list wins a tie.
func (c *consumer) assignor() string {
	votes := map[string]int{}
	for _, m := range c.members {
		if m.profile.assignor != nil {
			votes[*m.profile.assignor]++
		}
	}
	return slices.MaxFunc(c.machine.settings.Consumer.Assignors, func(a, b string) int { return votes[a] - votes[b] })
}

// reconcile takes a member one step towards its target. It first gives up what is not in the target. Only then does
// it get the target's epoch, and each new partition as soon as that has no owner. knownEpoch is the one that it sent.
func (c *consumer) reconcile(s *step, m *consumerMember, knownEpoch int32, claim claim) {
	if m.progress == revoking && claim.mayOwnAny(m.revoked) {
		return
	}
	counts := m.subscription.resolve(c.machine.cluster)
	target, _ := c.targets[m.id].split(func(p partition) bool { return p.index < counts[p.topicID] })
	next := holding{epoch: m.epoch, previousEpoch: knownEpoch, progress: revoking}
	if next.assigned, next.revoked = m.assigned.split(target.has); !claim.mayOwnAny(next.revoked) {
		var taken partitions
		next.assigned, taken = target.split(func(p partition) bool { return c.owners[p] == nil || c.owners[p] == m })
		if next.epoch, next.revoked, next.progress = c.targetEpoch, nil, reconciled; len(taken) > 0 {
			next.progress = waiting
		}
	}
	if next.epoch == m.epoch && next.progress == m.progress && slices.Equal(next.assigned, m.assigned) && slices.Equal(next.revoked, m.revoked) {
		return
	}
	next.since = make(map[partition]int32, len(next.assigned)+len(next.revoked))
	for _, p := range slices.Concat(next.assigned, next.revoked) {
		// What a static member finds in its place may have been another's since it last had it.
		if next.since[p] = next.epoch; m.assigned.has(p) && m.epoch > joinEpoch {
			next.since[p] = m.since[p]
		}
	}
	s.Write(holdingRecord(c.groupID, m.id, next))
	c.changedAt = s.Now
	if s.Cancel(&m.deadline); m.progress == revoking {
		c.setDeadline(s, m)
	}
}

// The quickest that members are asked to send heartbeats: each, and all of a group's together.
const (
	quickestHeartbeat      = 50 * time.Millisecond
	quickestGroupHeartbeat = 200 * time.Microsecond
)

// heartbeatInterval is short while there may be news for the member, since a reply is the only way to tell it.
// Changes come in bursts, so once the member is at its target the interval grows with the time since the last.
func (c *consumer) heartbeatInterval(s *step, m *consumerMember) time.Duration {
	interval := max(quickestHeartbeat, time.Duration(len(c.members))*quickestGroupHeartbeat)
	if c.epoch == c.targetEpoch && c.isAtTarget(m) {
		interval = max(interval, s.Now.Sub(c.changedAt)/2)
	}
	return min(interval, c.timing().HeartbeatInterval)
}
