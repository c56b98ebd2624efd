package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
)

// guardInitProducer gives a plain id to whoever may write to some topic.
func guardInitProducer(c *conn, req *kmsg.InitProducerIDRequest, answer func() *kmsg.InitProducerIDResponse) *kmsg.InitProducerIDResponse {
	refusal := errTransactionDenied
	if req.TransactionalID == nil {
		refusal = errClusterDenied
		if c.Authorizer.AllowsSome(c.image(), c.caller, opWrite, aTopic) || c.may(opIdempotentWrite, theCluster, auth.ClusterName) {
			return answer()
		}
	} else if c.may(opWrite, aTransaction, *req.TransactionalID) {
		return answer()
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: refusal.Code, ProducerID: -1, ProducerEpoch: -1}
}

// guardAddPartitions takes version 4 and later only from brokers. Of a client's partitions all are added or none.
func guardAddPartitions(c *conn, req *kmsg.AddPartitionsToTxnRequest, answer func() *kmsg.AddPartitionsToTxnResponse) *kmsg.AddPartitionsToTxnResponse {
	if req.Version >= 4 {
		if c.may(opClusterAction, theCluster, auth.ClusterName) {
			return answer()
		}
		return &kmsg.AddPartitionsToTxnResponse{ErrorCode: errClusterDenied.Code}
	}
	mayWrite := c.may(opWrite, aTransaction, req.TransactionalID)
	isDenied := func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return !c.may(opWrite, aTopic, t.Topic) }
	if mayWrite && !slices.ContainsFunc(req.Topics, isDenied) {
		return answer()
	}
	refusal := func(name string, index int32) *kerr.Error {
		switch topic := c.image().Topic(name); {
		case !mayWrite:
			return errTransactionDenied
		case !c.permits(opWrite, aTopic, name):
			return errTopicDenied
		case topic == nil || topic.Partition(index) == nil:
			return kerr.UnknownTopicOrPartition
		}
		return kerr.OperationNotAttempted
	}
	return &kmsg.AddPartitionsToTxnResponse{Topics: each(req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) kmsg.AddPartitionsToTxnResponseTopic {
		return kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.AddPartitionsToTxnResponseTopicPartition {
			return kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: refusal(t.Topic, index).Code}
		})}
	})}
}

// judgeOffsetsIn returns the code that refuses a group's offsets a place in a transaction, or 0.
func (c *conn) judgeOffsetsIn(transaction, group string) int16 {
	switch {
	case !c.may(opWrite, aTransaction, transaction):
		return errTransactionDenied.Code
	case !c.may(opRead, aGroup, group):
		return errGroupDenied.Code
	}
	return 0
}

func guardAddOffsets(c *conn, req *kmsg.AddOffsetsToTxnRequest, answer func() *kmsg.AddOffsetsToTxnResponse) *kmsg.AddOffsetsToTxnResponse {
	if code := c.judgeOffsetsIn(req.TransactionalID, req.Group); code != 0 {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: code}
	}
	return answer()
}

func guardTxnOffsetCommit(c *conn, req *kmsg.TxnOffsetCommitRequest, answer func() *kmsg.TxnOffsetCommitResponse) *kmsg.TxnOffsetCommitResponse {
	refuse := func(t kmsg.TxnOffsetCommitRequestTopic, code int16) kmsg.TxnOffsetCommitResponseTopic {
		return kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: each(t.Partitions,
			func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
				return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			})}
	}
	if code := c.judgeOffsetsIn(req.TransactionalID, req.Group); code != 0 {
		return &kmsg.TxnOffsetCommitResponse{Topics: each(req.Topics,
			func(t kmsg.TxnOffsetCommitRequestTopic) kmsg.TxnOffsetCommitResponseTopic { return refuse(t, code) })}
	}
	refused := withholdTopics(c, &req.Topics, opRead, req.Version >= 6,
		func(t kmsg.TxnOffsetCommitRequestTopic) (string, protocol.UUID) { return t.Topic, t.TopicID })
	resp := answer()
	for _, t := range refused {
		resp.Topics = append(resp.Topics, refuse(t.item, t.code))
	}
	return resp
}

func guardEndTxn(c *conn, req *kmsg.EndTxnRequest, answer func() *kmsg.EndTxnResponse) *kmsg.EndTxnResponse {
	if c.may(opWrite, aTransaction, req.TransactionalID) {
		return answer()
	}
	return &kmsg.EndTxnResponse{ErrorCode: errTransactionDenied.Code, ProducerID: -1, ProducerEpoch: -1}
}

// guardMarkers lets in the coordinators, and the operator who aborts a hanging transaction.
func guardMarkers(c *conn, req *kmsg.WriteTxnMarkersRequest, answer func() *kmsg.WriteTxnMarkersResponse) *kmsg.WriteTxnMarkersResponse {
	if c.permits(opAlter, theCluster, auth.ClusterName) || c.may(opClusterAction, theCluster, auth.ClusterName) {
		return answer()
	}
	refuse := func(t kmsg.WriteTxnMarkersRequestMarkerTopic) kmsg.WriteTxnMarkersResponseMarkerTopic {
		return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
			return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: errClusterDenied.Code}
		})}
	}
	return &kmsg.WriteTxnMarkersResponse{Markers: each(req.Markers, func(m markerOrder) kmsg.WriteTxnMarkersResponseMarker {
		return kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: each(m.Topics, refuse)}
	})}
}

func guardDescribeProducers(c *conn, req *kmsg.DescribeProducersRequest, answer func() *kmsg.DescribeProducersResponse) *kmsg.DescribeProducersResponse {
	denied := withhold(&req.Topics, func(t kmsg.DescribeProducersRequestTopic) bool { return c.may(opRead, aTopic, t.Topic) })
	resp := answer()
	for _, t := range denied {
		resp.Topics = append(resp.Topics, kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(index int32) kmsg.DescribeProducersResponseTopicPartition {
				return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: errTopicDenied.Code, ErrorMessage: protocol.Message(errTopicDenied)}
			})})
	}
	return resp
}

func guardDescribeTransactions(c *conn, req *kmsg.DescribeTransactionsRequest, answer func() *kmsg.DescribeTransactionsResponse) *kmsg.DescribeTransactionsResponse {
	denied := withhold(&req.TransactionalIDs, func(id string) bool { return c.may(opDescribe, aTransaction, id) })
	resp := answer()
	for i := range resp.TransactionStates {
		withhold(&resp.TransactionStates[i].Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			return c.permits(opDescribe, aTopic, t.Topic)
		})
	}
	for _, id := range denied {
		resp.TransactionStates = append(resp.TransactionStates,
			kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: errTransactionDenied.Code})
	}
	return resp
}

func guardListTransactions(c *conn, _ *kmsg.ListTransactionsRequest, answer func() *kmsg.ListTransactionsResponse) *kmsg.ListTransactionsResponse {
	resp := answer()
	withhold(&resp.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		return c.permits(opDescribe, aTransaction, t.TransactionalID)
	})
	return resp
}
