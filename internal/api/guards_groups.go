package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
)

func guardFindCoordinator(c *conn, req *kmsg.FindCoordinatorRequest, answer func() *kmsg.FindCoordinatorResponse) *kmsg.FindCoordinatorResponse {
	resource, refusal := aGroup, errGroupDenied
	if req.CoordinatorType == transactionKeys {
		resource, refusal = aTransaction, errTransactionDenied
	} else if req.CoordinatorType != groupKeys {
		return answer() // which refuses it
	}
	passes := func(key string) bool { return c.may(opDescribe, resource, key) }
	if req.Version < 4 {
		if passes(req.CoordinatorKey) {
			return answer()
		}
		return &kmsg.FindCoordinatorResponse{ErrorCode: refusal.Code, ErrorMessage: protocol.Message(refusal), NodeID: -1, Port: -1}
	}
	denied, resp := withhold(&req.CoordinatorKeys, passes), &kmsg.FindCoordinatorResponse{}
	if len(req.CoordinatorKeys) > 0 { // or a stranger could have the coordinators' topic made
		resp = answer()
	}
	for _, key := range denied {
		resp.Coordinators = append(resp.Coordinators,
			kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: refusal.Code, ErrorMessage: protocol.Message(refusal)})
	}
	return resp
}

func guardJoin(c *conn, req *kmsg.JoinGroupRequest, answer func() *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
	if c.may(opRead, aGroup, req.Group) {
		return answer()
	}
	return &kmsg.JoinGroupResponse{ErrorCode: errGroupDenied.Code, Generation: -1}
}

func guardSync(c *conn, req *kmsg.SyncGroupRequest, answer func() *kmsg.SyncGroupResponse) *kmsg.SyncGroupResponse {
	if c.may(opRead, aGroup, req.Group) {
		return answer()
	}
	return &kmsg.SyncGroupResponse{ErrorCode: errGroupDenied.Code}
}

func guardHeartbeat(c *conn, req *kmsg.HeartbeatRequest, answer func() *kmsg.HeartbeatResponse) *kmsg.HeartbeatResponse {
	if c.may(opRead, aGroup, req.Group) {
		return answer()
	}
	return &kmsg.HeartbeatResponse{ErrorCode: errGroupDenied.Code}
}

func guardLeave(c *conn, req *kmsg.LeaveGroupRequest, answer func() *kmsg.LeaveGroupResponse) *kmsg.LeaveGroupResponse {
	if c.may(opRead, aGroup, req.Group) {
		return answer()
	}
	return &kmsg.LeaveGroupResponse{ErrorCode: errGroupDenied.Code}
}

func guardListGroups(c *conn, _ *kmsg.ListGroupsRequest, answer func() *kmsg.ListGroupsResponse) *kmsg.ListGroupsResponse {
	resp := answer()
	if !c.permits(opDescribe, theCluster, auth.ClusterName) {
		withhold(&resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return c.permits(opDescribe, aGroup, g.Group) })
	}
	return resp
}

func guardDescribeGroups(c *conn, req *kmsg.DescribeGroupsRequest, answer func() *kmsg.DescribeGroupsResponse) *kmsg.DescribeGroupsResponse {
	denied := withhold(&req.Groups, func(id string) bool { return c.may(opDescribe, aGroup, id) })
	resp := answer()
	for i := range resp.Groups {
		g := &resp.Groups[i]
		g.AuthorizedOperations = c.authorizedOf(g.AuthorizedOperations, aGroup, g.Group)
	}
	for _, id := range denied {
		resp.Groups = append(resp.Groups, kmsg.DescribeGroupsResponseGroup{Group: id, ErrorCode: errGroupDenied.Code, AuthorizedOperations: operationsNotAsked})
	}
	return resp
}

func guardDeleteGroups(c *conn, req *kmsg.DeleteGroupsRequest, answer func() *kmsg.DeleteGroupsResponse) *kmsg.DeleteGroupsResponse {
	denied := withhold(&req.Groups, func(id string) bool { return c.may(opDelete, aGroup, id) })
	resp := answer()
	for _, id := range slices.Compact(slices.Sorted(slices.Values(denied))) {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: errGroupDenied.Code})
	}
	return resp
}

