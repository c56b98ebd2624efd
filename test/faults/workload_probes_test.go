//go:build linux

package faults

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
	"github.com/klamm-io/klamm/test/faults/history"
)

// probe is a client that never sends a request twice, and so knows what has become of each. It stays with a broker
// until that fails it, and then tries the next.
type probe struct {
	*worker
	brokers []*wire.Client
	// epoch is the latest leader epoch that it has met.
	epoch int32
}

// probe calls try again and again.
func (w *worker) probe(try func(*probe) bool) {
	p := &probe{worker: w}
	for _, n := range w.nodes() {
		broker := wire.NewClient(w.party.dialer, n.gateFor[n.Address], w.session)
		defer broker.Close()
		p.brokers = append(p.brokers, broker)
	}
	for pause := time.Duration(0); w.rest(pause); {
		if pause = 50 * time.Millisecond; !try(p) {
			p.brokers, pause = append(p.brokers[1:], p.brokers[0]), 15*time.Millisecond
		}
	}
}

// Request implements kmsg.Requestor.
func (p *probe) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	return p.brokers[0].Request(ctx, req)
}

// latest returns a log's latest offset, unless the broker is no leader, or an earlier one than was met before. Such a
// leader answers from the past, as in Kafka, and clients pass it over.
func (p *probe) latest(log history.Log) (offset int64, ok bool) {
	resp, err := latestRequest(log).RequestWith(p.ctx, p)
	if err != nil {
		return 0, false
	}
	answer := resp.Topics[0].Partitions[0]
	if answer.ErrorCode != 0 || answer.LeaderEpoch < p.epoch {
		return 0, false
	}
	p.epoch = answer.LeaderEpoch
	return answer.Offset, true
}

func latestRequest(log history.Log) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 9, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: log.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: log.Partition, Timestamp: -1, CurrentLeaderEpoch: -1}}},
	}}
}

func (p *probe) report(reading history.Reading) {
	reading.At = p.now()
	p.record(func(h *history.History) { h.Readings = append(h.Readings, reading) })
}

func (w *worker) watchLatestOffset() {
	log := history.Log{Topic: plainTopic.Name}
	w.probe(func(p *probe) bool {
		offset, ok := p.latest(log)
		if ok {
			p.report(history.Reading{Series: "the latest offset of " + log.String(), Value: offset, Outcome: history.Done})
			p.count("latest offsets")
		}
		return ok
	})
}

// watchCommittedOffset reads a group's offset, and commits a higher one.
func (w *worker) watchCommittedOffset() {
	const group, series = "counter", "the committed offset"
	home, next := history.Log{Topic: "__consumer_offsets", Partition: coordinator.PartitionFor(group, internalPartitions)}, int64(0)
	w.probe(func(p *probe) bool {
		if _, ok := p.latest(home); !ok {
			return false
		}
		offset, err := fetchOffset(p.ctx, p, group, 0)
		if err != nil {
			return false
		}
		p.report(history.Reading{Series: series, Value: offset, Outcome: history.Done})
		next++
		write := history.Reading{Series: series, Value: next, IsWrite: true, Outcome: history.Unknown}
		if resp, err := commitRequest(group, 0, next).RequestWith(p.ctx, p); err == nil && resp.Topics[0].Partitions[0].ErrorCode == 0 {
			write.Outcome = history.Done
			p.count("committed offsets")
		}
		p.report(write)
		return write.Outcome == history.Done
	})
}

// fetchOffset returns a group's stable offset in a partition of plain, or -1.
func fetchOffset(ctx context.Context, broker kmsg.Requestor, group string, partition int32) (int64, error) {
	resp, err := (&kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{
		{Topic: plainTopic.Name, Partitions: []int32{partition}},
	}}).RequestWith(ctx, broker)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return 0, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

// logOf names a partition. Each scratch topic has a name of its own.
func logOf(topic *metadata.Topic, partition int32) history.Log {
	if topic.Name == scratchTopic.Name {
		return history.Log{Topic: topic.Name + "/" + topic.ID.String(), Partition: partition}
	}
	return history.Log{Topic: topic.Name, Partition: partition}
}

// produceWithoutRetries writes to scratch by its id. It is the one producer that can tell when a write has failed.
func (w *worker) produceWithoutRetries() {
	w.probe(func(p *probe) bool {
		topic, send := p.scratch.Load(), p.newSend(scratchTopic, "")
		req := rig.ProduceRequest("", 0, -1, rig.Batch(batch.NoProducer, string(valueOf(send.ID))))
		req.Version, req.Topics[0].TopicID, send.Log, send.Outcome = 13, topic.ID, logOf(topic, 0), history.Unknown
		if resp, err := req.RequestWith(p.ctx, p); err == nil {
			switch answer := resp.Topics[0].Partitions[0]; {
			case answer.ErrorCode == 0:
				send.Outcome, send.Offset = history.Done, answer.BaseOffset
				p.count("sends to scratch")
			case slices.Contains([]int16{kerr.NotEnoughReplicas.Code, kerr.UnknownTopicID.Code}, answer.ErrorCode):
				send.Outcome = history.Failed
			}
		}
		p.record(func(h *history.History) { h.Sends = append(h.Sends, send) })
		return send.Outcome == history.Done
	})
}
