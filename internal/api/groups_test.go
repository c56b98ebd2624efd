package api

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

func atEveryGroupVersion(t *testing.T, test func(f *groupsFixture, version int16)) {
	for version := range int16(offsetsByIDVersion + 1) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) { test(newGroupsFixture(t), version) })
	}
}

func groupJoinRequest() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: "g", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "connect",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: []byte("wants")}},
	}
}

// groupCommitRequest commits the offset 7 in some partitions of "t", as a client that is no member.
func groupCommitRequest(groupID string, partitions ...int32) *kmsg.OffsetCommitRequest {
	topic := kmsg.OffsetCommitRequestTopic{Topic: "t", TopicID: groupsTopicID}
	for _, partition := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
			Partition: partition, Offset: 7, Timestamp: -1, LeaderEpoch: 3, Metadata: new("note"),
		})
	}
	return &kmsg.OffsetCommitRequest{Group: groupID, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{topic}}
}

func (f *groupsFixture) commit(version int16, req *kmsg.OffsetCommitRequest) (codes []int16) {
	for _, p := range askGroups(f, f.OffsetCommit, version, req).Topics[0].Partitions {
		codes = append(codes, p.ErrorCode)
	}
	return codes
}

// fetch returns "partition:offset:epoch:metadata:error" for partitions of "t", or for all, and the group's error.
func (f *groupsFixture) fetch(version int16, partitions ...int32) string {
	req := &kmsg.OffsetFetchRequest{Group: "g", Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", MemberEpoch: -1}}}
	if partitions != nil {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", TopicID: groupsTopicID, Partitions: partitions}}
	}
	resp := askGroups(f, f.OffsetFetch, version, req)
	var found []kmsg.OffsetFetchResponseTopicPartition
	for _, topic := range resp.Topics {
		found = append(found, topic.Partitions...)
	}
	for _, g := range resp.Groups {
		resp.ErrorCode = g.ErrorCode
		for _, topic := range g.Topics {
			for _, p := range topic.Partitions {
				found = append(found, kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	var text strings.Builder
	for _, p := range found {
		fmt.Fprintf(&text, "%d:%d:%d:%s:%d ", p.Partition, p.Offset, p.LeaderEpoch, *p.Metadata, p.ErrorCode)
	}
	return text.String() + strconv.Itoa(int(resp.ErrorCode))
}

func TestAGroupsLifeAtEveryVersion(t *testing.T) {
	atEveryGroupVersion(t, func(f *groupsFixture, version int16) {
		join := groupJoinRequest()
		joined := askGroups(f, f.JoinGroup, version, join)
		if version >= 4 {
			f.equal("first join", joined.ErrorCode, kerr.MemberIDRequired.Code)
			join.MemberID = joined.MemberID
			joined = askGroups(f, f.JoinGroup, version, join)
		}
		id := joined.MemberID
		f.equal("join", []any{joined.ErrorCode, joined.Generation, joined.LeaderID, *joined.Protocol}, []any{int16(0), int32(1), id, "p"})
		f.equal("members", joined.Members, []kmsg.JoinGroupResponseMember{{MemberID: id, ProtocolMetadata: []byte("wants")}})
		synced := askGroups(f, f.SyncGroup, version, &kmsg.SyncGroupRequest{
			Group: "g", MemberID: id, Generation: 1, ProtocolType: new("connect"), Protocol: new("p"),
			GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: id, MemberAssignment: []byte("gets")}},
		})
		f.equal("assignment", string(synced.MemberAssignment), "gets")

		for range 2 {
			heartbeat := &kmsg.HeartbeatRequest{Group: "g", MemberID: id, Generation: 1}
			f.equal("heartbeat", askGroups(f, f.Heartbeat, version, heartbeat).ErrorCode, int16(0))
			want := kmsg.NewDescribeGroupsResponseGroup()
			want.Group, want.State, want.ProtocolType, want.Protocol = "g", "Stable", "connect", "p"
			want.Members = []kmsg.DescribeGroupsResponseGroupMember{{
				MemberID: id, ClientID: "client", ClientHost: "/127.0.0.1", ProtocolMetadata: []byte("wants"), MemberAssignment: []byte("gets"),
			}}
			f.equal("description", askGroups(f, f.DescribeGroups, version, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).Groups[0], want)
			f.failOver()
		}
		listed := askGroups(f, f.ListGroups, version, &kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}, TypesFilter: []string{"Classic"}})
		f.equal("listed", listed.Groups[0].ProtocolType, "connect")

		leave := &kmsg.LeaveGroupRequest{Group: "g", MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
		remove := &kmsg.DeleteGroupsRequest{Groups: []string{"g", "g"}}
		f.equal("early delete", askGroups(f, f.DeleteGroups, version, remove).Groups[0].ErrorCode, kerr.NonEmptyGroup.Code)
		f.equal("leave", askGroups(f, f.LeaveGroup, version, leave).ErrorCode, int16(0))
		f.equal("delete", askGroups(f, f.DeleteGroups, version, remove).Groups, []kmsg.DeleteGroupsResponseGroup{{Group: "g"}})
		f.equal("groups left", len(askGroups(f, f.ListGroups, version, &kmsg.ListGroupsRequest{}).Groups), 0)
	})
}

func TestOffsetsAtEveryVersion(t *testing.T) {
	atEveryGroupVersion(t, func(f *groupsFixture, version int16) {
		f.equal("commit", f.commit(version, groupCommitRequest("g", 1, 9)), []int16{0, kerr.UnknownTopicOrPartition.Code})
		f.failOver()
		stored := "1:7:-1:note:0 0"
		if version >= 6 {
			stored = "1:7:3:note:0 0"
		}
		f.equal("fetch", f.fetch(version, 0, 1), "0:-1:-1::0 "+stored)
		f.equal("fetch all", f.fetch(max(version, 2)), stored)

		f.Resign(0)
		f.equal("commit elsewhere", f.commit(version, groupCommitRequest("g", 1)), []int16{kerr.NotCoordinator.Code})
		if version < 2 {
			f.equal("fetch elsewhere", f.fetch(version, 1), "1:-1:-1::16 0")
		} else {
			f.equal("fetch elsewhere", f.fetch(version, 1), "16")
		}
	})
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	f := newGroupsFixture(t)
	f.commit(9, groupCommitRequest("g", 0, 1))
	f.change(metadata.Record{RemoveTopic: &groupsTopicID})
	f.equal("after the deletion", f.fetch(9), "0")
	f.equal("by the old id", f.fetch(10, 0), "0:-1:-1::100 0")
	f.equal("commit by the old id", f.commit(10, groupCommitRequest("g", 0)), []int16{kerr.UnknownTopicID.Code})
}

func TestOffsetsOfADeletedTopicAreNotServedForItsSuccessor(t *testing.T) {
	f := newGroupsFixture(t)
	f.commit(9, groupCommitRequest("g", 0))
	f.Resign(0) // so no coordinator hears of the deletion
	f.change(metadata.Record{RemoveTopic: &groupsTopicID})
	f.createTopic("t", protocol.UUID{2}, 2)
	f.failOver()
	f.equal("fetch", f.fetch(9, 0), "0:-1:-1::0 0")
	f.equal("fetch all", f.fetch(9), "0")
}

func TestOffsetsAreJudgedByTheAppliedImageBeforeItIsPublished(t *testing.T) {
	f := newGroupsFixture(t)
	stale := f.metadata.Load()
	f.change(metadata.Record{RemoveTopic: &groupsTopicID})
	f.createTopic("t", protocol.UUID{2}, 2)
	f.commit(9, groupCommitRequest("g", 0))
	f.metadata.Store(stale)
	f.equal("fetch", f.fetch(9, 0), "0:7:3:note:0 0")
}

func TestOffsetDeleteAnswersForEachPartition(t *testing.T) {
	f := newGroupsFixture(t)
	req := &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: "t", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}, {Partition: 9}}},
	}}
	f.equal("no group", askGroups(f, f.OffsetDelete, 0, req).ErrorCode, kerr.GroupIDNotFound.Code)
	f.commit(9, groupCommitRequest("g", 0, 1))
	f.equal("delete", askGroups(f, f.OffsetDelete, 0, req).Topics[0].Partitions,
		[]kmsg.OffsetDeleteResponseTopicPartition{{Partition: 0}, {Partition: 9, ErrorCode: kerr.UnknownTopicOrPartition.Code}})
	f.equal("left", f.fetch(9), "1:7:3:note:0 0")
}

