package rig

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Coordinator waits until this broker names a coordinator for a group (kind 0) or a transactional id (kind 1).
func (c *Conn) Coordinator(kind int8, key string) (id int) {
	c.t.Helper()
	Eventually(c.t, func() error {
		found := Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: kind, CoordinatorKey: key})
		id = int(found.NodeID)
		return kerr.ErrorForCode(found.ErrorCode)
	})
	return id
}

// StableOffset returns a partition's last stable offset and its high watermark.
func (c *Conn) StableOffset(topic string, partition int32) (stable, highWatermark int64) {
	c.t.Helper()
	req := FetchRequest(topic, 0)
	req.Topics[0].Partitions[0].Partition = partition
	answer := c.Fetch(req)
	return answer.LastStableOffset, answer.HighWatermark
}

// ReadCommitted returns what a read_committed consumer gets from a topic, by partition. It appends a record to each
// partition and reads up to that, so it waits for every open transaction to end.
func ReadCommitted(t testing.TB, seeds []string, topic string, partitions int) [][]string {
	t.Helper()
	client := NewClient(t, seeds, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	ctx, ends := Context(t), make([]*kgo.Record, partitions)
	for i := range ends {
		ends[i] = &kgo.Record{Topic: topic, Partition: int32(i)}
	}
	if err := client.ProduceSync(ctx, ends...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	values := make([][]string, partitions)
	for left := partitions; left > 0; {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			t.Fatal(errors.Join(fmt.Errorf("%d partitions of %s are held back", left, topic), fetches.Err()))
		}
		for _, r := range fetches.Records() {
			if r.Value != nil {
				values[r.Partition] = append(values[r.Partition], string(r.Value))
			} else if r.Offset == ends[r.Partition].Offset {
				left--
			}
		}
	}
	return values
}
