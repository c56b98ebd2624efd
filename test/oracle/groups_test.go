package oracle

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// offsetsTopic returns __consumer_offsets, which it has made if need be.
func (s *side) offsetsTopic() topic {
	s.await(findCoordinator("any"), `Port=<broker`)
	const name = "__consumer_offsets"
	s.awaitTopic(name)
	return topic{name, s.ask(partitionsOf(name)).(*kmsg.DescribeTopicPartitionsResponse).Topics[0].TopicID}
}

func findCoordinator(keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

// member is a member of a classic group, or with generation -1 and no id, a client outside it.
type member struct {
	group, id  string
	instance   *string
	generation int32
}

// newGroup returns an outsider of a new group, once the present broker has loaded the groups that it coordinates.
func (s *side) newGroup(suffix string) member {
	s.offsetsTopic()
	s.await(&kmsg.ListGroupsRequest{}, `^ErrorCode=NONE`)
	m := member{group: s.name(suffix), generation: -1}
	s.await(m.describe(), `ErrorCode=(NONE|GROUP_ID_NOT_FOUND)`)
	return m
}

func (m member) join(protocols ...string) *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: "connect", SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000,
	}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte("for " + name)})
	}
	return req
}

// sync assigns each of the members its place in the list.
func (m member) sync(members ...member) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, ProtocolType: new("connect"), Protocol: new("p"),
	}
	for i, assigned := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: assigned.id, MemberAssignment: []byte{byte(i)}})
	}
	return req
}

func (m member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

func (m member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
}

func (m member) describe() *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: []string{m.group}}
}

// impostors are the ways of getting a member wrong, in a fixed order.
func (m member) impostors() []member {
	return []member{
		{m.group, "nobody", nil, m.generation},
		{m.group, "", nil, m.generation},
		{m.group, m.id, m.instance, m.generation + 1},
		{m.group, m.id, m.instance, -1},
		{m.group, m.id, new("no-instance"), m.generation},
		{m.group, "nobody", m.instance, m.generation},
		{m.group + "-unknown", m.id, m.instance, m.generation},
		{"", m.id, m.instance, m.generation},
	}
}

// startJoin sends a JoinGroup that may wait, having first got a member id where the version asks for one.
func (s *side) startJoin(label string, m *member, req *kmsg.JoinGroupRequest) (finish func()) {
	if s.versioned(req).GetVersion() >= 4 && m.id == "" && (m.instance == nil || req.Version < 5) {
		req.MemberID = s.check(label+", for an id", req).(*kmsg.JoinGroupResponse).MemberID
	}
	joined := s.later(label, req)
	return func() {
		resp := joined().(*kmsg.JoinGroupResponse)
		m.id, m.generation = resp.MemberID, resp.Generation
	}
}

// stableGroup returns the only member of a new group.
func (s *side) stableGroup(suffix string, instance *string) member {
	m := s.newGroup(suffix)
	m.instance = instance
	s.startJoin("the first joins", &m, m.join("p", "q"))()
	s.check("the first syncs", m.sync(m))
	return m
}

func TestFindCoordinator(t *testing.T) {
	single.eachVersion(t, kmsg.FindCoordinator, func(s *side, _ int16) {
		s.offsetsTopic()
		s.check("groups", findCoordinator("a", "b", "a"))
		s.check("no name", findCoordinator(""))
		s.check("no keys", &kmsg.FindCoordinatorRequest{})
		s.check("a malformed share key", with(findCoordinator("a"), func(r *kmsg.FindCoordinatorRequest) { r.CoordinatorType = 2 }))
		s.check("unknown kind", with(findCoordinator("a"), func(r *kmsg.FindCoordinatorRequest) { r.CoordinatorType = 9 }))
	})
}

// TestRebalance takes a group from one member to two, to one and to none, and looks at it in every state.
func TestRebalance(t *testing.T) {
	script := func(s *side, _ int16) {
		first := s.stableGroup("g", nil)
		look := func(state string) {
			s.await(first.describe(), `State="`+state)
			s.check("described when "+state, first.describe())
			s.check("heartbeat when "+state, first.heartbeat())
		}
		look("Stable")
		s.check("synced again", first.sync())
		second := member{group: first.group}
		secondJoined := s.startJoin("the second joins", &second, second.join("p"))
		look("PreparingRebalance")
		s.check("synced too late", first.sync())
		s.startJoin("the first joins again", &first, first.join("q", "p"))()
		secondJoined()
		look("CompletingRebalance")
		s.startJoin("the second repeats its join", &second, second.join("p"))()
		secondSynced := s.later("the second syncs, and is left out", second.sync())
		s.check("the leader syncs", first.sync(first))
		secondSynced()
		look("Stable")
		s.startJoin("a follower joins with nothing new", &second, second.join("p"))()
		s.check("the leader leaves", first.leave())
		look("PreparingRebalance")
		s.startJoin("the second takes over", &second, second.join("p"))()
		s.check("the last leaves", second.leave())
		look("Empty")
	}
	for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups} {
		single.eachVersion(t, key, script)
	}
}

