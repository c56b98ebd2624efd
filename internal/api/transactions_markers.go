package api

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
	"github.com/klamm-io/klamm/internal/wire"
)

// markerOrder is one transaction's share of a WriteTxnMarkers.
type markerOrder = kmsg.WriteTxnMarkersRequestMarker

// The pause before a marker is sent again doubles between these bounds.
const (
	minMarkerPause = 5 * time.Millisecond
	maxMarkerPause = 200 * time.Millisecond
)

// markerRun is one transaction's markers on their way.
type markerRun struct {
	*txn.Markers
	order markerOrder // without its partitions
	left  []protocol.TopicPartition
}

// sendMarkers ends a prepared transaction in all of its partitions, however long that takes.
func (t *Transactions) sendMarkers(ctx context.Context, request any, leaderEpoch int32) func(*txn.Machine, *coordinator.Step) {
	markers := request.(*txn.Markers)
	run := &markerRun{Markers: markers, left: markers.Partitions, order: markerOrder{
		ProducerID: markers.Producer.ID, ProducerEpoch: markers.Producer.Epoch, Committed: markers.Commit,
		CoordinatorEpoch: leaderEpoch, TransactionVersion: int8(markers.Version),
	}}
	t.tryMarkers(ctx, run)
	for pause := minMarkerPause; len(run.left) > 0; pause = min(2*pause, maxMarkerPause) {
		if !flow.Pause(ctx, pause) {
			return nil
		}
		t.tryMarkers(ctx, run)
	}
	if markers.Commit {
		t.committed.Inc()
	} else {
		t.aborted.Inc()
	}
	return func(m *txn.Machine, s *coordinator.Step) { m.Complete(s, markers) }
}

// tryMarkers sends a marker to the leader of each partition that still needs one.
func (t *Transactions) tryMarkers(ctx context.Context, run *markerRun) {
	// This image is no older than the change that made this broker the coordinator, and so no older than any in
	// which a partition was added. A topic that it lacks has been deleted.
	image := t.Groups.image()
	byLeader := map[int32][]protocol.TopicPartition{}
	for _, p := range run.left {
		if topic := image.Topic(p.Topic); topic != nil && topic.Partition(p.Partition) != nil {
			leader := topic.Partition(p.Partition).Leader
			byLeader[leader] = append(byLeader[leader], p)
		}
	}
	run.left = nil
	parcels := map[int32]*parcel[markerOrder, kmsg.WriteTxnMarkersResponseMarker]{}
	for leader, led := range byLeader {
		if leader != t.NodeID {
			parcels[leader] = t.markers.send(ctx, image.Broker(leader).InterBrokerAddress(), orderFor(run.order, led))
		}
	}
	if led := byLeader[t.NodeID]; led != nil {
		run.takeAnswer(led, t.writeMarkers(ctx, []markerOrder{orderFor(run.order, led)})[0])
	}
	for leader, parcel := range parcels {
		answer, _ := parcel.await() // no answer settles no partition
		run.takeAnswer(byLeader[leader], answer)
	}
}

func orderFor(order markerOrder, partitions []protocol.TopicPartition) markerOrder {
	for topic, indexes := range protocol.ByTopic(partitions) {
		order.Topics = append(order.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: topic, Partitions: indexes})
	}
	return order
}

// takeAnswer keeps those of the partitions that the answer, which follows their order, does not settle.
func (r *markerRun) takeAnswer(partitions []protocol.TopicPartition, answer kmsg.WriteTxnMarkersResponseMarker) {
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			if len(partitions) == 0 || partitions[0] != (protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}) {
				continue
			}
			if p.ErrorCode == kerr.InvalidProducerEpoch.Code {
				r.MetLaterEpoch = true // it will never take this marker, and what is open there is not this transaction
			} else if p.ErrorCode != 0 && p.ErrorCode != kerr.PolicyViolation.Code { // a mirror took none of its records
				r.left = append(r.left, partitions[0])
			}
			partitions = partitions[1:]
		}
	}
	r.left = append(r.left, partitions...)
}

func exchangeMarkers(ctx context.Context, client *wire.Client, orders []markerOrder) ([]kmsg.WriteTxnMarkersResponseMarker, error) {
	resp, err := client.Request(ctx, &kmsg.WriteTxnMarkersRequest{Version: 2, Markers: orders})
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.WriteTxnMarkersResponse).Markers, nil
}

// writeTxnMarkers serves coordinators on other brokers, and the tool that aborts a transaction by hand.
func (c *conn) writeTxnMarkers(req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	return &kmsg.WriteTxnMarkersResponse{Markers: c.Transactions.writeMarkers(c.Context(), req.Markers)}
}

// writeMarkers appends all the markers before it waits for any.
func (t *Transactions) writeMarkers(ctx context.Context, orders []markerOrder) []kmsg.WriteTxnMarkersResponseMarker {
	answers := make([]kmsg.WriteTxnMarkersResponseMarker, len(orders))
	var codes []*int16
	var commits []func() error
	for i, order := range orders {
		marker := batch.Marker{ProducerID: order.ProducerID, ProducerEpoch: order.ProducerEpoch, CoordinatorEpoch: order.CoordinatorEpoch, Commit: order.Committed}
		check := func(log *commitlog.Log, _ int32) error { return log.CheckMarker(marker, int(order.TransactionVersion)) }
		answers[i].ProducerID = order.ProducerID
		for _, topic := range order.Topics {
			results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			for j, index := range topic.Partitions {
				results[j].Partition = index
				codes = append(codes, &results[j].ErrorCode)
				commits = append(commits, t.writeMarker(ctx, protocol.TopicPartition{Topic: topic.Topic, Partition: index}, marker, check))
			}
			answers[i].Topics = append(answers[i].Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic, Partitions: results})
		}
	}
	for i, awaitCommit := range commits {
		*codes[i] = markerErrorCode(awaitCommit())
	}
	return answers
}

// writeMarker appends a marker if check allows it, and returns the wait for its commit.
func (t *Transactions) writeMarker(ctx context.Context, name protocol.TopicPartition, marker batch.Marker, check coordinator.Check) (awaitCommit func() error) {
	partition, err := t.Replicas.Find(t.Groups.image().Topic(name.Topic), name.Partition)
	switch {
	case err != nil:
	case marker.ProducerID < 0:
		err = kerr.InvalidRequest
	case name.Topic == protocol.TransactionTopic:
		err = kerr.InvalidTopicException
	case name.Topic == protocol.OffsetsTopic:
		return coordinator.WriteChecked(ctx, t.Groups.runtime, name.Partition, check, func(m *group.Machine, s *coordinator.Step) {
			m.EndTransaction(s, marker)
		})
	default:
		outcome := make(chan error, 1)
		partition.AppendMarker(marker, check, time.Now().Add(transactionCommitTimeout), func(err error) { outcome <- err })
		return func() error {
			select {
			case err := <-outcome:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return func() error { return err }
}

// markerErrorCode speaks of a partition, even where that is the group coordinator's.
func markerErrorCode(err error) int16 {
	code := coordinatorErrorCode(err)
	if code == kerr.CoordinatorNotAvailable.Code || errors.Is(err, kerr.NotCoordinator) || errors.Is(err, kerr.CoordinatorLoadInProgress) {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
