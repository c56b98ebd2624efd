package admin

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// ResetTarget says where a group's offsets are to go. An offset that it gives outside the log means the nearer end.
type ResetTarget func(ctx context.Context, c *client.Client, group string, partitions []protocol.TopicPartition) (Offsets, error)

// ToOffsets takes each partition's offset from a function.
func ToOffsets(offset func(protocol.TopicPartition) int64) ResetTarget {
	return func(_ context.Context, _ *client.Client, _ string, partitions []protocol.TopicPartition) (Offsets, error) {
		offsets := Offsets{}
		for _, tp := range partitions {
			offsets[tp] = offset(tp)
		}
		return offsets, nil
	}
}

// ToTime goes to the first record at or after a time, or the end if there is none. It takes Earliest and Latest too.
func ToTime(timeMs int64) ResetTarget {
	return func(ctx context.Context, c *client.Client, _ string, partitions []protocol.TopicPartition) (Offsets, error) {
		offsets, err := ListOffsets(ctx, c, partitions, OffsetQuery{TimeMs: timeMs})
		for tp, offset := range offsets {
			if offset < 0 {
				offsets[tp] = math.MaxInt64
			}
		}
		return offsets, err
	}
}

// ShiftBy moves from the committed offsets. Where there is none, no shift means the end, and any other is an error.
func ShiftBy(shift int64) ResetTarget {
	return func(ctx context.Context, c *client.Client, group string, partitions []protocol.TopicPartition) (Offsets, error) {
		commits, err := Commits(ctx, c, group)
		if err != nil {
			return nil, err
		}
		offsets := Offsets{}
		for _, tp := range partitions {
			if commit, ok := commits[tp]; ok {
				offsets[tp] = commit.Offset + min(shift, math.MaxInt64-commit.Offset)
			} else if offsets[tp] = math.MaxInt64; shift != 0 {
				return nil, fmt.Errorf("group %q has no offset in %s to shift from", group, tp)
			}
		}
		return offsets, nil
	}
}

// PlanReset returns the offsets that a reset would commit, and those that were asked for outside the log.
func PlanReset(ctx context.Context, c *client.Client, group string, partitions []protocol.TopicPartition, target ResetTarget) (plan, outside Offsets, err error) {
	if plan, err = target(ctx, c, group, partitions); err != nil {
		return nil, nil, err
	}
	starts, err := ListOffsets(ctx, c, partitions, OffsetQuery{TimeMs: Earliest})
	if err != nil {
		return nil, nil, err
	}
	ends, err := ListOffsets(ctx, c, partitions, OffsetQuery{TimeMs: Latest})
	if err != nil {
		return nil, nil, err
	}
	outside = Offsets{}
	for tp, wanted := range plan {
		if plan[tp] = min(max(wanted, starts[tp]), ends[tp]); plan[tp] != wanted && wanted != math.MaxInt64 {
			outside[tp] = wanted
		}
	}
	return plan, outside, nil
}

// CommitOffsets stores offsets for a group that has no members.
func CommitOffsets(ctx context.Context, c *client.Client, group string, offsets Offsets) error {
	var commits kadm.Offsets
	for tp, offset := range offsets {
		commits.AddOffset(tp.Topic, tp.Partition, offset, -1)
	}
	results, err := kadm.NewClient(c.Client).CommitOffsets(ctx, group, commits)
	for _, result := range results.Sorted() {
		if result.Err != nil {
			err = errors.Join(err, fmt.Errorf("group %q was not reset in %s-%d: %w", group, result.Topic, result.Partition, result.Err))
		}
	}
	return err
}

// DeleteOffsets removes a group's commits, and returns the outcome for each partition.
func DeleteOffsets(ctx context.Context, c *client.Client, group string, partitions []protocol.TopicPartition) (map[protocol.TopicPartition]error, error) {
	req := &kmsg.OffsetDeleteRequest{Group: group}
	for topic, ids := range ByTopic(partitions) {
		t := kmsg.OffsetDeleteRequestTopic{Topic: topic}
		for _, id := range ids {
			t.Partitions = append(t.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: id})
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, c)
	if err == nil {
		err = client.Refusal(resp.ErrorCode, nil)
	}
	if err != nil {
		return nil, explainGroup(ctx, c, group, err)
	}
	outcomes := map[protocol.TopicPartition]error{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			outcomes[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = client.Refusal(p.ErrorCode, nil)
		}
	}
	return outcomes, nil
}