func TestGroupRequestsThatNoRecordCouldHoldStoreNothing(t *testing.T) {
	f := newGroupsFixture(t)
	long := strings.Repeat("x", 1<<15)
	for i, spoil := range []func(*kmsg.JoinGroupRequest){
		func(r *kmsg.JoinGroupRequest) { r.Group = long },
		func(r *kmsg.JoinGroupRequest) { r.InstanceID = &long },
		func(r *kmsg.JoinGroupRequest) { r.ProtocolType = long },
		func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = long },
	} {
		req := groupJoinRequest()
		req.Version = 9
		spoil(req)
		if code := f.JoinGroup(t.Context(), Caller{}, req).ErrorCode; code != kerr.InvalidRequest.Code && code != kerr.InvalidGroupID.Code {
			t.Errorf("join %d: got the code %d", i, code)
		}
	}
	for groupID, want := range map[string]*kerr.Error{long: kerr.InvalidGroupID, long[1:]: kerr.InvalidCommitOffsetSize} {
		req := groupCommitRequest(groupID, make([]int32, 2000)...)
		req.Version = 9
		f.equal("commit", f.OffsetCommit(t.Context(), Caller{}, req).Topics[0].Partitions[0].ErrorCode, want.Code)
	}
	f.equal("log end", f.partition.log.EndOffset(), int64(0))
}

