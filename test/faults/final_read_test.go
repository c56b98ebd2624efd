//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
	"github.com/klamm-io/klamm/test/faults/history"
)

// readEverything adds to the history what each replica holds in the end. A standby is read once it is the primary.
func (r *round) readEverything() {
	r.readPrimary()
	if r.isPair {
		s := &strike{round: r, Rand: rand.New(rand.NewPCG(r.seed, 1))}
		r.await("the last switchover", func() error {
			if !s.switchOver() {
				return errors.New("it is given up")
			}
			return nil
		})
		r.readPrimary()
	}
}

func (r *round) readPrimary() {
	if !r.awaitWhole() {
		return
	}
	primary, _, _ := r.roles()
	for _, described := range []rig.Topic{plainTopic, derivedTopic, ledgerTopic, tableTopic, scratchTopic} {
		for partition := range described.Partitions {
			r.await(fmt.Sprint("reading ", described.Name, "-", partition), func() error { return r.readReplicas(primary, described.Name, partition) })
		}
	}
	for partition := range plainTopic.Partitions {
		r.await("reading a group's offsets", func() error { return r.readPosition(primary, partition) })
	}
}

// replicasOf returns a topic, and one partition's replicas with the leader first.
func (r *round) replicasOf(s *site, name string, partition int32) (*metadata.Topic, []*node, error) {
	v, err := s.look(r.ctx)
	if err != nil {
		return nil, nil, err
	}
	topic := v.Topic(name)
	if topic == nil || topic.Partition(partition).Leader == metadata.NoLeader {
		return nil, nil, errors.New("it has no leader")
	}
	p := topic.Partition(partition)
	replicas := []*node{s.node(p.Leader)}
	for _, id := range p.Replicas {
		if id != p.Leader {
			replicas = append(replicas, s.node(id))
		}
	}
	return topic, replicas, nil
}

func (r *round) readReplicas(s *site, name string, partition int32) error {
	topic, replicas, err := r.replicasOf(s, name, partition)
	if err != nil {
		return err
	}
	// Unlike a fetch, this is refused by a leader that does not know yet how much is committed.
	resp, err := replicas[0].ask(r.ctx, latestRequest(history.Log{Topic: name, Partition: partition}))
	if err != nil {
		return err
	}
	latest := resp.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
	if latest.ErrorCode != 0 {
		return kerr.ErrorForCode(latest.ErrorCode)
	}
	var copies []history.Copy
	for _, n := range replicas {
		read := func(ctx context.Context, broker *wire.Client) ([]history.Record, error) {
			return readCommitted(ctx, broker, topic, partition, latest.Offset)
		}
		// A reader may miss a tombstone that goes while it reads.
		first, firstErr := direct(r.ctx, n.Address, r.patience, read)
		second, secondErr := direct(r.ctx, n.Address, r.patience, read)
		if err := errors.Join(firstErr, secondErr); err != nil {
			return fmt.Errorf("at %v: %w", n, err)
		}
		if !slices.Equal(first, second) {
			return fmt.Errorf("it keeps changing at %v", n)
		}
		copies = append(copies, history.Copy{Log: logOf(topic, partition), Replica: int32(n.ID), Records: second})
	}
	r.record(func(h *history.History) { h.Copies = append(h.Copies, copies...) })
	return nil
}

// readCommitted returns the records below end, as franz-go makes them out.
func readCommitted(ctx context.Context, broker *wire.Client, topic *metadata.Topic, partition int32, end int64) (records []history.Record, err error) {
	options := kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadCommitted(), Partition: partition}
	for options.Offset < end {
		req := rig.FetchRequest("", options.Offset)
		req.Version, req.IsolationLevel, req.Topics[0].TopicID, req.Topics[0].Partitions[0].Partition = 13, 1, topic.ID, partition
		resp, err := req.RequestWith(ctx, broker)
		if err != nil {
			return nil, err
		}
		answer := &resp.Topics[0].Partitions[0]
		fetched, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
		if fetched.Err != nil {
			return nil, fmt.Errorf("from offset %d: %w", options.Offset, fetched.Err)
		}
		if next <= options.Offset {
			return nil, fmt.Errorf("nothing follows offset %d of %d; the last stable one is %d, and the high watermark %d", next, end, answer.LastStableOffset, answer.HighWatermark)
		}
		for _, record := range fetched.Records {
			if record.Offset < end {
				records = append(records, recordOf(record))
			}
		}
		options.Offset = next
	}
	return records, nil
}

func (r *round) readPosition(s *site, partition int32) error {
	_, replicas, err := r.replicasOf(s, "__consumer_offsets", coordinator.PartitionFor(transformGroup, internalPartitions))
	if err != nil {
		return err
	}
	offset, err := direct(r.ctx, replicas[0].Address, requestTimeout, func(ctx context.Context, broker *wire.Client) (int64, error) {
		return fetchOffset(ctx, broker, transformGroup, partition)
	})
	if err == nil {
		position := history.Position{Log: history.Log{Topic: plainTopic.Name, Partition: partition}, Offset: offset}
		r.record(func(h *history.History) { h.Positions = append(h.Positions, position) })
	}
	return err
}
