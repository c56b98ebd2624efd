package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Offsets holds an offset for each of some partitions.
type Offsets map[protocol.TopicPartition]int64

// The times that stand for the two ends of a log.
const (
	Latest   int64 = -1
	Earliest int64 = -2
)

// OffsetQuery asks for the first offset at or after a time, or for one of the places that negative times stand for.
type OffsetQuery struct {
	TimeMs        int64
	ReadCommitted bool
}

// electionWait is how long a partition between leaders is asked again.
const electionWait = 2 * time.Second

// ListOffsets returns -1 for a partition with no such offset. Beside an error it returns the offsets that it did learn.
func ListOffsets(ctx context.Context, c *client.Client, partitions []protocol.TopicPartition, query OffsetQuery) (Offsets, error) {
	offsets := Offsets{}
	for deadline := time.Now().Add(electionWait); len(partitions) > 0; time.Sleep(50 * time.Millisecond) {
		failed := listOffsetsOnce(ctx, c, partitions, query, offsets)
		partitions = Sorted(failed)
		var errs []error
		worthRetrying := false
		for _, tp := range partitions {
			errs = append(errs, fmt.Errorf("no offset for %s: %w", tp, failed[tp]))
			worthRetrying = worthRetrying || kerr.IsRetriable(failed[tp])
		}
		if !worthRetrying || time.Now().After(deadline) {
			return offsets, errors.Join(errs...)
		}
	}
	return offsets, nil
}

func listOffsetsOnce(ctx context.Context, c *client.Client, partitions []protocol.TopicPartition, query OffsetQuery, offsets Offsets) map[protocol.TopicPartition]error {
	req := kmsg.NewPtrListOffsetsRequest()
	if query.ReadCommitted {
		req.IsolationLevel = 1
	}
	for topic, ids := range ByTopic(partitions) {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, id := range ids {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = id, query.TimeMs
			asked.Partitions = append(asked.Partitions, p)
		}
		req.Topics = append(req.Topics, asked)
	}
	failed := map[protocol.TopicPartition]error{}
	for _, shard := range c.RequestSharded(ctx, req) {
		if shard.Err != nil {
			for _, t := range shard.Req.(*kmsg.ListOffsetsRequest).Topics {
				for _, p := range t.Partitions {
					failed[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = shard.Err
				}
			}
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range t.Partitions {
				tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				if err := client.Refusal(p.ErrorCode, nil); err != nil {
					failed[tp] = err
				} else {
					offsets[tp] = p.Offset
				}
			}
		}
	}
	return failed
}
