package api_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

const longTimeoutMs = 600_000

func TestRecordsAndOffsetsTakeEffectTogetherEvenAcrossARestart(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		cluster, c := start(t, rig.Topic{Partitions: 2})
		p := newTransactor(t, c, version, longTimeoutMs)
		for i, end := range []func() int16{p.commit, p.abort, p.commit, p.abort} {
			value := string(rune('a' + i))
			p.write(c, 0, value)
			p.write(c, 1, value)
			p.writeOffset(int64(i))
			if i == 2 {
				cluster.Kill(1)
				cluster.Start(1)
				c = rig.Dial(t, cluster.Addr(1))
				p.coordinator = c
			}
			if stable, highWatermark := c.StableOffset("t", 0); stable != int64(2*i) || highWatermark != stable+1 {
				t.Fatalf("transaction %d is open, and the partition is stable to %d of %d", i, stable, highWatermark)
			}
			_, code := p.stableOffset()
			rig.ExpectCode(t, code, kerr.UnstableOffsetCommit)
			rig.ExpectCode(t, end(), nil)
		}
		p.awaitState("CompleteAbort")
		if offset, _ := p.stableOffset(); offset != 2 {
			t.Errorf("the group is at %d, want 2", offset)
		}
		expectCommitted(t, cluster.Addrs(), []string{"a", "c"}, []string{"a", "c"})
	})
}

func TestAWriteOutsideATransactionIsRefused(t *testing.T) {
	cluster, c := start(t, rig.Topic{Partitions: 2})
	p := newTransactor(t, c, 1, longTimeoutMs)
	p.write(c, 0, "added")
	rig.ExpectCode(t, p.send(c, 1, "not added"), kerr.TransactionAbortable)
	rig.ExpectCode(t, p.sendOffset(1), kerr.TransactionAbortable)
	rig.ExpectCode(t, p.commit(), nil)
	p.awaitState("CompleteCommit")
	rig.ExpectCode(t, p.send(c, 0, "late"), kerr.TransactionAbortable)

	nameless := rig.ProduceRequest("t", 1, -1, rig.Batch(batch.Producer{ID: p.id, Epoch: p.epoch, Transactional: true}, "no id"))
	rig.ExpectCode(t, c.Produce(nameless).ErrorCode, kerr.TransactionalIDAuthorizationFailed)
	expectCommitted(t, cluster.Addrs(), []string{"added"}, nil)
}

func TestLateRequestsCannotTouchTheNextTransaction(t *testing.T) {
	cluster, c := start(t, rig.Topic{Partitions: 2})
	p := newTransactor(t, c, 2, longTimeoutMs)
	p.write(c, 0, "first")
	late := *p
	rig.ExpectCode(t, p.abort(), nil)
	p.sequences[1] = 1
	rig.ExpectCode(t, p.send(c, 1, "overtakes"), kerr.OutOfOrderSequenceNumber)
	p.write(c, 0, "second")

	rig.ExpectCode(t, late.send(c, 0, "late"), kerr.InvalidProducerEpoch)
	rig.ExpectCode(t, late.send(c, 1, "late"), kerr.InvalidProducerEpoch)
	rig.ExpectCode(t, late.abort(), kerr.ProducerFenced)
	rig.ExpectCode(t, writeMarker(c, "t", kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.id, ProducerEpoch: p.epoch, TransactionVersion: 2}), kerr.InvalidProducerEpoch)
	rig.ExpectCode(t, p.commit(), nil)
	expectCommitted(t, cluster.Addrs(), []string{"second"}, nil)
}

func writeMarker(c *rig.Conn, topic string, marker kmsg.WriteTxnMarkersRequestMarker) int16 {
	marker.Topics = []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{0}}}
	req := &kmsg.WriteTxnMarkersRequest{Version: 2, Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}
	return rig.Ask[*kmsg.WriteTxnMarkersResponse](c, req).Markers[0].Topics[0].Partitions[0].ErrorCode
}

func TestANewProducerOrATimeoutFencesTheOldOne(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		cluster, c := start(t, rig.Topic{Partitions: 2})
		isFenced := func(zombie *transactor) {
			rig.ExpectCode(t, zombie.send(c, 0, "zombie"), kerr.InvalidProducerEpoch)
			rig.ExpectCode(t, zombie.send(c, 1, "zombie"), kerr.InvalidProducerEpoch)
			rig.ExpectCode(t, zombie.sendOffset(9), kerr.InvalidProducerEpoch)
			if zombie.commit() == 0 {
				t.Fatal("a zombie has committed")
			}
		}
		first := newTransactor(t, c, version, longTimeoutMs)
		first.write(c, 0, "replaced")
		first.writeOffset(1)
		second := newTransactor(t, c, version, 1)
		isFenced(first)

		rig.Ask[*kmsg.AddOffsetsToTxnResponse](c, &kmsg.AddOffsetsToTxnRequest{TransactionalID: "x", ProducerID: second.id, ProducerEpoch: second.epoch, Group: "g"})
		second.awaitState("CompleteAbort")
		isFenced(second)
		if offset, code := second.stableOffset(); offset != -1 || code != 0 {
			t.Errorf("the group is at %d, with error %d", offset, code)
		}
		expectCommitted(t, cluster.Addrs(), nil, nil)
	})
}