func guardOffsetCommit(c *conn, req *kmsg.OffsetCommitRequest, answer func() *kmsg.OffsetCommitResponse) *kmsg.OffsetCommitResponse {
	refuse := func(t kmsg.OffsetCommitRequestTopic, code int16) kmsg.OffsetCommitResponseTopic {
		return kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: each(t.Partitions,
			func(p kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
				return kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			})}
	}
	if !c.may(opRead, aGroup, req.Group) {
		return &kmsg.OffsetCommitResponse{Topics: each(req.Topics,
			func(t kmsg.OffsetCommitRequestTopic) kmsg.OffsetCommitResponseTopic {
				return refuse(t, errGroupDenied.Code)
			})}
	}
	refused := withholdTopics(c, &req.Topics, opRead, req.Version >= offsetsByIDVersion,
		func(t kmsg.OffsetCommitRequestTopic) (string, protocol.UUID) { return t.Topic, t.TopicID })
	resp := answer()
	for _, t := range refused {
		resp.Topics = append(resp.Topics, refuse(t.item, t.code))
	}
	return resp
}

// guardOffsetFetch judges the topics in the reply. The request changes nothing, and whoever asks for all is shown only
// those that they may describe.
func guardOffsetFetch(c *conn, req *kmsg.OffsetFetchRequest, answer func() *kmsg.OffsetFetchResponse) *kmsg.OffsetFetchResponse {
	if req.Version < 8 {
		return guardOffsetFetchOfOne(c, req, answer)
	}
	denied := withhold(&req.Groups, func(g kmsg.OffsetFetchRequestGroup) bool { return c.may(opDescribe, aGroup, g.Group) })
	resp := answer()
	for i := range resp.Groups {
		g := &resp.Groups[i]
		if req.Groups[i].Topics == nil {
			withhold(&g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return c.permits(opDescribe, aTopic, t.Topic) })
			continue
		}
		refused := withholdTopics(c, &g.Topics, opDescribe, req.Version >= offsetsByIDVersion,
			func(t kmsg.OffsetFetchResponseGroupTopic) (string, protocol.UUID) { return t.Topic, t.TopicID })
		for _, t := range refused {
			partitions := each(t.item.Partitions, func(p kmsg.OffsetFetchResponseGroupTopicPartition) int32 { return p.Partition })
			g.Topics = append(g.Topics, refuseOffsets(kmsg.OffsetFetchRequestGroupTopic{Topic: t.item.Topic, TopicID: t.item.TopicID, Partitions: partitions}, t.code))
		}
	}
	for _, g := range denied {
		resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: errGroupDenied.Code})
	}
	return resp
}

func guardOffsetFetchOfOne(c *conn, req *kmsg.OffsetFetchRequest, answer func() *kmsg.OffsetFetchResponse) *kmsg.OffsetFetchResponse {
	refuse := func(asked []kmsg.OffsetFetchRequestTopic, code int16) []kmsg.OffsetFetchResponseTopic {
		return each(asked, func(t kmsg.OffsetFetchRequestTopic) kmsg.OffsetFetchResponseTopic {
			return kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p int32) kmsg.OffsetFetchResponseTopicPartition {
				return kmsg.OffsetFetchResponseTopicPartition{Partition: p, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
			})}
		})
	}
	if !c.may(opDescribe, aGroup, req.Group) {
		if req.Version < 2 { // these versions have no place for an error but the partitions
			return &kmsg.OffsetFetchResponse{Topics: refuse(req.Topics, errGroupDenied.Code)}
		}
		return &kmsg.OffsetFetchResponse{ErrorCode: errGroupDenied.Code}
	}
	denied := withhold(&req.Topics, func(t kmsg.OffsetFetchRequestTopic) bool { return c.may(opDescribe, aTopic, t.Topic) })
	resp := answer()
	withhold(&resp.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return c.permits(opDescribe, aTopic, t.Topic) })
	if resp.ErrorCode == 0 || req.Version < 2 {
		resp.Topics = append(resp.Topics, refuse(denied, errTopicDenied.Code)...)
	}
	return resp
}

