package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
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

func encodeBatch(w workload) []byte {
	random := rand.NewChaCha8([32]byte{})
	values := make([]string, w.records)
	for i := range values {
		value := make([]byte, w.valueBytes)
		_, _ = random.Read(value)
		values[i] = string(value)
	}
	return rig.Batch(batch.NoProducer, values...)
}

// produce returns how many records were acknowledged. Each connection sends one frame, encoded once, again and
// again, so that the load takes little of the processors that it shares with the broker.
func (w workload) produce(ctx context.Context, t *topic, limit time.Duration) (int64, error) {
	records := encodeBatch(w)
	var allowance atomic.Int64
	allowance.Store(int64(maxRoundBytes / len(t.Nodes) / len(records)))
	defer time.AfterFunc(limit, func() { allowance.Store(0) }).Stop()

	requests, err := together(w.connections, func(i int) (acknowledged int64, err error) {
		partition := i % w.partitions
		socket, err := wire.DialTCP(ctx, t.leaders[partition])
		if err != nil {
			return 0, err
		}
		defer socket.Close()
		defer context.AfterFunc(ctx, func() { socket.Close() })()
		frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench")).AppendRequest(nil, rig.ProduceRequest(t.name, int32(partition), -1, records), 1)
		replies := bufio.NewReader(socket)
		for waiting := 0; ; waiting-- {
			for ; waiting < w.inFlight && allowance.Add(-1) >= 0; waiting++ {
				if _, err := socket.Write(frame); err != nil {
					return acknowledged, err
				}
			}
			if waiting == 0 {
				return acknowledged, nil
			}
			if err := readAcknowledgement(replies, t.name); err != nil {
				return acknowledged, err
			}
			acknowledged++
		}
	})
	return requests * int64(w.records), err
}

// readAcknowledgement reads a flexible Produce reply of one partition, and returns its error.
func readAcknowledgement(replies *bufio.Reader, topic string) error {
	// Size, correlation id, header tags, topic count, name, partition count, partition index.
	codeAt := 4 + 4 + 1 + 1 + 1 + len(topic) + 1 + 4
	head, err := replies.Peek(codeAt + 2)
	if err != nil {
		return err
	}
	code := int16(binary.BigEndian.Uint16(head[codeAt:]))
	if _, err := replies.Discard(4 + int(binary.BigEndian.Uint32(head))); err != nil {
		return err
	}
	return kerr.ErrorForCode(code)
}

// readPartition fetches a partition from its start with a consumer's default sizes, until its end or until visit
// returns io.EOF.
func (t *topic) readPartition(ctx context.Context, client *wire.Client, partition int, visit func(batch.Batch) error) error {
	req := rig.FetchRequest(t.name, 0)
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
	const checksumAt = 17
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	got, err := together(len(t.leaders), func(partition int) (records int64, err error) {
		client := wire.NewClient(wire.DialTCP, t.leaders[partition], "bench")
		defer client.Close()
		err = t.readPartition(ctx, client, partition, func(b batch.Batch) error {
			if crc32.Checksum(b[checksumAt+4:], castagnoli) != binary.BigEndian.Uint32(b[checksumAt:]) {
				return fmt.Errorf("the batch at offset %d of partition %d is damaged", b.BaseOffset(), partition)
			}
			records += int64(b.Count())
			return nil
		})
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
