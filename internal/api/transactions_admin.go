package api

import (
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
)

// describeProducers is answered by any replica.
func (c *conn) describeProducers(req *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	resp, image := &kmsg.DescribeProducersResponse{}, c.image()
	for _, asked := range req.Topics {
		describe := func(index int32) kmsg.DescribeProducersResponseTopicPartition {
			partition, err := c.Replicas.Find(image.Topic(asked.Topic), index)
			if err != nil {
				return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
			}
			return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ActiveProducers: each(partition.Log().Producers(), describeProducer)}
		}
		resp.Topics = append(resp.Topics, kmsg.DescribeProducersResponseTopic{Topic: asked.Topic, Partitions: each(asked.Partitions, describe)})
	}
	return resp
}

func describeProducer(p commitlog.ProducerState) kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	return kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
		ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
		CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
	}
}

func (c *conn) describeTransactions(req *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	return &kmsg.DescribeTransactionsResponse{TransactionStates: each(req.TransactionalIDs, c.describeTransaction)}
}

func (c *conn) describeTransaction(id string) kmsg.DescribeTransactionsResponseTransactionState {
	index, _ := c.Transactions.partitionOf(id)
	d, err := coordinator.Call(c.Context(), c.Transactions.runtime, index, func(m *txn.Machine, _ *coordinator.Step) *txn.Description {
		return m.Describe(id)
	})
	if id == "" {
		err = kerr.InvalidRequest
	} else if err == nil && d == nil {
		err = kerr.TransactionalIDNotFound
	}
	if err != nil {
		return kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: coordinatorErrorCode(err)}
	}
	answer := kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: id, State: d.State.String(), TimeoutMillis: d.TimeoutMs, StartTimestamp: d.StartedMs,
		ProducerID: d.Producer.ID, ProducerEpoch: d.Producer.Epoch,
	}
	for topic, partitions := range protocol.ByTopic(d.Partitions) {
		answer.Topics = append(answer.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: partitions})
	}
	return answer
}

func (c *conn) listTransactions(req *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	isWanted, err := transactionFilter(req, time.Now())
	if err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: kerr.InvalidRegularExpression.Code}
	}
	resp := &kmsg.ListTransactionsResponse{}
	for _, state := range req.StateFilters {
		if !slices.Contains(kmsg.TransactionStateStrings(), state) && !slices.Contains(resp.UnknownStateFilters, state) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, state)
		}
	}
	all, err := listAll(c.Context(), c.Transactions.runtime, (*txn.Machine).List)
	resp.ErrorCode = coordinatorErrorCode(err)
	for _, d := range all {
		if isWanted(d) {
			resp.TransactionStates = append(resp.TransactionStates,
				kmsg.ListTransactionsResponseTransactionState{TransactionalID: d.ID, ProducerID: d.Producer.ID, TransactionState: d.State.String()})
		}
	}
	return resp
}

func transactionFilter(req *kmsg.ListTransactionsRequest, now time.Time) (func(txn.Description) bool, error) {
	var pattern *regexp.Regexp
	if text := req.TransactionalIDPattern; text != nil && *text != "" {
		var err error
		if pattern, err = regexp.Compile(*text); err != nil {
			return nil, err
		}
		pattern.Longest()
	}
	slices.Sort(req.ProducerIDFilters)
	return func(d txn.Description) bool {
		_, hasProducer := slices.BinarySearch(req.ProducerIDFilters, d.Producer.ID)
		return (len(req.ProducerIDFilters) == 0 || hasProducer) &&
			(len(req.StateFilters) == 0 || slices.Contains(req.StateFilters, d.State.String())) &&
			(req.DurationFilterMillis < 0 || now.UnixMilli()-d.StartedMs > req.DurationFilterMillis) &&
			(pattern == nil || pattern.FindString(d.ID) == d.ID)
	}, nil
}
