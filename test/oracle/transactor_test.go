package oracle

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// transactor is a transactional producer, with a topic of two partitions and a group.
type transactor struct {
	s         *side
	id, group string
	topic     topic
	batch.Producer
}

// The newest versions of the original protocol.
const (
	originalProduce       = 11
	originalAddPartitions = 3
	originalEndTxn        = 4
)

func (s *side) newTransactor() *transactor {
	p := &transactor{s: s, id: s.name("x"), group: s.name("g"), topic: s.create(rig.Topic{Name: "t", Partitions: 2, Config: keepForever})}
	s.conn().Coordinator(0, p.group)
	s.conn().Coordinator(1, p.id)
	s.await(&kmsg.ListGroupsRequest{}, `^ErrorCode=NONE`)
	s.await(p.describe(), `TRANSACTIONAL_ID_NOT_FOUND`)
	p.Producer = batch.Producer{ID: -1, Epoch: -1, Transactional: true}
	rig.Eventually(s.t, func() error { return p.adopt(s.ask(p.init())) })
	return p
}

// adopt takes the producer id and epoch that an answer gives, if any.
func (p *transactor) adopt(resp kmsg.Response) error {
	switch r := resp.(type) {
	case *kmsg.InitProducerIDResponse:
		if r.ErrorCode != 0 {
			return kerr.ErrorForCode(r.ErrorCode)
		}
		p.ID, p.Epoch, p.BaseSequence = r.ProducerID, r.ProducerEpoch, 0
	case *kmsg.EndTxnResponse:
		if r.ErrorCode == 0 && r.Version > originalEndTxn {
			p.ID, p.Epoch, p.BaseSequence = r.ProducerID, r.ProducerEpoch, 0
		}
	}
	return nil
}

// eachImpostor tries copies of p that have one thing wrong.
func (p transactor) eachImpostor(try func(what string, impostor *transactor)) {
	for _, what := range []string{"an old epoch", "a future epoch", "another producer id", "an unknown id", "an empty id"} {
		impostor := p
		switch what {
		case "an old epoch":
			impostor.Epoch -= 2
		case "a future epoch":
			impostor.Epoch++
		case "another producer id":
			impostor.ID += 1 << 20
		case "an unknown id":
			impostor.id += "-unknown"
		case "an empty id":
			impostor.id = ""
		}
		try(what, &impostor)
	}
}

// aged gives the producer an epoch that has some before it.
func (p *transactor) aged() *transactor {
	for range 3 {
		_ = p.adopt(p.s.ask(p.start()))
	}
	return p
}

func (p *transactor) init() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &p.id, TransactionTimeoutMillis: 600_000, ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

func (p *transactor) start() *kmsg.InitProducerIDRequest {
	return with(p.init(), func(r *kmsg.InitProducerIDRequest) { r.ProducerID, r.ProducerEpoch = -1, -1 })
}

// add can go at any version.
func (p *transactor) add(partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic.name, Partitions: partitions}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: p.topic.name, Partitions: partitions}},
		}},
	}
}

func (p *transactor) addGroup() *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: p.group}
}

func (p *transactor) write(partition int32, value string) *kmsg.ProduceRequest {
	return with(p.topic.produce(partition, encode(p.Producer, batch.None, records(value)...)), func(r *kmsg.ProduceRequest) { r.TransactionID = &p.id })
}

func (p *transactor) writeOffset(t topic, partition int32, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.id, Group: p.group, ProducerID: p.ID, ProducerEpoch: p.Epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, LeaderEpoch: 4, Metadata: new("m")},
		}}},
	}
}

func (p *transactor) stableOffsets(partitions ...int32) *kmsg.OffsetFetchRequest {
	return with(member{group: p.group}.committed(p.topic, partitions...), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true })
}

func (p *transactor) commit() *kmsg.EndTxnRequest {
	return with(p.abort(), func(r *kmsg.EndTxnRequest) { r.Commit = true })
}

func (p *transactor) abort() *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

func (p *transactor) describe() *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id}}
}

// end checks an EndTxn, waits for its markers, and takes any new epoch.
func (p *transactor) end(label string, req *kmsg.EndTxnRequest, rules ...rule) {
	_ = p.adopt(p.s.check(label, req, rules...))
	p.s.await(p.describe(), `State="(Empty|Ongoing|Complete)`)
}

func (p *transactor) readCommitted() *kmsg.FetchRequest {
	return with(p.topic.fetch(0, 0), func(r *kmsg.FetchRequest) { r.IsolationLevel = 1 })
}

func (p *transactor) producers(partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.topic.name, Partitions: partitions}}}
}
