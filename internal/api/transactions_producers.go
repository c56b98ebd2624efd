package api

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
)

// This file holds the requests that a producer sends to its coordinator.

// initProducerID gives an idempotent producer a new id, whatever id it had, and a transactional one its next epoch.
func (c *conn) initProducerID(req *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	result := txn.Result{Producer: txn.NoProducer}
	switch {
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1), req.TransactionalID != nil && *req.TransactionalID == "":
		result.Err = kerr.InvalidRequest
	case req.TransactionalID == nil:
		result.Producer, result.Err = c.freshProducer()
	default:
		result = c.askWithFreshID(*req.TransactionalID, func(m *txn.Machine, s *coordinator.Step, freshID int64, reply txn.Reply) {
			m.Init(s, txn.InitRequest{
				ID: *req.TransactionalID, TimeoutMs: req.TransactionTimeoutMillis,
				Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, FreshID: freshID,
			}, reply)
		})
	}
	return &kmsg.InitProducerIDResponse{
		ErrorCode: producerErrorCode(result.Err, req.Version, 4), ProducerID: result.Producer.ID, ProducerEpoch: result.Producer.Epoch,
	}
}

func (c *conn) freshProducer() (txn.Producer, error) {
	ctx, cancel := context.WithTimeout(c.Context(), implicitChangeTimeout)
	defer cancel()
	id, err := c.Member.NextProducerID(ctx)
	if err != nil {
		return txn.NoProducer, kerr.CoordinatorLoadInProgress
	}
	return txn.Producer{ID: id}, nil
}

// askWithFreshID runs an event, and once more with a new producer id if it turns out to need one.
func (c *conn) askWithFreshID(id string, event func(m *txn.Machine, s *coordinator.Step, freshID int64, reply txn.Reply)) txn.Result {
	ask := func(freshID int64) txn.Result {
		return c.Transactions.ask(c.Context(), id, func(m *txn.Machine, s *coordinator.Step, reply txn.Reply) { event(m, s, freshID, reply) })
	}
	if result := ask(-1); !errors.Is(result.Err, txn.ErrNeedsProducerID) {
		return result
	}
	fresh, err := c.freshProducer()
	if err != nil {
		return txn.Result{Producer: txn.NoProducer, Err: err}
	}
	return ask(fresh.ID)
}

func (c *conn) endTxn(req *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	end := txn.EndRequest{ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, Commit: req.Commit}
	if req.Version >= 5 {
		end.Version = 2
	}
	result := c.askWithFreshID(end.ID, func(m *txn.Machine, s *coordinator.Step, freshID int64, reply txn.Reply) {
		end.FreshID = freshID
		m.End(s, end, reply)
	})
	return &kmsg.EndTxnResponse{
		ErrorCode: producerErrorCode(result.Err, req.Version, 2), ProducerID: result.Producer.ID, ProducerEpoch: result.Producer.Epoch,
	}
}

func (c *conn) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	_, topic, err := c.coordinatorTopic(groupKeys) // a producer looks for the group's coordinator only afterwards
	if err == nil {
		err = c.Transactions.add(c.Context(), txn.AddRequest{
			ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
			Partitions: []protocol.TopicPartition{{Topic: topic.Name, Partition: coordinator.PartitionFor(req.Group, topic.NumPartitions())}},
		})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: producerErrorCode(err, req.Version, 2)}
}

func (t *Transactions) add(ctx context.Context, req txn.AddRequest) error {
	return t.ask(ctx, req.ID, func(m *txn.Machine, s *coordinator.Step, reply txn.Reply) { m.Add(s, req, reply) }).Err
}

// addition is one transaction's share of an AddPartitionsToTxn.
type addition = kmsg.AddPartitionsToTxnRequestTransaction

// addPartitionsToTxn serves clients up to version 3, and other brokers from version 4.
func (c *conn) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	resp := &kmsg.AddPartitionsToTxnResponse{}
	if req.Version >= 4 {
		resp.Transactions = make([]kmsg.AddPartitionsToTxnResponseTransaction, len(req.Transactions))
		flow.InParallel(courierBatch, req.Transactions, func(i int, asked addition) {
			resp.Transactions[i] = c.Transactions.addPartitions(c.Context(), asked, req.Version)
		})
		return resp
	}
	added := c.Transactions.addPartitions(c.Context(), addition{
		TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch,
		Topics: each(req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) kmsg.AddPartitionsToTxnRequestTransactionTopic {
			return kmsg.AddPartitionsToTxnRequestTransactionTopic(t)
		}),
	}, req.Version)
	for _, topic := range added.Topics {
		answer := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

// addPartitions adds all of the partitions or none. It verifies each for itself.
func (t *Transactions) addPartitions(ctx context.Context, asked addition, version int16) kmsg.AddPartitionsToTxnResponseTransaction {
	req := txn.AddRequest{ID: asked.TransactionalID, Producer: txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, VerifyOnly: asked.VerifyOnly}
	for _, topic := range asked.Topics {
		for _, index := range topic.Partitions {
			req.Partitions = append(req.Partitions, protocol.TopicPartition{Topic: topic.Topic, Partition: index})
		}
	}
	image := t.Replicas.Image()
	isUnknown := func(p protocol.TopicPartition) bool {
		topic := image.Topic(p.Topic)
		return topic == nil || topic.Partition(p.Partition) == nil
	}
	// A marker in the coordinators' own log would stop it from loading.
	isForbidden := func(p protocol.TopicPartition) bool { return p.Topic == protocol.TransactionTopic }
	err := error(kerr.OperationNotAttempted)
	if !slices.ContainsFunc(req.Partitions, isUnknown) && !slices.ContainsFunc(req.Partitions, isForbidden) {
		err = t.add(ctx, req)
	}
	outcome := func(p protocol.TopicPartition) error {
		switch {
		case isUnknown(p):
			return kerr.UnknownTopicOrPartition
		case isForbidden(p):
			return kerr.InvalidTopicException
		case errors.Is(err, kerr.TransactionAbortable) && len(req.Partitions) > 1:
			alone := req
			alone.Partitions = []protocol.TopicPartition{p}
			return t.add(ctx, alone)
		}
		return err
	}
	resp := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
	for _, topic := range asked.Topics {
		resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTransactionTopic{
			Topic: topic.Topic,
			Partitions: each(topic.Partitions, func(index int32) kmsg.AddPartitionsToTxnResponseTransactionTopicPartition {
				code := producerErrorCode(outcome(protocol.TopicPartition{Topic: topic.Topic, Partition: index}), version, 2)
				return kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: code}
			}),
		})
	}
	return resp
}
