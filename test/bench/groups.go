package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	settleMembers, settlePartitions = 500, 5000

	takeoverGroups, takeoverPartitions = 10_000, 100
	offsetsPartitions                  = 50 // both brokers' default
)

// createUnwritten makes a topic with one replica and no records: groups need only its metadata.
func (c *cluster) createUnwritten(ctx context.Context, partitions int) (*topic, error) {
	c.topics++
	t := &topic{cluster: c, name: fmt.Sprintf("bench-%04d", c.topics)}
	resp, err := ask[*kmsg.CreateTopicsResponse](ctx, c.Node(1).Address, rig.Topic{Name: t.name, Partitions: int32(partitions), Factor: 1}.CreateRequest())
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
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

// measureTakeover kills the coordinator of a partition of __consumer_offsets that holds a million offsets.
func measureTakeover(ctx context.Context, b *bench, clusters []*cluster) error {
	var groups []string
	for i := 0; len(groups) < takeoverGroups; i++ {
		if id := fmt.Sprint("group-", i); coordinator.PartitionFor(id, offsetsPartitions) == 0 {
			groups = append(groups, id)
		}
	}
	for _, c := range clusters {
		t, err := c.createUnwritten(ctx, takeoverPartitions)
		if err == nil {
			err = t.commitAll(ctx, groups)
		}
		whole, load := make([]float64, b.rounds), make([]float64, b.rounds)
		for round := 0; round < b.rounds && err == nil; round++ {
			whole[round], load[round], err = t.takeOver(ctx, groups[len(groups)-1])
		}
		if err != nil {
			return fmt.Errorf("on %s: %w", c.name, err)
		}
		_, wholeText := spread("%.2f", whole)
		_, loadText := spread("%.2f", load)
		fmt.Printf("takeover  %s  %s s from the kill; %s s from the naming of the next coordinator\n", c.name, wholeText, loadText)
	}
	return nil
}

const takeoverOffset = 7

func (t *topic) commitAll(ctx context.Context, groups []string) error {
	node, err := t.awaitCoordinator(ctx, groups[0])
	if err != nil {
		return err
	}
	committed := kmsg.OffsetCommitRequestTopic{Topic: t.name}
	for p := range int32(takeoverPartitions) {
		committed.Partitions = append(committed.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: takeoverOffset, LeaderEpoch: -1})
	}
	var next atomic.Int64
	_, err = together(16, func(int) (_ int64, err error) {
		client := wire.NewClient(wire.DialTCP, node.Address, "bench")
		defer client.Close()
		for i := next.Add(1) - 1; i < int64(len(groups)) && err == nil; i = next.Add(1) - 1 {
			req := &kmsg.OffsetCommitRequest{Version: 8, Group: groups[i], Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{committed}}
			err = retry(ctx, func(ctx context.Context) error {
				resp, err := client.Request(ctx, req)
				if err != nil {
					return err
				}
				for _, p := range resp.(*kmsg.OffsetCommitResponse).Topics[0].Partitions {
					err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
				}
				return err
			})
		}
		return 0, err
	})
	return err
}

// takeOver returns the seconds until OffsetFetch answers: from the kill, and from when a survivor first names
// another coordinator, which leaves about the load alone.
func (t *topic) takeOver(ctx context.Context, group string) (whole, load float64, err error) {
	if err := (&topic{cluster: t.cluster, name: protocol.OffsetsTopic}).awaitInSync(ctx); err != nil {
		return 0, 0, err
	}
	victim, err := t.awaitCoordinator(ctx, group)
	if err != nil {
		return 0, 0, err
	}
	witness, killed, named := t.Nodes[victim.ID%len(t.Nodes)], time.Now(), time.Time{}
	victim.Kill()
	err = retry(ctx, func(ctx context.Context) error {
		next, err := t.findCoordinator(ctx, witness, group)
		if err != nil || next == victim {
			return errors.Join(err, errors.New("the dead node is still the coordinator"))
		}
		if named.IsZero() {
			named = time.Now()
		}
		if offset, err := t.lastOffset(ctx, next, group); err != nil || offset != takeoverOffset {
			return errors.Join(err, fmt.Errorf("got the offset %d", offset))
		}
		return nil
	})
	whole, load = time.Since(killed).Seconds(), time.Since(named).Seconds()
	return whole, load, errors.Join(err, t.Start(ctx, victim.ID))
}
