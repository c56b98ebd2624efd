package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// ListedTransaction is a transactional id in brief.
type ListedTransaction struct {
	kmsg.ListTransactionsResponseTransactionState
	Coordinator int32
}

// ListTransactions returns transactional ids in order: those older than minAgeMs unless that is negative, and those
// that match a pattern unless that is empty.
func ListTransactions(ctx context.Context, c *client.Client, minAgeMs int64, pattern string) (listed []ListedTransaction, err error) {
	req := kmsg.NewPtrListTransactionsRequest()
	if req.DurationFilterMillis = minAgeMs; pattern != "" {
		req.TransactionalIDPattern = &pattern
	}
	if err := c.Require(kmsg.ListTransactions); err != nil {
		return nil, err
	}
	if version := c.MaxVersion(kmsg.ListTransactions); minAgeMs >= 0 && version < 1 || pattern != "" && version < 2 {
		return nil, errors.New("this cluster is too old to filter transactions that way")
	}
	for _, shard := range c.RequestSharded(ctx, req) {
		if shard.Err != nil {
			return nil, shard.Err
		}
		resp := shard.Resp.(*kmsg.ListTransactionsResponse)
		if err := client.Refusal(resp.ErrorCode, nil); err != nil {
			return nil, err
		}
		for _, state := range resp.TransactionStates {
			listed = append(listed, ListedTransaction{state, shard.Meta.NodeID})
		}
	}
	slices.SortFunc(listed, func(a, b ListedTransaction) int { return cmp.Compare(a.TransactionalID, b.TransactionalID) })
	return listed, nil
}

// Transaction is what its coordinator knows of a transactional id.
type Transaction struct {
	kmsg.DescribeTransactionsResponseTransactionState
	Coordinator int32
	Partitions  []protocol.TopicPartition // in order
}

// DescribeTransaction returns a *NotFoundError for an unknown id.
func DescribeTransaction(ctx context.Context, c *client.Client, id string) (*Transaction, error) {
	if err := c.Require(kmsg.DescribeTransactions); err != nil {
		return nil, err
	}
	shard := c.RequestSharded(ctx, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})[0]
	if shard.Err != nil {
		return nil, shard.Err
	}
	t := &Transaction{shard.Resp.(*kmsg.DescribeTransactionsResponse).TransactionStates[0], shard.Meta.NodeID, nil}
	if t.ErrorCode == kerr.TransactionalIDNotFound.Code {
		var ids []string
		listed, _ := ListTransactions(ctx, c, -1, "")
		for _, l := range listed {
			ids = append(ids, l.TransactionalID)
		}
		return nil, NotFound("transactional id", id, ids)
	}
	for _, topic := range t.Topics {
		for _, partition := range topic.Partitions {
			t.Partitions = append(t.Partitions, protocol.TopicPartition{Topic: topic.Topic, Partition: partition})
		}
	}
	slices.SortFunc(t.Partitions, protocol.TopicPartition.Compare)
	return t, client.Refusal(t.ErrorCode, nil)
}

// Producer is what a replica knows of a producer.
type Producer struct {
	protocol.TopicPartition
	kmsg.DescribeProducersResponseTopicPartitionActiveProducer
}

// DescribeProducers asks each broker about its partitions, and returns the producers in order.
func DescribeProducers(ctx context.Context, c *client.Client, byBroker map[int32][]protocol.TopicPartition) (producers []Producer, err error) {
	if err := c.Require(kmsg.DescribeProducers); err != nil {
		return nil, err
	}
	for broker, partitions := range byBroker {
		var req kmsg.DescribeProducersRequest
		for topic, ids := range ByTopic(partitions) {
			req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: topic, Partitions: ids})
		}
		resp, err := req.RequestWith(ctx, c.Broker(int(broker)))
		if err != nil {
			return nil, fmt.Errorf("broker %d: %w", broker, err)
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				tp := protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				if err := client.Refusal(p.ErrorCode, p.ErrorMessage); err != nil {
					return nil, fmt.Errorf("%s: %w", tp, err)
				}
				for _, active := range p.ActiveProducers {
					producers = append(producers, Producer{tp, active})
				}
			}
		}
	}
	slices.SortFunc(producers, func(a, b Producer) int {
		return cmp.Or(a.Compare(b.TopicPartition), cmp.Compare(a.ProducerID, b.ProducerID))
	})
	return producers, nil
}

// Hanging returns those of some producers whose open transaction no coordinator knows of in that partition.
func Hanging(ctx context.Context, c *client.Client, producers []Producer) (hanging []Producer, err error) {
	listed, err := ListTransactions(ctx, c, -1, "")
	if err != nil {
		return nil, err
	}
	ids := map[int64]string{}
	for _, l := range listed {
		ids[l.ProducerID] = l.TransactionalID
	}
	for _, p := range producers {
		if p.CurrentTxnStartOffset < 0 {
			continue
		}
		if id, ok := ids[p.ProducerID]; ok {
			t, err := DescribeTransaction(ctx, c, id)
			if _, gone := errors.AsType[*NotFoundError](err); err != nil && !gone {
				return nil, err
			} else if err == nil && slices.Contains(t.Partitions, p.TopicPartition) {
				continue
			}
		}
		hanging = append(hanging, p)
	}
	return hanging, nil
}

// Abort writes the marker that a producer's coordinator would have.
func Abort(ctx context.Context, c *client.Client, p Producer) error {
	resp, err := (&kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: p.ProducerID, ProducerEpoch: int16(p.ProducerEpoch), CoordinatorEpoch: max(p.CoordinatorEpoch, 0),
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.Topic, Partitions: []int32{p.Partition}}},
	}}}).RequestWith(ctx, c)
	if err != nil {
		return err
	}
	return client.Refusal(resp.Markers[0].Topics[0].Partitions[0].ErrorCode, nil)
}

// Fence takes an existing transactional id from its producer, which aborts its transaction.
func Fence(ctx context.Context, c *client.Client, id string) error {
	t, err := DescribeTransaction(ctx, c, id)
	if err != nil {
		return err
	}
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &id, t.TimeoutMillis
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		resp, err := req.RequestWith(ctx, c)
		if err != nil {
			return err
		}
		if resp.ErrorCode != kerr.ConcurrentTransactions.Code || time.Now().After(deadline) { // that one lasts as long as the abort
			return client.Refusal(resp.ErrorCode, nil)
		}
	}
}
