package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds how a partition's leader makes sure that a coordinator will end the transaction that a write opens.

// maxVerifications bounds how often one write is verified. A second time is needed when the marker of the
// transaction before arrives during the first.
const maxVerifications = 3

// errCannotVerify is for any failure that a later try may not meet.
var errCannotVerify = errors.New("the transaction's coordinator cannot vouch for this write yet")

// verify has an id's coordinator vouch for writes to partitions, and returns an error or nil for each. From version 2
// of transactions that adds them.
func (t *Transactions) verify(ctx context.Context, id string, from batch.Producer, version int, partitions []protocol.TopicPartition) []error {
	errs := make([]error, len(partitions))
	if version < 2 && !t.Replicas.Settings().Bool("transaction.partition.verification.enable") {
		return errs
	}
	asked := addition{TransactionalID: id, ProducerID: from.ID, ProducerEpoch: from.Epoch, VerifyOnly: version < 2}
	for topic, indexes := range protocol.ByTopic(partitions) {
		asked.Topics = append(asked.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: topic, Partitions: indexes})
	}
	var answer kmsg.AddPartitionsToTxnResponseTransaction
	if _, leader := t.partitionOf(id); leader == t.NodeID {
		answer = t.addPartitions(ctx, asked, additionVersion)
	} else {
		answer, _ = t.additions.send(ctx, t.Replicas.Image().Broker(leader).InterBrokerAddress(), asked).await()
	}
	errs = errs[:0]
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			errs = append(errs, verificationError(p.ErrorCode))
		}
	}
	if len(errs) != len(partitions) {
		return slices.Repeat([]error{errCannotVerify}, len(partitions))
	}
	return errs
}

func verificationError(code int16) error {
	switch code {
	case kerr.ProducerFenced.Code:
		return kerr.InvalidProducerEpoch
	case 0, kerr.InvalidProducerIDMapping.Code, kerr.InvalidRequest.Code, kerr.TransactionAbortable.Code:
		return kerr.ErrorForCode(code)
	}
	return errCannotVerify
}

const additionVersion = 5

func exchangeAdditions(ctx context.Context, client *wire.Client, asked []addition) ([]kmsg.AddPartitionsToTxnResponseTransaction, error) {
	resp, err := client.Request(ctx, &kmsg.AddPartitionsToTxnRequest{Version: additionVersion, Transactions: asked})
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.AddPartitionsToTxnResponse).Transactions, nil
}

// verification is the outcome for one partition of a Produce. The zero value is for a batch that needs none.
type verification struct {
	guard commitlog.Guard
	err   error
}

// unverifiedWrites are the batches of one Produce that would open their producer's transaction in a partition.
type unverifiedWrites struct {
	producer   batch.Producer
	partitions []protocol.TopicPartition
	outcomes   []*verification
}

// verifyAll asks the coordinator about all of a transactional Produce at once.
func (c *conn) verifyAll(req *produceRequest, image *metadata.Image, now time.Time) {
	var writes unverifiedWrites
	rest := req.partitions
	for _, asked := range req.topics {
		if topic, _, err := produceTarget(image, req, asked); err == nil {
			for i := range rest[:asked.partitions] {
				if partition, err := c.Replicas.Find(topic, rest[i].index); err == nil {
					writes.add(partition, &rest[i], now)
				}
			}
		}
		rest = rest[asked.partitions:]
	}
	c.verifyWrites(req, &writes)
}

func (w *unverifiedWrites) add(partition *replica.Partition, share *producedPartition, now time.Time) {
	header, err := batch.Peek(share.records)
	if err != nil || !header.IsTransactional() || header.ProducerID() < 0 {
		return
	}
	from := header.Producer()
	if len(w.partitions) > 0 && (from.ID != w.producer.ID || from.Epoch != w.producer.Epoch) {
		return // it is verified alone, when its append fails
	}
	if guard, isNeeded := partition.Guard(from, now); isNeeded {
		share.verified = verification{guard: guard}
		w.producer, w.partitions, w.outcomes = from, append(w.partitions, partition.Name()), append(w.outcomes, &share.verified)
	}
}

func (c *conn) verifyWrites(req *produceRequest, w *unverifiedWrites) {
	if len(w.partitions) == 0 {
		return
	}
	version := replica.TransactionVersion(req.version)
	for i, err := range c.Transactions.verify(c.Context(), string(req.transactionalID), w.producer, version, w.partitions) {
		switch {
		case errors.Is(err, errCannotVerify): // the one error that every producer retries, and takes to mean "not written"
			err = protocol.Errorf(kerr.NotEnoughReplicas, "The transaction's coordinator cannot vouch for this write yet.")
		case errors.Is(err, kerr.TransactionAbortable) && req.version < 11:
			err = protocol.Errorf(kerr.InvalidTxnState, "The partition was not added to the transaction.")
		}
		w.outcomes[i].err = err
	}
}

// produceVerified appends one partition's share of a Produce.
func (c *conn) produceVerified(req *produceRequest, partition *replica.Partition, share *producedPartition, now time.Time) (replica.Produced, error) {
	for verifications := 1; share.verified.err == nil; verifications++ {
		produced, err := partition.Produce(replica.Produce{Records: share.records, Version: req.version, Acks: req.acks, Verified: share.verified.guard}, now)
		switch {
		case !errors.Is(err, commitlog.ErrUnverified), req.transactionalID == nil:
			return produced, err
		case verifications == maxVerifications:
			share.verified.err = protocol.Errorf(kerr.NotEnoughReplicas, "The transaction keeps changing while this write is verified.")
		default:
			var writes unverifiedWrites
			writes.add(partition, share, now)
			c.verifyWrites(req, &writes)
		}
	}
	return replica.Produced{}, share.verified.err
}
