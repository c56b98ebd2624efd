package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

// onFresh runs a measurement on a cluster of its own, since it leaves one unfit for others.
func (b *bench) onFresh(ctx context.Context, program rig.Program, nodes int, measure func(*cluster) error) error {
	dir, err := os.MkdirTemp(b.dir, "fresh-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	unix.Sync()
	c, err := startCluster(ctx, program, dir, nodes)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := measure(c); err != nil {
		return fmt.Errorf("on %s: %w", c.name, err)
	}
	return nil
}

// timed runs steps in turn, and returns the seconds that each took.
func timed(steps ...func() error) (seconds []float64, err error) {
	for _, step := range steps {
		start := time.Now()
		if err := step(); err != nil {
			return nil, err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	return seconds, nil
}

// measureRecovery times from the start of a process that was killed with 10 GiB of log, the last of it unsynced,
// until it has served the last record and taken another.
func measureRecovery(ctx context.Context, b *bench, _ []*cluster) error {
	const wantBytes = 10 << 30
	w := bulk
	for _, program := range b.programs {
		err := b.onFresh(ctx, program, 1, func(c *cluster) error {
			t, err := c.createTopic(ctx, w.partitions, nil)
			if err != nil {
				return err
			}
			records, err := w.fillTo(ctx, t, wantBytes)
			if err != nil {
				return err
			}
			c.Node(1).Kill()
			seconds, err := timed(func() error { return errors.Join(c.Start(ctx), t.writeEach(ctx, c.Node(1), w.partitions)) })
			if err != nil {
				return err
			}
			fmt.Printf("recovery  %s  %.2f s after kill -9 with %.1f GiB\n", c.name, seconds[0], float64(records)*float64(w.valueBytes)/(1<<30))
			return t.verify(ctx, records+2*int64(w.partitions))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// measureCompaction writes 20 million keys twice, three times as many as the cleaner's memory holds, and times until
// only the second values are left.
func measureCompaction(ctx context.Context, b *bench, _ []*cluster) error {
	const keys, perBatch = 20_000_000, 10_000
	// The record after the second values has a key of its own, so that it replaces none of them.
	keyOf := func(n uint32) uint32 { return n%keys + n/(2*keys)*keys }
	for _, program := range b.programs {
		err := b.onFresh(ctx, program, 1, func(c *cluster) error {
			t, err := c.createTopic(ctx, 1, map[string]string{"segment.bytes": "67108864"})
			client := wire.NewClient(wire.DialTCP, c.Node(1).Address, "bench")
			defer client.Close()
			write := func(first, count int) error {
				records := make([]batch.Record, count)
				for i := range records {
					n := uint32(first + i)
					records[i] = batch.Record{Timestamp: time.Now().UnixMilli(), Key: binary.BigEndian.AppendUint32(nil, keyOf(n)), Value: []byte{byte(n / keys)}}
				}
				built, _ := batch.Build(nil, batch.NoProducer, batch.None, records)
				resp, err := client.Request(ctx, rig.ProduceRequest(t.name, 0, -1, built))
				if err != nil {
					return err
				}
				return kerr.ErrorForCode(resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
			}
			for first := 0; first < 2*keys && err == nil; first += perBatch {
				err = write(first, perBatch)
			}
			// One more record, after the age has passed, makes Kafka close the active segment too.
			if err = errors.Join(err, t.configure(ctx, "segment.ms", "1")); err != nil {
				return err
			}
			time.Sleep(time.Second)
			t.compacted = true
			seconds, err := timed(func() error {
				if err := errors.Join(write(2*keys, 1), t.configure(ctx, "min.cleanable.dirty.ratio", "0"), t.configure(ctx, "cleanup.policy", "compact")); err != nil {
					return err
				}
				return t.awaitFirstRecord(ctx, client, keys+1)
			})
			if err != nil {
				return err
			}
			fmt.Printf("compact   %s  %.1f s for %d keys written twice, peak %d MiB\n", c.name, seconds[0], keys, c.peakMiB())
			next := int64(keys + 1)
			err = t.readPartition(ctx, client, 0, func(b batch.Batch) error {
				return b.Records(func(r *batch.Record) error {
					if next++; r.Offset != next-1 || binary.BigEndian.Uint32(r.Key) != keyOf(uint32(r.Offset-1)) {
						return fmt.Errorf("found offset %d with key %x, want offset %d", r.Offset, r.Key, next-1)
					}
					return nil
				})
			})
			if err == nil && next != 2*keys+2 {
				err = fmt.Errorf("the records end at offset %d", next)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *topic) configure(ctx context.Context, name, value string) error {
	resp, err := ask[*kmsg.IncrementalAlterConfigsResponse](ctx, t.Node(1).Address, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
		}},
	})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

func (t *topic) awaitFirstRecord(ctx context.Context, client *wire.Client, offset int64) error {
	found := errors.New("found")
	for giveUp := time.Now().Add(10 * time.Minute); ; {
		first := int64(-1)
		err := t.readPartition(ctx, client, 0, func(b batch.Batch) error {
			return b.Records(func(r *batch.Record) error { first = r.Offset; return found })
		})
		if first >= offset || ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Now().After(giveUp) {
			return fmt.Errorf("the first record is at offset %d, want %d (last read: %w)", first, offset, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// writeEach has a record committed in each partition, in requests of up to a thousand.
func (t *topic) writeEach(ctx context.Context, via *rig.Process, partitions int) error {
	left := make([]int32, partitions)
	for p := range left {
		left[p] = int32(p)
	}
	record := encodeBatch(workload{records: 1, valueBytes: 100})
	for giveUp := time.Now().Add(5 * time.Minute); len(left) > 0; {
		failure := t.findLeaders(ctx, via)
		byLeader := map[string][]kmsg.ProduceRequestTopicPartition{}
		var failed []int32
		for _, p := range left {
			if int(p) < len(t.leaders) && t.leaders[p] != "" {
				byLeader[t.leaders[p]] = append(byLeader[t.leaders[p]], kmsg.ProduceRequestTopicPartition{Partition: p, Records: record})
			} else {
				failed = append(failed, p)
			}
		}
		for address, all := range byLeader {
			for some := range slices.Chunk(all, 1000) {
				req := rig.ProduceRequest(t.name, 0, -1, nil)
				req.Topics[0].Partitions = some
				resp, err := ask[*kmsg.ProduceResponse](ctx, address, req)
				for i, asked := range some {
					if err != nil {
						failed, failure = append(failed, asked.Partition), err
					} else if answer := resp.Topics[0].Partitions[i]; answer.ErrorCode != 0 {
						failed, failure = append(failed, answer.Partition), kerr.ErrorForCode(answer.ErrorCode)
					}
				}
			}
		}
		if left = failed; len(left) > 0 {
			if time.Sleep(20 * time.Millisecond); time.Now().After(giveUp) || ctx.Err() != nil {
				return fmt.Errorf("%d partitions take no writes: %w", len(left), failure)
			}
		}
	}
	return nil
}
