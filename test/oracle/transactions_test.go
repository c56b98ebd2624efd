package oracle

import (
	"strings"
	"testing"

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
	asked := kmsg.OffsetFetchRequestGroup{Group: p.group, MemberEpoch: -1}
	req := &kmsg.OffsetFetchRequest{Group: p.group, RequireStable: true}
	if partitions != nil {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: p.topic.name, TopicID: p.topic.id, Partitions: partitions}}
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: p.topic.name, Partitions: partitions}}
	}
	req.Groups = []kmsg.OffsetFetchRequestGroup{asked}
	return req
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

func TestInitTransactionalProducer(t *testing.T) {
	single.eachVersion(t, kmsg.InitProducerID, func(s *side, version int16) {
		p := s.newTransactor().aged()
		s.check("at first", p.describe())
		for _, timeoutMs := range []int32{-1, 0, 900_001} {
			s.check("a bad timeout", with(p.start(), func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = timeoutMs }))
		}
		before := *p
		_ = p.adopt(s.check("a new epoch", p.init()))
		_ = p.adopt(s.check("the same again", before.init()))
		p.eachImpostor(func(what string, impostor *transactor) { s.check(what, impostor.init()) })

		_ = p.adopt(s.check("a new producer", p.start()))
		s.ask(p.write(0, "a"))
		zombie := *p
		resp := s.check("with a transaction open", p.start(), differs("transaction-waits", `^(ErrorCode|Producer)`))
		for p.adopt(resp) != nil {
			resp = s.ask(p.start())
		}
		s.check("afterwards", p.describe())
		s.check("the zombie's write", zombie.write(0, "b"))
		s.check("the zombie's commit", zombie.commit())
		s.check("the zombie's abort", zombie.abort())
		s.check("the partitions", p.readCommitted())
	})
}

func TestAddPartitionsToTxn(t *testing.T) {
	single.eachVersion(t, kmsg.AddPartitionsToTxn, func(s *side, version int16) {
		p := s.newTransactor().aged()
		p.eachImpostor(func(what string, impostor *transactor) { s.check(what, impostor.add(0)) })
		s.check("one that does not exist", p.add(0, 9))
		s.check("nothing was added", p.describe())
		s.check("one", p.add(0))
		s.check("the same again", p.add(0, 0))
		s.check("it is open", p.describe())
		if version > originalAddPartitions {
			verify := func(r *kmsg.AddPartitionsToTxnRequest) { r.Transactions[0].VerifyOnly = true }
			s.check("verifying", with(p.add(0, 1), verify))
			p.eachImpostor(func(what string, impostor *transactor) { s.check("verifying "+what, with(impostor.add(0), verify)) })
		}
	})
}

func TestTransactionalProduce(t *testing.T) {
	single.eachVersion(t, kmsg.Produce, func(s *side, version int16) {
		p := s.newTransactor().aged()
		if version <= originalProduce {
			s.pin(kmsg.EndTxn, originalEndTxn)
			s.check("before it is added", p.write(0, "a"))
			s.ask(p.add(0))
		}
		p.eachImpostor(func(what string, impostor *transactor) { s.check(what, impostor.write(1, "a")) })
		s.check("without an id", with(p.write(0, "a"), func(r *kmsg.ProduceRequest) { r.TransactionID = nil }))
		s.check("the first", p.write(0, "a"))
		s.check("its retry", p.write(0, "a"))
		p.BaseSequence += 2
		s.check("a gap", p.write(0, "b"))
		p.BaseSequence--
		outside := *p
		outside.Transactional = false
		s.check("a batch outside it", outside.write(0, "b"))
		s.check("while it is open", p.readCommitted())
		s.check("its producer", p.producers(0, 1, 9))
		late := *p
		p.end("abort", p.abort())
		s.check("a late write", late.write(0, "b"))
		if version <= originalProduce {
			s.ask(p.add(0))
		}
		s.check("the next", p.write(0, "c"))
		s.check("the stable end", with(p.topic.listOffsets(0, -1), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }))
		p.end("commit", p.commit())
		s.check("at the end", p.readCommitted())
		s.check("its producer at the end", p.producers(0))
	})
}

func TestEndTxn(t *testing.T) {
	single.eachVersion(t, kmsg.EndTxn, func(s *side, version int16) {
		p := s.newTransactor().aged()
		p.end("commit of nothing", p.commit())
		p.end("abort of nothing", p.abort())
		for _, first := range []func(*transactor) *kmsg.EndTxnRequest{(*transactor).commit, (*transactor).abort} {
			s.ask(p.add(0))
			p.eachImpostor(func(what string, impostor *transactor) { s.check(what, first(impostor)) })
			before := *p
			p.end("the end", first(p))
			s.check("it is complete", p.describe())
			p.end("commit again", before.commit())
			p.end("abort again", before.abort())
			p.end("commit afterwards", p.commit())
			p.end("abort afterwards", p.abort())
		}
		s.check("the markers", p.readCommitted())

		_ = p.adopt(s.ask(with(p.start(), func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = 1 })))
		s.ask(p.add(0))
		s.await(p.describe(), `CompleteAbort`)
		s.check("it has timed out", p.describe())
		s.check("commit after a timeout", p.commit())
		s.check("abort after a timeout", p.abort())
		s.check("a new epoch after a timeout", p.init())
	})
}

