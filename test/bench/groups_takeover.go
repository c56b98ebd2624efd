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
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	takeoverGroups, takeoverPartitions = 10_000, 100
	takeoverOffset                     = 7
	offsetsPartitions                  = 50 // both brokers' default
)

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
