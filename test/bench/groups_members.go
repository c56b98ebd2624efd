package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/wire"
)

// groupMember speaks a group protocol on a connection of its own, with the Java client's default timing. It reads no
// records, since five hundred whole clients would measure themselves.
type groupMember struct {
	*wire.Client
	group, topic, id string
	owned            atomic.Pointer[[]int32]
}

type groupProtocol struct {
	name string
	run  func(*groupMember, context.Context) error // until the context ends
}

var groupProtocols = []groupProtocol{{"consumer", (*groupMember).runConsumer}, {"classic", (*groupMember).runClassic}}

// runConsumer acknowledges each assignment at once, and otherwise keeps to the interval that it is given.
func (m *groupMember) runConsumer(ctx context.Context) error {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: m.group, MemberID: m.id, RebalanceTimeoutMillis: 300_000,
		SubscribedTopicNames: []string{m.topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	for {
		answer, err := m.Request(ctx, req)
		if err != nil {
			return err
		}
		resp := answer.(*kmsg.ConsumerGroupHeartbeatResponse)
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		req = &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: m.group, MemberID: m.id, MemberEpoch: resp.MemberEpoch, RebalanceTimeoutMillis: -1}
		if resp.Assignment == nil {
			flow.Pause(ctx, time.Duration(resp.HeartbeatIntervalMillis)*time.Millisecond)
			continue
		}
		var owned []int32
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range resp.Assignment.Topics {
			owned, req.Topics = t.Partitions, append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
		m.owned.Store(&owned)
	}
}

// runClassic rebalances eagerly.
func (m *groupMember) runClassic(ctx context.Context) error {
	for m.id = ""; ; {
		m.owned.Store(nil)
		generation, err := m.joinAndSync(ctx)
		for err == nil {
			flow.Pause(ctx, 3*time.Second)
			var resp kmsg.Response
			if resp, err = m.Request(ctx, &kmsg.HeartbeatRequest{Version: 4, Group: m.group, MemberID: m.id, Generation: generation}); err == nil {
				err = kerr.ErrorForCode(resp.(*kmsg.HeartbeatResponse).ErrorCode)
			}
		}
		if !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, kerr.MemberIDRequired) {
			return err
		}
	}
}

func (m *groupMember) joinAndSync(ctx context.Context) (generation int32, err error) {
	answer, err := m.Request(ctx, &kmsg.JoinGroupRequest{
		Version: 9, Group: m.group, MemberID: m.id, SessionTimeoutMillis: 45_000, RebalanceTimeoutMillis: 300_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{m.topic}}).AppendTo(nil)}},
	})
	if err != nil {
		return 0, err
	}
	joined := answer.(*kmsg.JoinGroupResponse)
	if m.id = joined.MemberID; joined.ErrorCode != 0 {
		return 0, kerr.ErrorForCode(joined.ErrorCode)
	}
	sync := &kmsg.SyncGroupRequest{Version: 4, Group: m.group, MemberID: m.id, Generation: joined.Generation}
	for i, member := range joined.Members {
		share := kmsg.ConsumerMemberAssignmentTopic{Topic: m.topic}
		for p := i * settlePartitions / len(joined.Members); p < (i+1)*settlePartitions/len(joined.Members); p++ {
			share.Partitions = append(share.Partitions, int32(p))
		}
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{share}}
		sync.GroupAssignment = append(sync.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
	if answer, err = m.Request(ctx, sync); err != nil {
		return 0, err
	}
	synced := answer.(*kmsg.SyncGroupResponse)
	if synced.ErrorCode != 0 {
		return 0, kerr.ErrorForCode(synced.ErrorCode)
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(synced.MemberAssignment); err != nil {
		return 0, err
	}
	m.owned.Store(&assignment.Topics[0].Partitions)
	return joined.Generation, nil
}