func TestAddOffsetsToTxn(t *testing.T) {
	single.eachVersion(t, kmsg.AddOffsetsToTxn, func(s *side, _ int16) {
		p := s.newTransactor().aged()
		p.eachImpostor(func(what string, impostor *transactor) { s.check(what, impostor.addGroup()) })
		s.check("a group", p.addGroup())
		s.check("it is open", p.describe())
	})
}

func TestTxnOffsetCommit(t *testing.T) {
	single.eachVersion(t, kmsg.TxnOffsetCommit, func(s *side, version int16) {
		p := s.newTransactor().aged()
		p.eachImpostor(func(what string, impostor *transactor) { s.check(what, impostor.writeOffset(p.topic, 0, 1)) })
		s.check("before the group is added", p.writeOffset(p.topic, 0, 2))
		s.ask(p.addGroup())
		s.check("an unknown topic", p.writeOffset(missing, 0, 3))
		s.check("an unknown partition", p.writeOffset(p.topic, 9, 3))
		s.check("too much metadata", with(p.writeOffset(p.topic, 0, 3), func(r *kmsg.TxnOffsetCommitRequest) {
			r.Topics[0].Partitions[0].Metadata = new(strings.Repeat("m", 4097))
		}))
		s.check("an offset", p.writeOffset(p.topic, 0, 4))
		s.check("it is unstable", p.stableOffsets(0, 1))
		s.check("it is not listed", p.stableOffsets())
		s.check("it is unseen", with(p.stableOffsets(0), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = false }))
		p.end("commit", p.commit())
		s.check("it is committed", p.stableOffsets(0))

		s.ask(p.addGroup())
		asMember := func(r *kmsg.TxnOffsetCommitRequest) { r.MemberID, r.Generation = "nobody", 1 }
		s.check("an unknown member", with(p.writeOffset(p.topic, 1, 5), asMember))
		s.check("another offset", p.writeOffset(p.topic, 0, 6))
		s.check("it is listed as unstable", p.stableOffsets())
		p.end("abort", p.abort())
		s.check("it is dropped", p.stableOffsets(0))

		p.group += "-unknown"
		s.ask(p.addGroup())
		s.check("a member of an unknown group", with(p.writeOffset(p.topic, 0, 7), asMember))
	})
}

func TestWriteTxnMarkers(t *testing.T) {
	single.eachVersion(t, kmsg.WriteTxnMarkers, func(s *side, _ int16) {
		p := s.newTransactor().aged()
		marker := func(epoch int16, coordinatorEpoch int32, version int8, partitions ...int32) *kmsg.WriteTxnMarkersRequest {
			return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
				ProducerID: p.ID, ProducerEpoch: epoch, CoordinatorEpoch: coordinatorEpoch, TransactionVersion: version,
				Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.topic.name, Partitions: partitions}},
			}}}
		}
		s.ask(p.write(0, "a"))
		s.check("an old epoch", marker(p.Epoch-1, 5, 0, 0))
		s.check("version 2, without a new epoch", marker(p.Epoch, 5, 2, 0))
		s.check("an abort by hand", marker(p.Epoch, 5, 0, 0, 1, 9))
		s.check("version 2, again", marker(p.Epoch, 5, 2, 0))
		s.check("an old coordinator", marker(p.Epoch, 4, 0, 0))
		s.check("the partitions", p.readCommitted())
		s.check("their producers", p.producers(0, 1))
	})
}

func TestDescribeAndListTransactions(t *testing.T) {
	single.eachVersion(t, kmsg.ListTransactions, func(s *side, _ int16) {
		p := s.newTransactor()
		s.check("bad ids", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"", "unknown"}})
		s.check("an unknown topic", with(p.producers(0), func(r *kmsg.DescribeProducersRequest) { r.Topics[0].Topic = missing.name }))
		for _, state := range []string{"empty", "ongoing"} {
			list := func(what string, req kmsg.ListTransactionsRequest) {
				req.ProducerIDFilters = append(req.ProducerIDFilters, p.ID) // other tests' are there too
				s.check(state+", "+what, &req)
			}
			list("any", kmsg.ListTransactionsRequest{DurationFilterMillis: -1})
			list("by state", kmsg.ListTransactionsRequest{DurationFilterMillis: -1, StateFilters: []string{"Ongoing", "Dead", "ongoing"}})
			list("by an unknown state", kmsg.ListTransactionsRequest{DurationFilterMillis: -1, StateFilters: []string{"Unknown"}})
			list("by age", kmsg.ListTransactionsRequest{DurationFilterMillis: 600_000})
			for _, pattern := range []string{"", ".*-x", "Test", "("} {
				list("by the pattern "+pattern, kmsg.ListTransactionsRequest{DurationFilterMillis: -1, TransactionalIDPattern: &pattern})
			}
			s.ask(p.add(0))
		}
	})
}
