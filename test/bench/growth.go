package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// dimension is one way in which a broker's work grows.
type dimension struct {
	name, unit string
	size       int // the smaller one
	// prepare brings a cluster to a size, and returns its round.
	prepare func(ctx context.Context, c *cluster, size int) (round, error)
}

var dimensions = []dimension{
	{"connections", "record", 1000, growConnections},
	{"partitions", "record", 1000, growPartitions},
	{"groups", "commit", 1000, growGroups},
	{"GiB written", "record", 1, growLogToWrite},
	{"GiB read", "read", 1, growLogToRead},
}

// measureGrowth compares Klamm with itself: one node at a size, and another at ten times that.
func measureGrowth(ctx context.Context, b *bench, _ []*cluster) error {
	for _, d := range dimensions {
		if err := b.grow(ctx, d); err != nil {
			return fmt.Errorf("%s: %w", d.name, err)
		}
	}
	return nil
}

func (b *bench) grow(ctx context.Context, d dimension) error {
	return b.onKlamm(ctx, func(lesser *cluster) error {
		return b.onKlamm(ctx, func(greater *cluster) error {
			few, fewErr := d.prepare(ctx, lesser, d.size)
			many, manyErr := d.prepare(ctx, greater, 10*d.size)
			if err := errors.Join(fewErr, manyErr); err != nil {
				return err
			}
			_, err := b.compare(d.name, d.unit, entrant{fmt.Sprint(d.size), lesser, few}, entrant{fmt.Sprint(10 * d.size), greater, many})
			return err
		})
	})
}

func growConnections(ctx context.Context, c *cluster, connections int) (round, error) {
	w := small
	w.connections = connections
	return func(limit time.Duration) (outcome, error) { return w.round(ctx, c, limit) }, nil
}

func growPartitions(ctx context.Context, c *cluster, partitions int) (round, error) {
	w := small
	w.partitions = partitions
	t, err := c.createTopic(ctx, partitions, nil)
	held := int64(partitions)
	return func(limit time.Duration) (outcome, error) {
		o, err := w.writeRound(ctx, t, limit)
		held += o.records
		return o, errors.Join(err, t.verify(ctx, held))
	}, err
}

// growGroups has every group commit an offset in turn.
func growGroups(ctx context.Context, c *cluster, groups int) (round, error) {
	t, err := c.createUnwritten(ctx, 1)
	var frames [][]byte
	for i := 0; i < groups && err == nil; i++ {
		req := &kmsg.OffsetCommitRequest{Version: 8, Group: fmt.Sprint("group-", i), Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: t.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1, LeaderEpoch: -1}}},
		}}
		frames = append(frames, encodeFrame(req))
		if i < 10*offsetsPartitions { // enough to meet every coordinator
			_, err = t.awaitCoordinator(ctx, req.Group)
		}
	}
	const throttleBytes, partitionBytes = 4, 4 + 2 + 1
	return c.roundOf(ctx, frames, func(reply []byte) error { return checkPartitions(reply[throttleBytes:], partitionBytes) }), err
}

// fillLog returns a partition of that size, in batches of 16 KiB.
func fillLog(ctx context.Context, c *cluster, gibibytes int) (t *topic, records int64, err error) {
	w := bulk
	w.partitions, w.records = 1, 16
	if t, err = c.createTopic(ctx, 1, nil); err == nil {
		records, err = w.fillTo(ctx, t, int64(gibibytes)<<30)
	}
	return t, records, err
}

func growLogToWrite(ctx context.Context, c *cluster, gibibytes int) (round, error) {
	t, held, err := fillLog(ctx, c, gibibytes)
	w := small
	w.partitions = 1
	return func(limit time.Duration) (outcome, error) {
		o, err := w.writeRound(ctx, t, limit)
		t.readFrom, held = held+1, held+o.records
		return o, errors.Join(err, t.verify(ctx, o.records))
	}, err
}

// growLogToRead fetches single batches from all over the log.
func growLogToRead(ctx context.Context, c *cluster, gibibytes int) (round, error) {
	t, records, err := fillLog(ctx, c, gibibytes)
	if err == nil {
		err = t.verify(ctx, records+1) // which also brings it into the page cache
	}
	if err != nil {
		return nil, err
	}
	random, frames := rand.New(rand.NewPCG(1, 1)), make([][]byte, 100_000)
	for i := range frames {
		req := rig.FetchRequest(t.name, 1+random.Int64N(records))
		req.Topics[0].Partitions[0].PartitionMaxBytes = 1
		frames[i] = encodeFrame(req)
	}
	return c.roundOf(ctx, frames, func(reply []byte) error {
		resp := kmsg.FetchResponse{Version: 12}
		if err := resp.UnsafeReadFrom(reply); err != nil {
			return err
		}
		if answer := resp.Topics[0].Partitions[0]; len(answer.RecordBatches) == 0 {
			return errors.Join(errors.New("a fetch got no batch"), kerr.ErrorForCode(answer.ErrorCode))
		}
		return nil
	}), nil
}

// roundOf returns a round in which as many connections as small has send these frames.
func (c *cluster) roundOf(ctx context.Context, frames [][]byte, check func(reply []byte) error) round {
	return func(limit time.Duration) (outcome, error) {
		l := load{inFlight: 1, check: check}
		defer l.close()
		for i := range small.connections {
			if err := l.connect(ctx, c.Node(1).Address, share(frames, i, small.connections)); err != nil {
				return outcome{}, err
			}
		}
		return c.timed(func() (int64, error) { return l.run(ctx, limit, math.MaxInt64) })
	}
}

// onKlamm runs a measurement that leaves Kafka out, on a node of its own.
func (b *bench) onKlamm(ctx context.Context, measure func(*cluster) error) error {
	i := slices.IndexFunc(b.programs, func(p rig.Program) bool { return p.Name == "Klamm" })
	if i < 0 {
		return nil
	}
	return b.onFresh(ctx, b.programs[i], 1, measure)
}