func TestAnOperatorCanAbortButAnOldCoordinatorCannot(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	p := newTransactor(t, c, 1, longTimeoutMs)
	marker := kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.id, ProducerEpoch: p.epoch, CoordinatorEpoch: 5}
	rig.ExpectCode(t, writeMarker(c, "t", marker), nil)
	p.write(c, 0, "open")
	req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
	seen := rig.Ask[*kmsg.DescribeProducersResponse](c, req).Topics[0].Partitions[0].ActiveProducers[0]
	if seen.ProducerID != p.id || seen.CurrentTxnStartOffset != 1 || seen.CoordinatorEpoch != 5 {
		t.Fatalf("the producer is described as %+v", seen)
	}
	marker.CoordinatorEpoch = 4
	rig.ExpectCode(t, writeMarker(c, "t", marker), kerr.TransactionCoordinatorFenced)
	marker.CoordinatorEpoch = 5
	rig.ExpectCode(t, writeMarker(c, protocol.TransactionTopic, marker), kerr.InvalidTopicException)
	rig.ExpectCode(t, writeMarker(c, "t", marker), nil)
	expectCommitted(t, cluster.Addrs(), nil)
}

func TestATransactionOutlivesTheDeletionOfItsTopic(t *testing.T) {
	_, c := start(t, rig.Topic{})
	p := newTransactor(t, c, 2, longTimeoutMs)
	p.write(c, 0, "gone")
	rig.Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}, TimeoutMillis: 30_000})
	rig.ExpectCode(t, p.commit(), nil)
	p.awaitState("CompleteCommit")
}

func TestAnUnusedTransactionalIDExpires(t *testing.T) {
	_, c := start(t, rig.Topic{}, klammtest.WithSettings(map[string]string{"transactional.id.expiration.ms": "1"}))
	p := newTransactor(t, c, 2, longTimeoutMs)
	p.awaitState("")
	rig.ExpectCode(t, p.send(c, 0, "forgotten"), kerr.InvalidProducerIDMapping)
}

// The marker stands for the transactions that a partition has kept through a power cut, and the coordinator has not.
func TestAProducerGetsANewIDIfItsCoordinatorHasLostEpochs(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version int) {
		cluster, c := start(t, rig.Topic{})
		p := newTransactor(t, c, version, longTimeoutMs)
		rig.ExpectCode(t, writeMarker(c, "t", kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.id, ProducerEpoch: 1000}), nil)
		p.add(0)
		rig.ExpectCode(t, p.send(c, 0, "refused"), kerr.InvalidProducerEpoch)
		p = newTransactor(t, c, version, longTimeoutMs)
		p.write(c, 0, "taken")
		rig.ExpectCode(t, p.commit(), nil)
		expectCommitted(t, cluster.Addrs(), []string{"taken"})
	})
}

func TestBothCoordinatorsLoadTheirCompactedLogs(t *testing.T) {
	cluster, c := start(t, rig.Topic{}, klammtest.WithSettings(map[string]string{
		"offsets.topic.num.partitions": "1", "offsets.topic.segment.bytes": "1048576",
		"transaction.state.log.num.partitions": "1", "transaction.state.log.segment.bytes": "1048576",
		"log.roll.ms": "5", "log.cleaner.backoff.ms": "5", "log.cleaner.delete.retention.ms": "0", "log.cleaner.min.cleanable.ratio": "0",
	}))
	p, committed := newTransactor(t, c, 2, longTimeoutMs), int64(0)
	rig.Eventually(t, func() error {
		committed++
		p.writeOffset(committed)
		rig.ExpectCode(t, p.commit(), nil)
		p.writeOffset(0)
		rig.ExpectCode(t, p.abort(), nil)
		for _, topic := range []string{protocol.OffsetsTopic, protocol.TransactionTopic} {
			resp, err := c.Try(rig.FetchRequest(topic, 0)) // the cleaner may take the file from under it
			if err != nil {
				return err
			}
			first, _, err := batch.Next(resp.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches)
			if err != nil || committed < 20 || first.BaseOffset() == 0 && first.Count() > 0 {
				return fmt.Errorf("%s is not compacted yet", topic)
			}
		}
		return nil
	})
	p.writeOffset(0)
	cluster.Stop(1)
	cluster.Start(1)
	p.coordinator = rig.Dial(t, cluster.Addr(1))
	_, code := p.stableOffset()
	rig.ExpectCode(t, code, kerr.UnstableOffsetCommit)
	rig.ExpectCode(t, p.abort(), nil)
	p.awaitState("CompleteAbort")
	if offset, code := p.stableOffset(); offset != committed || code != 0 {
		t.Fatalf("the group is at %d with error %d, want %d", offset, code, committed)
	}
}
