package oracle

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestInitTransactionalProducer(t *testing.T) {
	single.eachVersion(t, kmsg.InitProducerID, func(s *side, _ int16) {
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
	single.eachVersion(t, kmsg.EndTxn, func(s *side, _ int16) {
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
	single.eachVersion(t, kmsg.TxnOffsetCommit, func(s *side, _ int16) {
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
