package link

import (
	"cmp"
	"context"
	"fmt"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
)

// This file holds how a failover or a promotion ends the transactions that are open in its copies.

// transactionsFound is what one broker's partitions hold of transactions.
type transactionsFound struct {
	Outcomes []txn.Outcome `cbor:"1,keyasint,omitempty"`
	Open     []ending      `cbor:"2,keyasint,omitempty"`
}

// ending is an open transaction and the marker that is to end it. It is found as an abort in the producer's epoch.
type ending struct {
	ID               protocol.PartitionID `cbor:"1,keyasint"`
	FirstOffset      int64                `cbor:"2,keyasint"`
	ProducerID       int64                `cbor:"3,keyasint"`
	Epoch            int16                `cbor:"4,keyasint"`
	CoordinatorEpoch int32                `cbor:"5,keyasint"`
	Commit           bool                 `cbor:"6,keyasint"`
}

func (w worker) transactions(topics []protocol.UUID) (found transactionsFound, err error) {
	for _, p := range w.led(topics...) {
		for _, producer := range p.Log().OpenTransactions() {
			found.Open = append(found.Open, ending{
				ID: p.ID(), FirstOffset: producer.TransactionStart, ProducerID: producer.ID, Epoch: producer.Epoch, CoordinatorEpoch: producer.CoordinatorEpoch,
			})
		}
		if p.Name().Topic == protocol.TransactionTopic {
			m := txn.New(txn.Settings{})
			if _, err := coordinator.Load(w.ctx, p.Log(), m); err != nil {
				return found, fmt.Errorf("%v: %w", p.Name(), err)
			}
			found.Outcomes = append(found.Outcomes, m.Outcomes()...)
		}
	}
	return found, nil
}

// planTransactions decides how each open transaction in the topics ends.
func (r *run) planTransactions(ctx context.Context, topics []*metadata.Topic) (endings []ending, torn []string, err error) {
	image := r.image()
	results, err := transactionsTask.askAll(ctx, r.Links, image, idsOf(topics))
	var outcomes []txn.Outcome
	var open []txn.Open
	for _, found := range results {
		outcomes = append(outcomes, found.Outcomes...)
		for _, o := range found.Open {
			if t := image.TopicByID(o.ID.TopicID); t != nil && (r.started.Pair == nil || !t.Mirror.IsFollowing()) { // its own link ends those
				claim := txn.Claim{ProducerID: o.ProducerID, TopicPartition: protocol.TopicPartition{Topic: t.Name, Partition: o.ID.Partition}}
				open, endings = append(open, txn.Open{Claim: claim, Epoch: o.Epoch}), append(endings, o)
			}
		}
	}
	markers, torn := txn.Settle(outcomes, open)
	for i := range endings {
		endings[i].Epoch, endings[i].Commit = markers[i].ProducerEpoch, markers[i].Commit
	}
	return endings, torn, err
}

func (r *run) endTransactions(ctx context.Context, topics []*metadata.Topic) error {
	image := r.image()
	if image.Role() != metadata.Recovering { // those that are open now may have producers
		return fmt.Errorf("the cluster has moved on, and is %s", image.Role())
	}
	endings, _, err := r.planTransactions(ctx, topics)
	if err == nil && len(endings) > 0 {
		_, err = markersTask.askAll(ctx, r.Links, image, endings)
	}
	return err
}

func (w worker) writeMarkers(endings []ending) (nothing, error) {
	var errs []error
	for _, e := range endings {
		if p, err := w.find(e.ID); err == nil && p.IsLeader() {
			marker := batch.Marker{ProducerID: e.ProducerID, ProducerEpoch: e.Epoch, CoordinatorEpoch: e.CoordinatorEpoch, Commit: e.Commit}
			errs = append(errs, p.EndCopiedTransaction(e.FirstOffset, marker))
		}
	}
	return nothing{}, cmp.Or(errs...)
}