func guardOffsetDelete(c *conn, req *kmsg.OffsetDeleteRequest, answer func() *kmsg.OffsetDeleteResponse) *kmsg.OffsetDeleteResponse {
	if !c.may(opDelete, aGroup, req.Group) {
		return &kmsg.OffsetDeleteResponse{ErrorCode: errGroupDenied.Code}
	}
	denied := withhold(&req.Topics, func(t kmsg.OffsetDeleteRequestTopic) bool { return c.may(opRead, aTopic, t.Topic) })
	resp := answer()
	if resp.ErrorCode != 0 {
		return resp
	}
	for _, t := range denied {
		resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
				return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: errTopicDenied.Code}
			})})
	}
	return resp
}

// veiledAssignment is a member's latest assignment, if its pattern matched topics that it may not describe.
type veiledAssignment struct {
	member string
	epoch  int32
	topics []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic
	hidden []protocol.UUID
}

// guardConsumerHeartbeat hides from an assignment the topics that the member may not describe, and sends it again
// when that changes. The coordinator never waits for a member to take a partition, only to give one up.
func guardConsumerHeartbeat(c *conn, req *kmsg.ConsumerGroupHeartbeatRequest, answer func() *kmsg.ConsumerGroupHeartbeatResponse) *kmsg.ConsumerGroupHeartbeatResponse {
	refuse := func(err *kerr.Error) *kmsg.ConsumerGroupHeartbeatResponse {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: err.Code, ErrorMessage: protocol.Message(err)}
	}
	if !c.may(opRead, aGroup, req.Group) {
		return refuse(errGroupDenied)
	}
	if slices.ContainsFunc(req.SubscribedTopicNames, func(name string) bool { return !c.may(opDescribe, aTopic, name) }) {
		return refuse(errTopicDenied)
	}
	resp := answer()
	if resp.ErrorCode != 0 {
		return resp
	}
	isVisible := func(id protocol.UUID) bool {
		topic := c.Groups.image().TopicByID(id)
		return topic != nil && c.permits(opDescribe, aTopic, topic.Name)
	}
	if last := c.veiled; resp.Assignment == nil {
		if last.member != *resp.MemberID || last.epoch != resp.MemberEpoch || !slices.ContainsFunc(last.hidden, isVisible) {
			return resp
		}
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{Topics: last.topics}
	}
	c.veiled = veiledAssignment{member: *resp.MemberID, epoch: resp.MemberEpoch, topics: slices.Clone(resp.Assignment.Topics)}
	for _, t := range withhold(&resp.Assignment.Topics, func(t kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) bool { return isVisible(t.TopicID) }) {
		c.veiled.hidden = append(c.veiled.hidden, t.TopicID)
	}
	return resp
}

func guardConsumerDescribe(c *conn, req *kmsg.ConsumerGroupDescribeRequest, answer func() *kmsg.ConsumerGroupDescribeResponse) *kmsg.ConsumerGroupDescribeResponse {
	refuse := func(id string, err error) kmsg.ConsumerGroupDescribeResponseGroup {
		return kmsg.ConsumerGroupDescribeResponseGroup{
			Group: id, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err), AuthorizedOperations: operationsNotAsked,
		}
	}
	isHidden := func(t kmsg.AssignmentTopicPartition) bool { return !c.may(opDescribe, aTopic, t.Topic) }
	denied := withhold(&req.Groups, func(id string) bool { return c.may(opDescribe, aGroup, id) })
	resp := answer()
	for i := range resp.Groups {
		g := &resp.Groups[i]
		g.AuthorizedOperations = c.authorizedOf(g.AuthorizedOperations, aGroup, g.Group)
		if slices.ContainsFunc(g.Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
			return slices.ContainsFunc(m.Assignment.TopicPartitions, isHidden) || slices.ContainsFunc(m.TargetAssignment.TopicPartitions, isHidden)
		}) {
			*g = refuse(g.Group, protocol.Errorf(errTopicDenied, "The group has topics that the caller may not describe."))
		}
	}
	for _, id := range denied {
		resp.Groups = append(resp.Groups, refuse(id, errGroupDenied))
	}
	return resp
}
