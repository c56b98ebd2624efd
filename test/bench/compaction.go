package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

// measureCompaction writes 20 million keys twice, three times as many as the cleaner's memory holds, and times until
// only the second values are left.
func measureCompaction(ctx context.Context, b *bench, _ []*cluster) error {
	const keys, perBatch = 20_000_000, 10_000
	// The record after the second values has a key of its own, so that it replaces none of them.
	keyOf := func(n uint32) uint32 { return n%keys + n/(2*keys)*keys }
	for _, program := range b.programs {
		err := b.onFresh(ctx, program, 1, func(c *cluster) error {
			t, err := c.createTopic(ctx, 1, map[string]string{"segment.bytes": "67108864"})
			if err != nil {
				return err
			}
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
