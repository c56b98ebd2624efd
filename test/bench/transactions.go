package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// transact returns how many transactions were committed. Each producer is a franz-go client that writes one record
// to each of two partitions, commits, and begins again.
func (w workload) transact(ctx context.Context, t *topic, producers []*kgo.Client, limit time.Duration) (int64, error) {
	deadline, value := time.Now().Add(limit), make([]byte, w.valueBytes)
	return together(len(producers), func(i int) (committed int64, err error) {
		for producer := producers[i]; committed == 0 || time.Now().Before(deadline); committed++ {
			if err := producer.BeginTransaction(); err != nil {
				return committed, err
			}
			first := &kgo.Record{Topic: t.name, Partition: int32(2 * i % w.partitions), Value: value}
			second := &kgo.Record{Topic: t.name, Partition: first.Partition + 1, Value: value}
			if err := producer.ProduceSync(ctx, first, second).FirstErr(); err != nil {
				return committed, err
			}
			if err := producer.EndTransaction(ctx, kgo.TryCommit); err != nil {
				return committed, err
			}
		}
		return committed, nil
	})
}

// transactionRound times transact, once each producer has found its way, and reads back what was committed.
func (w workload) transactionRound(ctx context.Context, t *topic, limit time.Duration) (outcome, error) {
	producers := make([]*kgo.Client, w.connections)
	for i := range producers {
		producer, err := kgo.NewClient(kgo.SeedBrokers(t.leaders[0]), kgo.TransactionalID(fmt.Sprint("bench-", i)),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
		if err != nil {
			return outcome{}, err
		}
		defer producer.Close()
		producers[i] = producer
	}
	first, err := w.transact(ctx, t, producers, 0)
	if err != nil {
		return outcome{}, err
	}
	o, err := t.timed(func() (int64, error) { return w.transact(ctx, t, producers, limit) })
	if err != nil {
		return o, err
	}
	return o, t.verifyCommitted(ctx, 2*(first+o.records)+int64(w.partitions))
}

// verifyCommitted waits until a read_committed consumer has had that many records.
func (t *topic) verifyCommitted(ctx context.Context, want int64) error {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(t.leaders[0]), kgo.ConsumeTopics(t.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var got int64
	for got < want && ctx.Err() == nil {
		got += int64(consumer.PollFetches(ctx).NumRecords())
	}
	if got != want {
		return fmt.Errorf("read %d committed records, want %d", got, want)
	}
	return nil
}
