package commitlog

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
)

func inTransaction(epoch int16, sequence int32) batch.Producer {
	return batch.Producer{ID: 1, Epoch: epoch, BaseSequence: sequence, Transactional: true}
}

func (r *rig) mark(m batch.Marker) {
	r.t.Helper()
	_, err := r.AppendInternal(batch.BuildMarker(m, 7), 0, testNow)
	r.must(err)
}

func TestAMarkerOrANewLeaderVoidsAVerification(t *testing.T) {
	r, from := newRig(t, Config{}), inTransaction(0, 0)
	equal(t, "a first batch needs it", r.NeedsVerification(from, testNow), true)
	r.refused(r.CheckTransactional(from, Guard{}, 0), ErrUnverified)
	guard := r.Guard(0)
	r.mark(batch.Marker{ProducerID: 2})
	r.must(r.CheckTransactional(from, guard, 0))
	r.refused(r.CheckTransactional(from, guard, 1), ErrUnverified)
	r.mark(batch.Marker{ProducerID: 1})
	r.refused(r.CheckTransactional(from, guard, 0), ErrUnverified)

	guard = r.Guard(0)
	r.must(r.CheckTransactional(from, guard, 0))
	r.append(build(from, 1, 7), 0)
	equal(t, "a second batch needs it", r.NeedsVerification(from, testNow), false)
	r.must(r.CheckTransactional(from, Guard{}, 0))
	r.refused(r.CheckTransactional(inTransaction(1, 0), r.Guard(0), 0), kerr.InvalidTxnState)
	r.refused(r.CheckIdle(1, guard, 0), ErrUnverified)
	r.must(r.CheckIdle(1, r.Guard(0), 0))
}

func TestAnUnknownTransactionalProducerCannotOvertakeItself(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(1, 0)
	r.refused(r.CheckFirstSequence(inTransaction(0, 5), 2, testNow), kerr.OutOfOrderSequenceNumber)
	r.NeedsVerification(inTransaction(0, 5), testNow)
	r.NeedsVerification(inTransaction(0, 6), testNow)
	r.refused(r.CheckFirstSequence(inTransaction(0, 6), 1, testNow), kerr.OutOfOrderSequenceNumber)
	r.must(r.CheckFirstSequence(inTransaction(0, 5), 1, testNow))
}

func TestAVersion2MarkerNeedsAHigherEpochUnlessItIsARetry(t *testing.T) {
	r := newRig(t, Config{})
	r.append(build(inTransaction(3, 0), 1, 7), 0)
	marker := batch.Marker{ProducerID: 1, ProducerEpoch: 3, CoordinatorEpoch: 5}
	r.must(r.CheckMarker(marker, 1))
	r.refused(r.CheckMarker(marker, 2), kerr.InvalidProducerEpoch)
	marker.ProducerEpoch++
	r.must(r.CheckMarker(marker, 2))
	r.mark(marker)
	r.must(r.CheckMarker(marker, 2))
	marker.CoordinatorEpoch--
	r.refused(r.CheckMarker(marker, 2), kerr.TransactionCoordinatorFenced)
}
