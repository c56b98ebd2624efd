package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

// together runs n workers and sums what they count.
func together(n int, work func(i int) (int64, error)) (int64, error) {
	var workers sync.WaitGroup
	var total atomic.Int64
	errs := make([]error, n)
	for i := range n {
		workers.Go(func() {
			count, err := work(i)
			total.Add(count)
			errs[i] = err
		})
	}
	workers.Wait()
	return total.Load(), errors.Join(errs...)
}

// readPartition fetches a partition from readFrom with a consumer's default sizes, until its end or until visit
// returns io.EOF.
func (t *topic) readPartition(ctx context.Context, client *wire.Client, partition int, visit func(batch.Batch) error) error {
	req := rig.FetchRequest(t.name, t.readFrom)
	asked := &req.Topics[0].Partitions[0]
	asked.Partition, asked.PartitionMaxBytes = int32(partition), 1<<20
	for {
		resp, err := client.Request(ctx, req)
		if err != nil {
			return err
		}
		answer := resp.(*kmsg.FetchResponse).Topics[0].Partitions[0]
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return err
		}
		for b, rest, err := batch.Next(answer.RecordBatches); err == nil; b, rest, err = batch.Next(rest) {
			if b.BaseOffset() != asked.FetchOffset && !t.compacted {
				return fmt.Errorf("partition %d has offset %d where %d was due", partition, b.BaseOffset(), asked.FetchOffset)
			}
			if err := visit(b); err != nil {
				return err
			}
			asked.FetchOffset = b.LastOffset() + 1
		}
		if asked.FetchOffset >= answer.HighWatermark {
			return nil
		}
	}
}

// verify checks that the topic holds that many records, in batches whose checksums match.
func (t *topic) verify(ctx context.Context, want int64) error {
	const readers = 6
	got, err := together(readers, func(partition int) (records int64, err error) {
		client := wire.NewClient(wire.DialTCP, "", "bench")
		defer func() { client.Close() }()
		for ; partition < len(t.leaders) && err == nil; partition += readers {
			if client.Address() != t.leaders[partition] {
				client.Close()
				client = wire.NewClient(wire.DialTCP, t.leaders[partition], "bench")
			}
			err = t.readPartition(ctx, client, partition, func(b batch.Batch) error {
				records += int64(b.Count())
				return b.CheckCRC()
			})
		}
		return records, err
	})
	if err == nil && got != want {
		err = fmt.Errorf("read back %d records of %d acknowledged", got, want)
	}
	return err
}

// consume returns how many records the readers fetched. Each reads one partition, again and again.
func (w workload) consume(ctx context.Context, t *topic, limit time.Duration) (int64, error) {
	var isOver atomic.Bool
	defer time.AfterFunc(limit, func() { isOver.Store(true) }).Stop()
	return together(w.readers, func(i int) (records int64, err error) {
		partition := i % w.partitions
		client := wire.NewClient(wire.DialTCP, t.leaders[partition], "bench")
		defer client.Close()
		for err == nil {
			err = t.readPartition(ctx, client, partition, func(b batch.Batch) error {
				if records += int64(b.Count()); isOver.Load() {
					return io.EOF
				}
				return nil
			})
		}
		if isOver.Load() && errors.Is(err, io.EOF) {
			err = nil
		}
		return records, err
	})
}
