package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

// CopySalvage appends the committed records of a salvage topic, which a broker of the standby reads, to the same
// partitions of a topic of the primary. It returns how many have been acknowledged.
func CopySalvage(ctx context.Context, standby kmsg.Requestor, link string, from SalvageTopic, primary *client.Client, to string) (copied int, err error) {
	const maxBatchBytes = 100_000_000 // the topic has the last word
	// The records keep their timestamps, so under the default retention they could expire at once.
	config := map[string]*string{}
	for name, value := range from.Config {
		config[name] = &value
	}
	if _, err := kadm.NewClient(primary.Client).CreateTopic(ctx, from.Partitions, -1, config, to); errors.Is(err, kerr.TopicAlreadyExists) {
		topics, err := ListTopics(ctx, primary)
		if err != nil {
			return 0, err
		}
		if t, err := topics.Find(to); err == nil && len(t.Partitions) < int(from.Partitions) {
			return 0, fmt.Errorf("topic %s has %d partitions, and the salvage topic %d; add some, or give another with --to", to, len(t.Partitions), from.Partitions)
		}
	} else if err != nil {
		return 0, err
	}
	producer, err := primary.Open(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(maxBatchBytes), kgo.ProducerLinger(0))
	if err != nil {
		return 0, err
	}
	defer producer.Close()
	for partition := range from.Partitions {
		for offset := int64(0); ; {
			report, err := CommandLinks(ctx, standby, LinkCommand{Verb: LinkReadSalvage, Name: link, Topic: from.Topic, Partition: partition, Offset: offset})
			if err != nil {
				return copied, err
			}
			if len(report.Read.Batches) == 0 {
				break
			}
			var records []*kgo.Record
			if records, offset, err = report.Read.committed(max(offset, report.Read.From)); err != nil {
				return copied, err
			}
			n, err := produceAll(ctx, producer, to, partition, records)
			if copied += n; err != nil {
				return copied, err
			}
		}
	}
	return copied, nil
}

// committed returns the committed records from an offset on, and the offset after the last batch.
func (r *LogRead) committed(from int64) (records []*kgo.Record, next int64, err error) {
	answer := &kmsg.FetchResponseTopicPartition{RecordBatches: r.Batches}
	for _, t := range r.Uncommitted {
		answer.AbortedTransactions = append(answer.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset})
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}, answer, kgo.DefaultDecompressor(), nil)
	return fetched.Records, next, fetched.Err
}

// produceAll sends records a little at a time, so that a batch is within a topic's default limit unless one record
// is not.
func produceAll(ctx context.Context, producer *kgo.Client, topic string, partition int32, records []*kgo.Record) (produced int, err error) {
	const chunkBytes = 512 << 10
	for produced < len(records) {
		var chunk []*kgo.Record
		for sizeBytes := 0; produced+len(chunk) < len(records); {
			r := records[produced+len(chunk)]
			sizeBytes += len(r.Key) + len(r.Value) + 32
			for _, header := range r.Headers {
				sizeBytes += len(header.Key) + len(header.Value) + 8
			}
			if len(chunk) > 0 && sizeBytes > chunkBytes {
				break
			}
			chunk = append(chunk, &kgo.Record{Topic: topic, Partition: partition, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp})
		}
		if err := producer.ProduceSync(ctx, chunk...).FirstErr(); err != nil {
			return produced, err
		}
		produced += len(chunk)
	}
	return produced, nil
}