func TestRefusedJoins(t *testing.T) {
	single.eachVersion(t, kmsg.JoinGroup, func(s *side, _ int16) {
		m := s.stableGroup("g", nil)
		for _, group := range []string{m.group, s.name("new")} {
			try := func(label string, edit func(*kmsg.JoinGroupRequest)) {
				s.check(label, with(member{group: group}.join("p"), edit))
			}
			try("no group", func(r *kmsg.JoinGroupRequest) { r.Group = "" })
			try("a short session", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 })
			try("a long session", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 })
			try("an unknown member", func(r *kmsg.JoinGroupRequest) { r.MemberID = "nobody" })
			s.check("the group is as it was", member{group: group}.describe())
			try("no protocols", func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })
			try("no protocol type", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" })
		}
		s.check("another protocol", member{group: m.group}.join("other"))
		s.check("another protocol type", with(m.join("p"), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "other" }))
	})
}

func TestStaticMembers(t *testing.T) {
	single.eachVersion(t, kmsg.JoinGroup, func(s *side, version int16) {
		if version < 5 {
			s.stableGroup("g", nil)
			return
		}
		old := s.stableGroup("g", new("one"))
		restarted := member{group: old.group, instance: old.instance}
		s.startJoin("restarted", &restarted, restarted.join("p", "q"))()
		s.check("it keeps its assignment", restarted.sync())
		s.check("described", old.describe())
		s.check("the old one beats", old.heartbeat())
		s.check("the old one joins", old.join("p"))
		s.check("an unknown instance with an id", member{group: old.group, id: restarted.id, instance: new("two")}.join("p"))
		changed := member{group: old.group, instance: old.instance}
		s.startJoin("restarted with another protocol", &changed, changed.join("q"))()
		s.check("removed by its instance id", member{group: old.group, instance: old.instance}.leave())
		s.check("empty", old.describe())
	})
}

func TestImpostors(t *testing.T) {
	each := func(key kmsg.Key, request func(member) kmsg.Request) {
		single.eachVersion(t, key, func(s *side, _ int16) {
			var m member
			for i := range m.impostors() {
				if i == 0 || key == kmsg.LeaveGroup { // some of these do remove the member
					m = s.stableGroup(fmt.Sprint("g", i), new("one"))
				}
				s.check(fmt.Sprint("impostor ", i), request(m.impostors()[i]))
			}
		})
	}
	each(kmsg.Heartbeat, func(m member) kmsg.Request { return m.heartbeat() })
	each(kmsg.SyncGroup, func(m member) kmsg.Request { return m.sync() })
	each(kmsg.LeaveGroup, func(m member) kmsg.Request { return m.leave() })
	single.compare(t, func(s *side) {
		m := s.stableGroup("g", nil)
		s.check("another protocol", with(m.sync(), func(r *kmsg.SyncGroupRequest) { r.Protocol = new("q") }))
		s.check("another protocol type", with(m.sync(), func(r *kmsg.SyncGroupRequest) { r.ProtocolType = new("other") }))
		s.check("no protocol", with(m.sync(), func(r *kmsg.SyncGroupRequest) { r.Protocol = nil }))
		s.check("nobody leaves", &kmsg.LeaveGroupRequest{Group: m.group})
	})
}

func TestDescribeGroups(t *testing.T) {
	single.eachVersion(t, kmsg.DescribeGroups, func(s *side, _ int16) {
		m := s.stableGroup("g", new("one"))
		s.check("known, unknown and nameless", &kmsg.DescribeGroupsRequest{Groups: []string{m.group, "unknown", "", m.group}, IncludeAuthorizedOperations: true})
		s.check("none", &kmsg.DescribeGroupsRequest{})
	})
}

func TestListGroups(t *testing.T) {
	single.eachVersion(t, kmsg.ListGroups, func(s *side, _ int16) {
		s.stableGroup("stable", nil)
		s.ask(s.stableGroup("empty", nil).leave())
		s.ask(s.newGroup("simple").commit(s.filled(), 0, 1))
		list := func(states, types []string) {
			s.check(fmt.Sprint(states, types), &kmsg.ListGroupsRequest{StatesFilter: states, TypesFilter: types}, varies(`^Groups(\[Test|=)`))
		}
		list(nil, nil)
		for _, state := range []string{"Stable", "EMPTY", " stable ", "nonsense"} {
			list([]string{state}, nil)
		}
		for _, kind := range []string{"classic", "Classic", "consumer", "nonsense"} {
			list(nil, []string{kind})
		}
	})
}

func TestDeleteGroups(t *testing.T) {
	single.eachVersion(t, kmsg.DeleteGroups, func(s *side, _ int16) {
		a, stable, simple := s.filled(), s.stableGroup("stable", nil), s.newGroup("simple")
		s.ask(simple.commit(a, 0, 1))
		s.check("all kinds", &kmsg.DeleteGroupsRequest{Groups: []string{stable.group, simple.group, simple.group, "unknown", ""}})
		s.check("none", &kmsg.DeleteGroupsRequest{})
		s.check("gone", simple.describe())
		s.check("with its offsets", simple.committed(a, 0))
	})
}
