package api

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// ConsumerGroupHeartbeat serves a member of a group in which the coordinator assigns.
func (g *Groups) ConsumerGroupHeartbeat(ctx context.Context, caller Caller, req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	beat := &group.HeartbeatRequest{
		Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID}, Epoch: req.MemberEpoch,
		ClientID: caller.ClientID, ClientHost: caller.javaHost(), Rack: req.RackID, Assignor: req.ServerAssignor,
		Regex: req.SubscribedTopicRegex, Topics: req.SubscribedTopicNames, MayLackID: req.Version == 0,
	}
	if req.RebalanceTimeoutMillis >= 0 {
		beat.RebalanceTimeout = new(time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond)
	}
	if req.Topics != nil {
		beat.Owned = make([]group.TopicPartitions, len(req.Topics))
		for i, t := range req.Topics {
			beat.Owned[i] = group.TopicPartitions{ID: t.TopicID, Indexes: t.Partitions}
		}
	}
	resp := req.ResponseKind().(*kmsg.ConsumerGroupHeartbeatResponse)
	result, err := callConsumerGroup(ctx, g, req.Group, func(m *group.Machine, s *coordinator.Step) (group.HeartbeatResult, error) {
		return m.ConsumerHeartbeat(s, beat)
	})
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = coordinatorErrorCode(err), protocol.Message(err)
		return resp
	}
	resp.MemberID, resp.MemberEpoch, resp.HeartbeatIntervalMillis = &result.MemberID, result.Epoch, int32(result.Interval.Milliseconds())
	if result.Assignment != nil {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, t := range result.Assignment {
			resp.Assignment.Topics = append(resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.ID, Partitions: t.Indexes})
		}
	}
	return resp
}

// ConsumerGroupDescribe returns the members of consumer groups, with what each has and is to have.
func (g *Groups) ConsumerGroupDescribe(ctx context.Context, _ Caller, req *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	resp := req.ResponseKind().(*kmsg.ConsumerGroupDescribeResponse)
	for _, id := range req.Groups {
		d, err := callConsumerGroup(ctx, g, id, func(m *group.Machine, _ *coordinator.Step) (group.ConsumerDescription, error) {
			return m.DescribeConsumer(id)
		})
		if id == "" {
			err = kerr.InvalidGroupID
		}
		answer := kmsg.NewConsumerGroupDescribeResponseGroup()
		answer.Group, answer.ErrorCode, answer.ErrorMessage = id, coordinatorErrorCode(err), protocol.Message(err)
		if err == nil {
			answer.State, answer.Epoch, answer.AssignmentEpoch, answer.AssignorName = string(d.State), d.Epoch, d.TargetEpoch, d.Assignor
			for _, m := range d.Members {
				answer.Members = append(answer.Members, describeConsumer(m))
			}
			if req.IncludeAuthorizedOperations {
				answer.AuthorizedOperations = groupOperations
			}
		}
		resp.Groups = append(resp.Groups, answer)
	}
	return resp
}

func describeConsumer(m group.DescribedConsumer) kmsg.ConsumerGroupDescribeResponseGroupMember {
	assignment := func(topics []group.TopicPartitions) (a kmsg.Assignment) {
		for _, t := range topics {
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: t.Name, Partitions: t.Indexes})
		}
		return a
	}
	const classicMember, consumerMember = 0, 1
	described := kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID: m.MemberID, InstanceID: m.InstanceID, RackID: m.Rack, MemberEpoch: m.Epoch, ClientID: m.ClientID, ClientHost: m.ClientHost,
		SubscribedTopics: m.Topics, SubscribedTopicRegex: &m.Regex,
		Assignment: assignment(m.Assigned), TargetAssignment: assignment(m.Target), MemberType: consumerMember,
	}
	if m.IsClassic {
		described.MemberType = classicMember
	}
	return described
}

// callConsumerGroup is callGroup, unless the consumer protocol is switched off.
func callConsumerGroup[T any](ctx context.Context, g *Groups, groupID string, event func(*group.Machine, *coordinator.Step) (T, error)) (none T, err error) {
	switch {
	case g.image().Features()[metadata.GroupFeature] == 0:
		return none, protocol.Errorf(kerr.UnsupportedVersion, "The consumer group protocol is off: the feature group.version is 0.")
	case !slices.Contains(g.settings().List("group.coordinator.rebalance.protocols"), "consumer"):
		return none, protocol.Errorf(kerr.UnsupportedVersion, "The consumer group protocol is off: it is not in group.coordinator.rebalance.protocols.")
	}
	return callGroup(ctx, g, groupID, event)
}

func consumerSettings(values *config.Values) group.ConsumerSettings {
	policy := strings.ToLower(values.String("group.consumer.migration.policy"))
	return group.ConsumerSettings{
		MaxSize: values.Int("group.consumer.max.size"), Assignors: values.Assignors(),
		CanUpgrade: policy == "upgrade" || policy == "bidirectional", CanDowngrade: policy == "downgrade" || policy == "bidirectional",
	}
}

// groupsCluster shows the machines the newest metadata.
type groupsCluster struct{ groups *Groups }

func assignable(t *metadata.Topic) (topic group.Topic, exists bool) {
	if t == nil {
		return topic, false
	}
	return group.Topic{ID: t.ID, Name: t.Name, Partitions: t.NumPartitions()}, true
}

func (c groupsCluster) Topic(name string) (group.Topic, bool) {
	return assignable(c.groups.image().Topic(name))
}

func (c groupsCluster) TopicByID(id protocol.UUID) (group.Topic, bool) {
	return assignable(c.groups.image().TopicByID(id))
}

func (c groupsCluster) Topics() iter.Seq[group.Topic] {
	return func(yield func(group.Topic) bool) {
		for t := range c.groups.image().Topics() {
			if topic, _ := assignable(t); !yield(topic) {
				return
			}
		}
	}
}

func (c groupsCluster) Timing(groupID string) group.Timing {
	values := c.groups.settings().Group(c.groups.image().GroupConfig(groupID))
	return group.Timing{
		SessionTimeout:     values.Duration("consumer.session.timeout.ms"),
		HeartbeatInterval:  values.Duration("consumer.heartbeat.interval.ms"),
		AssignmentInterval: values.Duration("consumer.assignment.interval.ms"),
	}
}
