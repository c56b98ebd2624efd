package api_test

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// transactor is a producer with the transactional id "x" that writes to the topic "t", and does just as it is told.
// A copy of it is a zombie.
type transactor struct {
	t           *testing.T
	coordinator *rig.Conn
	isV2        bool
	id          int64
	epoch       int16
	sequences   [2]int32
}

func newTransactor(t *testing.T, coordinator *rig.Conn, version int, timeoutMs int32) *transactor {
	t.Helper()
	coordinator.Coordinator(1, "x")
	p := &transactor{t: t, coordinator: coordinator, isV2: version == 2}
	rig.Eventually(t, func() error {
		resp := rig.Ask[*kmsg.InitProducerIDResponse](coordinator, &kmsg.InitProducerIDRequest{
			Version: 5, TransactionalID: new("x"), TransactionTimeoutMillis: timeoutMs, ProducerID: -1, ProducerEpoch: -1,
		})
		p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	return p
}

func (p *transactor) version(original, second int16) int16 {
	if p.isV2 {
		return second
	}
	return original
}

// patiently repeats a request while its answer only says that the last transaction's markers are on their way.
func (p *transactor) patiently(ask func() int16) (code int16) {
	rig.Eventually(p.t, func() error {
		if code = ask(); code == kerr.ConcurrentTransactions.Code || code == kerr.NotEnoughReplicas.Code || code == kerr.CoordinatorLoadInProgress.Code {
			return kerr.ErrorForCode(code)
		}
		return nil
	})
	return code
}

// send writes to a partition without adding it.
func (p *transactor) send(leader *rig.Conn, partition int32, value string) int16 {
	req := rig.ProduceRequest("t", partition, -1, rig.Batch(batch.Producer{ID: p.id, Epoch: p.epoch, BaseSequence: p.sequences[partition], Transactional: true}, value))
	req.Version, req.TransactionID = p.version(11, 12), new("x")
	code := p.patiently(func() int16 { return leader.Produce(req).ErrorCode })
	if code == 0 {
		p.sequences[partition]++
	}
	return code
}

// add does nothing in version 2.
func (p *transactor) add(partition int32) {
	p.t.Helper()
	if !p.isV2 {
		rig.ExpectCode(p.t, p.patiently(func() int16 {
			return rig.Ask[*kmsg.AddPartitionsToTxnResponse](p.coordinator, &kmsg.AddPartitionsToTxnRequest{
				Version: 3, TransactionalID: "x", ProducerID: p.id, ProducerEpoch: p.epoch,
				Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{partition}}},
			}).Topics[0].Partitions[0].ErrorCode
		}), nil)
	}
}

func (p *transactor) write(leader *rig.Conn, partition int32, value string) {
	p.t.Helper()
	p.add(partition)
	rig.ExpectCode(p.t, p.send(leader, partition, value), nil)
}

// sendOffset commits an offset of the group "g" without adding the group.
func (p *transactor) sendOffset(offset int64) int16 {
	p.coordinator.Coordinator(0, "g")
	return p.patiently(func() int16 {
		return rig.Ask[*kmsg.TxnOffsetCommitResponse](p.coordinator, &kmsg.TxnOffsetCommitRequest{
			Version: p.version(4, 5), TransactionalID: "x", Group: "g", ProducerID: p.id, ProducerEpoch: p.epoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
		}).Topics[0].Partitions[0].ErrorCode
	})
}

func (p *transactor) writeOffset(offset int64) {
	p.t.Helper()
	if !p.isV2 {
		rig.ExpectCode(p.t, p.patiently(func() int16 {
			req := &kmsg.AddOffsetsToTxnRequest{Version: 4, TransactionalID: "x", ProducerID: p.id, ProducerEpoch: p.epoch, Group: "g"}
			return rig.Ask[*kmsg.AddOffsetsToTxnResponse](p.coordinator, req).ErrorCode
		}), nil)
	}
	rig.ExpectCode(p.t, p.sendOffset(offset), nil)
}

func (p *transactor) commit() int16 { return p.end(&kmsg.EndTxnRequest{Commit: true}) }
func (p *transactor) abort() int16  { return p.end(&kmsg.EndTxnRequest{}) }

func (p *transactor) end(req *kmsg.EndTxnRequest) int16 {
	req.Version, req.TransactionalID, req.ProducerID, req.ProducerEpoch = p.version(4, 5), "x", p.id, p.epoch
	return p.patiently(func() int16 {
		resp := rig.Ask[*kmsg.EndTxnResponse](p.coordinator, req)
		if resp.ErrorCode == 0 && p.isV2 {
			p.id, p.epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, [2]int32{}
		}
		return resp.ErrorCode
	})
}

func (p *transactor) state() string {
	req := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}}
	return rig.Ask[*kmsg.DescribeTransactionsResponse](p.coordinator, req).TransactionStates[0].State
}

func (p *transactor) awaitState(want string) {
	p.t.Helper()
	rig.Eventually(p.t, func() error {
		if p.state() != want {
			return kerr.InvalidTxnState
		}
		return nil
	})
}

// stableOffset returns what the group "g" has committed.
func (p *transactor) stableOffset() (int64, int16) {
	var answer kmsg.OffsetFetchResponseTopicPartition
	p.patiently(func() int16 {
		resp := rig.Ask[*kmsg.OffsetFetchResponse](p.coordinator, &kmsg.OffsetFetchRequest{
			Version: 7, Group: "g", RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
		})
		if resp.ErrorCode == 0 {
			answer = resp.Topics[0].Partitions[0]
		}
		return resp.ErrorCode
	})
	return answer.Offset, answer.ErrorCode
}

func expectCommitted(t *testing.T, seeds []string, want ...[]string) {
	t.Helper()
	if got := rig.ReadCommitted(t, seeds, "t", len(want)); !reflect.DeepEqual(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
}

func inBothVersions(t *testing.T, test func(t *testing.T, version int)) {
	t.Parallel()
	t.Run("original", func(t *testing.T) { test(t, 1) })
	t.Run("version 2", func(t *testing.T) { test(t, 2) })
}
