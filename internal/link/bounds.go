package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// bounds are a source partition's start offset and high watermark, or why they are not known.
type bounds struct {
	start, end int64
	err        error
}

// boundsOf asks the partitions' leaders.
func (s *source) boundsOf(ctx context.Context, locate locator, originals []original) map[original]bounds {
	all, byLeader := map[original]bounds{}, map[string][]original{}
	for _, o := range originals {
		l, err := locate(o)
		if all[o] = (bounds{err: err}); err == nil {
			byLeader[l.address] = append(byLeader[l.address], o)
		}
	}
	var mu sync.Mutex
	flow.InParallel(parallelism, slices.Collect(maps.Keys(byLeader)), func(_ int, address string) {
		const earliest, latest = -2, -1
		starts, startErr := s.listOffsets(ctx, locate, address, byLeader[address], earliest)
		ends, endErr := s.listOffsets(ctx, locate, address, byLeader[address], latest)
		mu.Lock()
		defer mu.Unlock()
		for _, o := range byLeader[address] {
			name := protocol.TopicPartition{Topic: o.topic, Partition: o.Partition}
			start, hasStart := starts[name]
			end, hasEnd := ends[name]
			if all[o] = (bounds{start: start, end: end}); !hasStart || !hasEnd {
				all[o] = bounds{err: errors.Join(errNoLeader, startErr, endErr)}
			}
		}
	})
	return all
}

// listOffsets leaves out the partitions for which the broker has an error.
func (s *source) listOffsets(ctx context.Context, locate locator, address string, originals []original, timestamp int64) (map[protocol.TopicPartition]int64, error) {
	req, places := &kmsg.ListOffsetsRequest{Version: 5, ReplicaID: -1}, map[string]int{}
	for _, o := range originals {
		if _, ok := places[o.topic]; !ok {
			places[o.topic], req.Topics = len(req.Topics), append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: o.topic})
		}
		l, _ := locate(o)
		t := &req.Topics[places[o.topic]]
		t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: o.Partition, CurrentLeaderEpoch: l.epoch, Timestamp: timestamp})
	}
	resp, err := askAt[*kmsg.ListOffsetsResponse](ctx, s, address, req)
	if err != nil {
		return nil, err
	}
	offsets := map[protocol.TopicPartition]int64{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				offsets[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = p.Offset
			}
		}
	}
	return offsets, nil
}

// sourceBounds returns the bounds of each mirrored partition's original.
func (r *run) sourceBounds(ctx context.Context, mirrors []*metadata.Topic) (map[protocol.PartitionID]bounds, locator, error) {
	locate, err := r.locator(ctx, mirrors)
	if err != nil {
		return nil, nil, err
	}
	var originals []original
	var ids []protocol.PartitionID
	for _, t := range mirrors {
		for index := range t.NumPartitions() {
			originals, ids = append(originals, originalOf(r.started, t, index)), append(ids, protocol.PartitionID{TopicID: t.ID, Partition: index})
		}
	}
	found, all := r.source.boundsOf(ctx, locate, originals), map[protocol.PartitionID]bounds{}
	for i, id := range ids {
		all[id] = found[originals[i]]
	}
	return all, locate, nil
}

func (r *run) sourceEnds(ctx context.Context, mirrors []*metadata.Topic) (map[protocol.PartitionID]int64, error) {
	all, _, err := r.sourceBounds(ctx, mirrors)
	ends := map[protocol.PartitionID]int64{}
	for _, t := range mirrors {
		for index := range t.NumPartitions() {
			id := protocol.PartitionID{TopicID: t.ID, Partition: index}
			if ends[id] = all[id].end; err == nil && all[id].err != nil {
				err = fmt.Errorf("%s-%d: %w", t.Name, index, all[id].err)
			}
		}
	}
	return ends, err
}
