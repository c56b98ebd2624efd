package commitlog

import (
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

func (r *rig) refuses(b batch.Batch, now time.Time, want error) {
	r.t.Helper()
	end := r.EndOffset()
	_, err := r.Append(b, max(r.LastEpoch(), 0), now)
	r.refused(err, want)
	equal(r.t, "end after a refusal", r.EndOffset(), end)
}

func retryOf(offset int64) Appended {
	return Appended{FirstOffset: offset, EndOffset: offset + 1, Timestamp: 7, Duplicate: true}
}

func TestRetryOfTheLastFiveBatchesGetsItsFirstOffset(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	for sequence := range int32(7) {
		if r.append(sent(1, 0, sequence), 0); sequence == 3 {
			r.checkpoint()
		}
	}
	follower := newRig(t, Config{})
	r.must(follower.AppendStamped(r.contents(), testNow))
	for _, r := range []*rig{r, follower, r.on(r.disk.Kill(), r.stored), r.on(r.disk.Kill(), nil)} {
		for sequence := int32(2); sequence < 7; sequence++ {
			equal(t, "retry", r.append(sent(1, 0, sequence), 1), retryOf(int64(sequence)))
		}
		r.refuses(sent(1, 0, 1), testNow, kerr.OutOfOrderSequenceNumber)
		r.refuses(build(batch.Producer{ID: 1, BaseSequence: 6}, 1, 7, 7), testNow, kerr.OutOfOrderSequenceNumber)
	}
}

func TestFollowerTakesWhateverItsLeaderTook(t *testing.T) {
	r := newRig(t, Config{})
	r.must(r.AppendStamped(slices.Concat(stamped(sent(1, 5, 9), 0, 0), stamped(sent(1, 2, 40), 1, 0)), testNow))
	equal(t, "the next batch", r.append(sent(1, 2, 41), 0).FirstOffset, 2)
}

func TestEpochsFenceAndSequencesWrap(t *testing.T) {
	r := newRig(t, Config{})
	r.append(sent(1, 3, 0), 0)
	r.refuses(sent(1, 3, 2), testNow, kerr.OutOfOrderSequenceNumber)
	r.refuses(sent(1, 2, 1), testNow, kerr.InvalidProducerEpoch)
	r.refuses(sent(1, 4, 1), testNow, kerr.OutOfOrderSequenceNumber)
	equal(t, "a new epoch", r.append(sent(1, 4, 0), 0).Duplicate, false)
	r.refuses(sent(1, 3, 0), testNow, kerr.InvalidProducerEpoch)

	r.append(sent(2, 0, math.MaxInt32), 0)
	r.append(sent(2, 0, 0), 0)
	r.append(build(batch.Producer{ID: 3, BaseSequence: math.MaxInt32}, 1, 7, 7, 7), 0)
	r.refuses(sent(3, 0, 0), testNow, kerr.OutOfOrderSequenceNumber)
	r.append(sent(3, 0, 2), 0)
}

func TestUnknownProducerNeedsSequenceZeroOnlyInANeverWrittenLog(t *testing.T) {
	r := newRig(t, Config{})
	r.refuses(sent(1, 0, 1), testNow, kerr.OutOfOrderSequenceNumber)
	r.fill(1, 0)
	equal(t, "offset", r.append(sent(1, 0, 77), 0).FirstOffset, 1)
}

func TestProducersOutliveTheirRecords(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.append(sent(1, 0, 0), 4)
	r.fill(5, 4)
	r.SetHighWatermark(6)
	r.must(r.AdvanceStart(6))
	equal(t, "size", r.SizeBytes(), 0)
	r = r.on(r.disk.Crash(0), nil)
	equal(t, "last epoch", r.LastEpoch(), 4)
	equal(t, "retry", r.append(sent(1, 0, 0), 4), retryOf(0))
}

func TestProducersExpireButNotInATransaction(t *testing.T) {
	r := newRig(t, Config{ProducerExpiry: time.Hour})
	r.append(sent(1, 5, 0), 0)
	r.append(sentInTransaction(2, 5, 0), 0)
	r.refuses(sent(1, 4, 9), testNow.Add(59*time.Minute), kerr.InvalidProducerEpoch)

	later := testNow.Add(2 * time.Hour)
	r.ExpireProducers(later)
	equal(t, "producers", len(r.Producers()), 1)
	_, err := r.AppendInternal(batch.BuildMarker(batch.Marker{ProducerID: 2, ProducerEpoch: 6}, 1), 0, later)
	r.must(err)
	r.refuses(sentInTransaction(2, 5, 1), later.Add(59*time.Minute), kerr.InvalidProducerEpoch)
	_, err = r.Append(sent(2, 0, 9), 0, later.Add(time.Hour))
	r.must(err)
}

func TestStableOffsetWaitsForTheMarkerToCommit(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(1, 0)
	r.append(sentInTransaction(1, 0, 0), 0)
	r.append(sentInTransaction(2, 0, 0), 0)
	r.refuses(sent(1, 0, 1), testNow, kerr.InvalidTxnState)
	r.end(batch.Marker{ProducerID: 1, Commit: true})
	r.end(batch.Marker{ProducerID: 2})
	for highWatermark, want := range []int64{0, 1, 1, 1, 2, 5} {
		r.SetHighWatermark(int64(highWatermark))
		r.checkpoint()
		r = r.on(r.disk.Crash(0), r.stored)
		equal(t, "last stable offset", r.LastStableOffset(), want)
	}
}

func TestAbortedIncludesTransactionsThatEndInLaterSegments(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.append(sentInTransaction(1, 0, 0), 0)
	r.fill(5, 0)
	r.append(sentInTransaction(2, 0, 0), 0)
	r.end(batch.Marker{ProducerID: 2})
	r.fill(5, 0)
	r.end(batch.Marker{ProducerID: 1})
	got, err := r.Aborted(1, 2)
	if r.must(err); !slices.Equal(got, []AbortedTransaction{{ProducerID: 1, FirstOffset: 0}}) {
		t.Fatalf("got %v", got)
	}
}

func TestMarkerOfAnOlderCoordinatorIsRefused(t *testing.T) {
	r := newRig(t, Config{})
	r.end(batch.Marker{ProducerID: 1, ProducerEpoch: 2, CoordinatorEpoch: 5})
	_, err := r.AppendInternal(batch.BuildMarker(batch.Marker{ProducerID: 1, ProducerEpoch: 2, CoordinatorEpoch: 4}, 1), 0, testNow)
	r.refused(err, kerr.TransactionCoordinatorFenced)
	_, err = r.AppendInternal(sentInTransaction(1, 1, -1), 0, testNow)
	r.refused(err, kerr.InvalidProducerEpoch)
	for range 2 {
		appended, err := r.AppendInternal(sentInTransaction(1, 2, -1), 0, testNow)
		r.must(err)
		equal(t, "a coordinator's batch taken for a retry", appended.Duplicate, false)
	}
}

func TestAShortageOfDescriptorsDoesNotMakeALogForgetProducers(t *testing.T) {
	for name, work := range map[string]func(*rig) error{
		"open":     func(r *rig) error { r.stored = nil; return r.reopen(r.disk) },
		"truncate": func(r *rig) error { return r.Truncate(6) },
		"delete":   func(r *rig) error { return r.AdvanceStart(6) },
	} {
		r := newRig(t, Config{SegmentBytes: 400})
		r.append(sent(1, 0, 0), 4)
		r.fill(5, 4)
		r.append(sent(2, 0, 0), 4)
		r.SetHighWatermark(6)
		r.must(r.AdvanceStart(2))
		r.checkpoint()
		r.disk.SetFault(func(op vfs.Op, name string) error {
			if op == vfs.OpOpen && strings.HasSuffix(name, stateSuffix) {
				return syscall.EMFILE
			}
			return nil
		})
		if err := work(r); !vfs.IsShortage(err) || len(r.failures) > 0 {
			t.Fatalf("%s: got the error %v, and the disk failed with %v", name, err, r.failures)
		}
		r.disk.SetFault(nil)
		r.must(work(r))
		equal(t, name+", then a retry", r.on(r.disk.Kill(), nil).append(sent(1, 0, 0), 4), retryOf(0))
	}
}
