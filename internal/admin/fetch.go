package admin

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Fetch is one read of a partition, without a consumer.
type Fetch struct {
	Partition int32
	Offset    int64
	// MaxBytes never holds back the first batch.
	MaxBytes        int32
	WithUncommitted bool
	// Wait is how long the leader may wait for a record.
	Wait time.Duration
}

// From asks the partition's leader, and returns the offset to go on from.
func (f Fetch) From(ctx context.Context, c *client.Client, topic *Topic) (records []*kgo.Record, next int64, err error) {
	if (Topics{*topic}).IsOffline(protocol.TopicPartition{Topic: topic.Name, Partition: f.Partition}) {
		return nil, f.Offset, kerr.LeaderNotAvailable
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = f.Partition, f.Offset, f.MaxBytes
	req := kmsg.NewPtrFetchRequest()
	req.MinBytes, req.MaxWaitMillis = 1, int32(f.Wait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name, TopicID: topic.id, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	options := kgo.ProcessFetchPartitionOpts{Offset: f.Offset, Topic: topic.Name, Partition: f.Partition}
	if !f.WithUncommitted {
		req.IsolationLevel, options.IsolationLevel = 1, kgo.ReadCommitted()
	}
	resp, err := req.RequestWith(ctx, c.Broker(int(topic.Partitions[f.Partition].Leader)))
	if err != nil {
		return nil, f.Offset, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, f.Offset, cmp.Or(client.Refusal(resp.ErrorCode, nil), errors.New("the answer leaves the partition out"))
	}
	fetched, next := kgo.ProcessFetchPartition(options, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched.Records, next, fetched.Err
}
