package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

const settleMembers, settlePartitions = 500, 5000

// createUnwritten makes a topic with one replica and no records: groups need only its metadata.
func (c *cluster) createUnwritten(ctx context.Context, partitions int) (*topic, error) {
	t := c.nextTopic()
	err := t.create(ctx, partitions, 1, nil)
	for _, node := range c.Nodes {
		if err == nil {
			err = retry(ctx, func(ctx context.Context) error { return t.findLeaders(ctx, node) })
		}
	}
	return t, err
}

// findCoordinator asks one node who coordinates a group.
func (c *cluster) findCoordinator(ctx context.Context, via *rig.Process, group string) (*rig.Process, error) {
	resp, err := ask[*kmsg.FindCoordinatorResponse](ctx, via.Address, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group})
	if err != nil || resp.ErrorCode != 0 {
		return nil, errors.Join(err, errors.New("no coordinator is named"))
	}
	return c.Node(int(resp.NodeID)), nil
}

// lastOffset returns a group's offset in the last of a topic's partitions.
func (t *topic) lastOffset(ctx context.Context, from *rig.Process, group string) (int64, error) {
	resp, err := ask[*kmsg.OffsetFetchResponse](ctx, from.Address, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: []int32{int32(len(t.leaders) - 1)}}},
	})
	if err != nil {
		return 0, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return 0, err
	}
	return resp.Topics[0].Partitions[0].Offset, nil
}

// awaitCoordinator returns a group's, once it has loaded the group's partition.
func (t *topic) awaitCoordinator(ctx context.Context, group string) (node *rig.Process, err error) {
	err = retry(ctx, func(ctx context.Context) (err error) {
		if node, err = t.findCoordinator(ctx, t.Node(1), group); err == nil {
			_, err = t.lastOffset(ctx, node, group)
		}
		return err
	})
	return node, err
}

// measureSettle starts all the members of a new group at once. The first round of each protocol is a warm-up.
func measureSettle(ctx context.Context, b *bench, clusters []*cluster) error {
	for _, c := range clusters {
		t, err := c.createUnwritten(ctx, settlePartitions)
		if err != nil {
			return fmt.Errorf("on %s: %w", c.name, err)
		}
		for _, p := range groupProtocols {
			var seconds []float64
			for round := range b.rounds + 1 {
				took, err := t.settle(ctx, fmt.Sprint(p.name, round), p)
				if err != nil {
					return fmt.Errorf("on %s, under the %s protocol: %w", c.name, p.name, err)
				}
				seconds = append(seconds, took.Seconds())
			}
			_, text := spread("%.2f", seconds[1:])
			fmt.Printf("settle    %s  %s s, %s protocol\n", c.name, text, p.name)
		}
		if err := t.delete(ctx); err != nil {
			return err
		}
	}
	return nil
}

// settle times until each member has been told of its even share, no partition twice, and the group is stable.
func (t *topic) settle(ctx context.Context, group string, p groupProtocol) (took time.Duration, err error) {
	node, err := t.awaitCoordinator(ctx, group)
	if err != nil {
		return 0, err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	members, start := make([]groupMember, settleMembers), time.Now()
	_, err = together(settleMembers+1, func(i int) (_ int64, err error) {
		defer stop()
		if i == settleMembers {
			err = retry(running, func(ctx context.Context) error { return checkSettled(ctx, node, group, members) })
			took = time.Since(start)
			return 0, err
		}
		m := &members[i]
		m.Client, m.group, m.topic, m.id = wire.NewClient(wire.DialTCP, node.Address, "bench"), group, t.name, fmt.Sprint("member-", i)
		defer m.Close()
		if err = p.run(m, running); running.Err() != nil {
			return 0, nil
		}
		return 0, err
	})
	if err != nil {
		return 0, err
	}
	leave := &kmsg.LeaveGroupRequest{Version: 4, Group: group}
	for i := range members {
		leave.Members = append(leave.Members, kmsg.LeaveGroupRequestMember{MemberID: members[i].id})
	}
	_, err = ask[*kmsg.LeaveGroupResponse](ctx, node.Address, leave)
	return took, err
}

func checkSettled(ctx context.Context, node *rig.Process, group string, members []groupMember) error {
	isOwned := make([]bool, settlePartitions)
	for i := range members {
		owned := members[i].owned.Load()
		if owned == nil || len(*owned) != settlePartitions/settleMembers {
			return errors.New("a member lacks its share")
		}
		for _, partition := range *owned {
			if isOwned[partition] {
				return fmt.Errorf("partition %d has two owners", partition)
			}
			isOwned[partition] = true
		}
	}
	resp, err := ask[*kmsg.ListGroupsResponse](ctx, node.Address, &kmsg.ListGroupsRequest{Version: 4, StatesFilter: []string{"Stable"}})
	if err != nil {
		return err
	}
	for _, listed := range resp.Groups {
		if listed.Group == group {
			return nil
		}
	}
	return errors.New("the group is not stable")
}