// laggingPartition takes records, and never commits them.
type laggingPartition struct{ loneOffsetsPartition }

func (laggingPartition) AwaitCommit(_ int64, _ int32, _ time.Time, done func(error)) {
	done(kerr.RequestTimedOut)
}

func TestNobodyIsToldOfAnAssignmentThatIsNotCommitted(t *testing.T) {
	f := newGroupsFixture(t)
	f.change(metadata.Record{Features: &metadata.Features{Levels: map[string]int16{metadata.GroupFeature: 1}}})
	f.epoch++
	f.Lead(0, laggingPartition{f.partition}, f.epoch)
	joined := askGroups(f, f.ConsumerGroupHeartbeat, 1, &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "g", MemberID: "a", RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	f.equal("heartbeat", []any{joined.ErrorCode, joined.Assignment == nil}, []any{kerr.CoordinatorNotAvailable.Code, true})
	describe := func() kmsg.ConsumerGroupDescribeResponseGroup {
		return askGroups(f, f.ConsumerGroupDescribe, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}).Groups[0]
	}
	f.equal("description", describe().ErrorCode, kerr.CoordinatorNotAvailable.Code)
	f.failOver()
	f.equal("once committed", describe().Members[0].Assignment.TopicPartitions[0].Partitions, []int32{0, 1})
}

// BenchmarkGroupsLoad takes over a partition that holds a million offsets: 1,000 groups on 1,000 partitions.
func BenchmarkGroupsLoad(b *testing.B) {
	f := newGroupsFixture(b)
	f.createTopic("wide", protocol.UUID{2}, 1000)
	partitions := make([]int32, 1000)
	for i := range partitions {
		partitions[i] = int32(i)
	}
	for i := range 1000 {
		req := groupCommitRequest(fmt.Sprint("group-", i), partitions...)
		req.Topics[0].Topic = "wide"
		f.equal("commit", f.commit(9, req)[0], int16(0))
	}
	for b.Loop() {
		f.failOver()
	}
}

func BenchmarkGroupsCommit(b *testing.B) {
	f := newGroupsFixture(b)
	req := groupCommitRequest("g", 0)
	req.Version = 9
	for b.Loop() {
		f.OffsetCommit(b.Context(), Caller{}, req)
	}
}
