package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// ListedGroup is a consumer group in brief.
type ListedGroup struct {
	Name  string `json:"group"`
	Type  string `json:"type"` // Classic or Consumer
	State string `json:"state"`
}

// Group is a consumer group on either protocol. Epochs and targets are nil on the classic one.
type Group struct {
	ListedGroup
	CoordinatorID   int32    `json:"coordinatorId"`
	Coordinator     string   `json:"coordinator"`
	Assignor        string   `json:"assignor"`
	Epoch           *int32   `json:"epoch,omitempty"`
	AssignmentEpoch *int32   `json:"assignmentEpoch,omitempty"`
	Members         []Member `json:"members"`
}

// Member is a consumer in a group.
type Member struct {
	ID         string             `json:"id"`
	InstanceID *string            `json:"instanceId,omitempty"`
	ClientID   string             `json:"clientId"`
	Host       string             `json:"host"`
	Epoch      *int32             `json:"epoch,omitempty"`
	Classic    bool               `json:"classic"` // it speaks the classic protocol
	Assignment map[string][]int32 `json:"assignment"`
	Target     map[string][]int32 `json:"targetAssignment,omitempty"`
}

// ListGroups returns the consumer groups by name. Groups of other kinds, such as Connect's, are left out. Beside an
// error it returns the groups of the other brokers.
func ListGroups(ctx context.Context, c *client.Client) (groups []ListedGroup, err error) {
	groups = []ListedGroup{}
	for _, shard := range c.RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		if shard.Err != nil {
			err = cmp.Or(err, shard.Err)
			continue
		}
		resp := shard.Resp.(*kmsg.ListGroupsResponse)
		if refusal := client.Refusal(resp.ErrorCode, nil); refusal != nil {
			err = cmp.Or(err, fmt.Errorf("the groups of broker %d: %w", shard.Meta.NodeID, refusal))
		}
		for _, g := range resp.Groups {
			if isConsumerProtocol(g.ProtocolType) {
				kind := cmp.Or(g.GroupType, "classic")
				groups = append(groups, ListedGroup{g.Group, strings.ToUpper(kind[:1]) + kind[1:], cmp.Or(g.GroupState, "Unknown")})
			}
		}
	}
	slices.SortFunc(groups, func(a, b ListedGroup) int { return cmp.Compare(a.Name, b.Name) })
	return groups, err
}

// A group that only stores offsets has no protocol type.
func isConsumerProtocol(protocolType string) bool {
	return protocolType == "consumer" || protocolType == ""
}

// GroupNames returns the names of the consumer groups, in order.
func GroupNames(ctx context.Context, c *client.Client) (names []string, err error) {
	groups, err := ListGroups(ctx, c)
	for _, g := range groups {
		names = append(names, g.Name)
	}
	return names, err
}

// DescribeGroup returns a group with its members in order, or a *NotFoundError.
func DescribeGroup(ctx context.Context, c *client.Client, name string) (g *Group, err error) {
	err = kerr.GroupIDNotFound
	if c.Serves(kmsg.ConsumerGroupDescribe) {
		g, err = describeConsumerGroup(ctx, c, name)
	}
	if errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion) {
		g, err = describeClassicGroup(ctx, c, name)
	}
	if err == nil && g.State == "Dead" {
		err = kerr.GroupIDNotFound
	}
	if err != nil {
		return nil, explainGroup(ctx, c, name, err)
	}
	slices.SortFunc(g.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return g, nil
}

func newGroup(listed ListedGroup, coordinator kgo.BrokerMetadata, assignor string) *Group {
	address := protocol.Address(coordinator.Host, coordinator.Port)
	return &Group{ListedGroup: listed, CoordinatorID: coordinator.NodeID, Coordinator: address, Assignor: assignor, Members: []Member{}}
}

func describeConsumerGroup(ctx context.Context, c *client.Client, name string) (*Group, error) {
	shard := c.RequestSharded(ctx, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{name}})[0]
	if shard.Err != nil {
		return nil, shard.Err
	}
	d := shard.Resp.(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
	g := newGroup(ListedGroup{name, "Consumer", d.State}, shard.Meta, d.AssignorName)
	g.Epoch, g.AssignmentEpoch = &d.Epoch, &d.AssignmentEpoch
	byTopic := func(a kmsg.Assignment) map[string][]int32 {
		partitions := map[string][]int32{}
		for _, t := range a.TopicPartitions {
			partitions[t.Topic] = slices.Sorted(slices.Values(t.Partitions))
		}
		return partitions
	}
	for _, m := range d.Members {
		g.Members = append(g.Members, Member{
			ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost, Epoch: &m.MemberEpoch,
			Classic: m.MemberType == 0, Assignment: byTopic(m.Assignment), Target: byTopic(m.TargetAssignment),
		})
	}
	return g, client.Refusal(d.ErrorCode, d.ErrorMessage)
}

func describeClassicGroup(ctx context.Context, c *client.Client, name string) (*Group, error) {
	shard := c.RequestSharded(ctx, &kmsg.DescribeGroupsRequest{Groups: []string{name}})[0]
	if shard.Err != nil {
		return nil, shard.Err
	}
	d := shard.Resp.(*kmsg.DescribeGroupsResponse).Groups[0]
	if !isConsumerProtocol(d.ProtocolType) {
		return nil, fmt.Errorf("it is a %s group, not a consumer group", d.ProtocolType)
	}
	g := newGroup(ListedGroup{name, "Classic", d.State}, shard.Meta, d.Protocol)
	for _, m := range d.Members {
		member := Member{ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost, Classic: true, Assignment: map[string][]int32{}}
		var assignment kmsg.ConsumerMemberAssignment
		_ = assignment.ReadFrom(m.MemberAssignment) // there is none during a rebalance
		for _, t := range assignment.Topics {
			member.Assignment[t.Topic] = slices.Sorted(slices.Values(t.Partitions))
		}
		g.Members = append(g.Members, member)
	}
	return g, client.Refusal(d.ErrorCode, d.ErrorMessage)
}

// DeleteGroups deletes groups that have no members. It returns, in order, those that it has deleted, also beside an error.
func DeleteGroups(ctx context.Context, c *client.Client, names ...string) (deleted []string, err error) {
	resp, err := (&kmsg.DeleteGroupsRequest{Groups: names}).RequestWith(ctx, c.Client)
	if err != nil {
		return nil, err
	}
	for _, group := range resp.Groups {
		if refusal := client.Refusal(group.ErrorCode, group.ErrorMessage); refusal != nil {
			err = errors.Join(err, explainGroup(ctx, c, group.Group, refusal))
		} else {
			deleted = append(deleted, group.Group)
		}
	}
	slices.Sort(deleted)
	return deleted, err
}

// explainGroup adds the way out to a coordinator's refusal.
func explainGroup(ctx context.Context, c *client.Client, group string, err error) error {
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		names, _ := GroupNames(ctx, c)
		return NotFound("group", group, names)
	case errors.Is(err, kerr.NonEmptyGroup):
		return client.Refusal(kerr.NonEmptyGroup.Code, new(fmt.Sprintf("group %q has active members; stop its consumers first", group)))
	}
	return fmt.Errorf("group %q: %w", group, err)
}
