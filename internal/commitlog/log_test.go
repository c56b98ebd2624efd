package commitlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestNeverWrittenLogHasNoDirectory(t *testing.T) {
	r := newRig(t, Config{})
	r.must(r.Reset(0))
	r.checkpoint()
	r.must(r.Close())
	_, err := r.disk.Stat(testDir)
	r.refused(err, fs.ErrNotExist)
	_, err = r.Append(sent(1, 0, 0), 0, testNow)
	r.refused(err, ErrClosed)
}

func TestSegmentsRollBySizeAndAge(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400, SegmentAge: time.Second})
	for _, timestamp := range []int64{0, 1000, 1001, 5} {
		r.append(build(batch.NoProducer, 1, timestamp), 0)
	}
	r.append(build(batch.NoProducer, 300, 5), 0)
	var bases []int64
	for _, seg := range r.segments {
		bases = append(bases, seg.base)
	}
	if !slices.Equal(bases, []int64{0, 2, 4}) {
		t.Fatalf("segments begin at %v", bases)
	}
	r.refuses(build(batch.NoProducer, 400, 5), testNow, kerr.RecordListTooLarge)
}

func TestEpochEnd(t *testing.T) {
	r := newRig(t, Config{})
	check := func(epoch, wantEpoch int32, wantEnd int64) {
		t.Helper()
		found, end := r.EpochEnd(epoch)
		equal(t, "epoch and end", [2]int64{int64(found), end}, [2]int64{int64(wantEpoch), wantEnd})
	}
	check(3, -1, -1)
	r.fill(2, 2)
	r.fill(3, 5)
	r.fill(1, 6)
	check(1, 1, 0)
	check(2, 2, 2)
	check(4, 2, 2)
	check(5, 5, 5)
	check(9, 6, 6)
	r.SetHighWatermark(4)
	r.must(r.AdvanceStart(3))
	check(2, 2, 3)
	r.must(r.Truncate(5))
	check(6, 5, 5)
	_, err := r.Append(sent(1, 0, 0), 4, testNow)
	r.refused(err, kerr.NotLeaderForPartition)
}

func TestFollowerFindsTheDivergenceByEpochs(t *testing.T) {
	leader, follower := newRig(t, Config{}), newRig(t, Config{})
	for _, epoch := range []int32{0, 0, 1, 1, 3, 3, 5} {
		leader.fill(1, epoch)
	}
	for _, epoch := range []int32{0, 0, 0, 2, 2, 4, 4, 4} {
		follower.fill(1, epoch)
	}
	for {
		epoch, leaderEnd := leader.EpochEnd(follower.LastEpoch())
		if epoch == follower.LastEpoch() && leaderEnd >= follower.EndOffset() {
			break
		}
		_, ownEnd := follower.EpochEnd(epoch)
		follower.must(follower.Truncate(min(leaderEnd, ownEnd)))
	}
	equal(t, "common end", follower.EndOffset(), 2)
}

func TestTruncationRewindsAllThatWasDerived(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.append(sentInTransaction(1, 0, 0), 0)
	r.fill(3, 0)
	r.append(sentInTransaction(1, 0, 1), 1)
	r.end(batch.Marker{ProducerID: 1, ProducerEpoch: 1})
	r.append(sent(2, 0, 0), 2)
	r.SetHighWatermark(7)
	r.checkpoint()
	stale, err := r.Read(ReadRequest{Offset: 4, Limit: 7, AtLeastOne: true})
	r.must(err)

	r.must(r.Truncate(4))
	for _, r := range []*rig{r.on(r.disk.Crash(0), r.stored), r} {
		aborted, err := r.Aborted(0, 9)
		r.must(err)
		equal(t, "aborts", len(aborted), 0)
		equal(t, "last epoch", r.LastEpoch(), 0)
		equal(t, "last stable offset", r.LastStableOffset(), 0)
		equal(t, "producers", len(r.Producers()), 1)
		equal(t, "the cut batch again", r.append(sentInTransaction(1, 0, 1), 3), Appended{FirstOffset: 4, EndOffset: 5, Timestamp: 7})
	}
	_, err = stale.AppendTo(nil)
	r.refused(err, ErrGone)
}

func TestStartOffsetNeverPassesTheHighWatermarkAndIsDurable(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.fill(8, 0)
	r.SetHighWatermark(5)
	stale, err := r.Read(ReadRequest{Limit: 1, AtLeastOne: true})
	r.must(err)
	r.refused(r.AdvanceStart(6), kerr.OffsetOutOfRange)
	r.must(r.AdvanceStart(5))
	if sent, err := stale.AppendTo(nil); !errors.Is(err, ErrGone) { // unless the test was held up past readGrace
		equal(t, "a reply that was on its way", len(sent), filledBytes)
	}

	r = r.on(r.disk.Crash(0), nil)
	equal(t, "start", r.StartOffset(), 5)
	for _, offset := range []int64{4, 9} {
		_, err = r.Read(ReadRequest{Offset: offset})
		r.refused(err, kerr.OffsetOutOfRange)
	}
	_, err = r.disk.Stat(r.segmentPath(2, segmentSuffix))
	r.refused(err, fs.ErrNotExist)
}

// emptied returns what compaction leaves of a batch whose records are all gone.
func emptied(b batch.Batch) batch.Batch {
	b = b[:batch.HeaderBytes]
	binary.BigEndian.PutUint32(b[8:], batch.HeaderBytes-12)
	binary.BigEndian.PutUint32(b[57:], 0)
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func TestCopyOfACompactedLog(t *testing.T) {
	r := newRig(t, Config{})
	r.must(r.Reset(11))
	straddling := stamped(build(batch.NoProducer, 1, 1, 2, 3), 10, 0)
	empty := stamped(emptied(build(batch.NoProducer, 1, 98, 99)), 20, 0)
	marker := stamped(emptied(batch.BuildMarker(batch.Marker{ProducerID: 1}, 1)), 25, 0)
	last := stamped(build(batch.NoProducer, 1, 50), 30, 1)
	r.must(r.AppendStamped(slices.Concat(straddling, empty, marker, last, last[:40]), testNow))

	r = r.on(r.disk.Kill(), nil)
	got, next, err := r.read(ReadRequest{Offset: 14, Limit: math.MaxInt64, AtLeastOne: true})
	if r.must(err); !bytes.Equal(got, empty) || next != 22 {
		t.Fatalf("a read in the gap got %d bytes, up to %d", len(got), next)
	}
	found, _, err := r.MaxTimestamp(math.MaxInt64)
	r.must(err)
	equal(t, "largest timestamp", found, Timed{Offset: 30, Timestamp: 50, LeaderEpoch: 1})
}

func TestAppendStampedStoresNothingOfABadRun(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(2, 3)
	at := func(offset int64, epoch int32) []byte { return stamped(sent(1, 0, 0), offset, epoch) }
	r.refused(r.AppendStamped(slices.Concat(at(2, 3), flip(100)(at(3, 3))), testNow), kerr.CorruptMessage)
	for _, run := range [][]byte{at(1, 3), at(-1, 3), at(math.MaxInt64, 3), at(2, 2), slices.Concat(at(2, 3), at(2, 3)), slices.Concat(at(2, 5), at(3, 4))} {
		r.refused(r.AppendStamped(run, testNow), kerr.InvalidRecord)
	}
	equal(t, "end", r.EndOffset(), 2)
}

func TestReadsTouchTheDiskSparingly(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(20_000, 0)
	reads := count(r.disk, vfs.OpRead)
	readAll := func(offset int64, maxBytes int) (requests int) {
		for *reads = 0; offset < r.EndOffset(); requests++ {
			found, err := r.Read(ReadRequest{Offset: offset, Limit: math.MaxInt64, MaxBytes: maxBytes})
			r.must(err)
			offset = found.NextOffset()
		}
		return requests
	}
	readAll(19_800, 1000)
	equal(t, "reads near the tail", *reads, 0)
	readAll(0, 1<<20)
	equal(t, "reads for large fetches", *reads, 0)
	if requests := readAll(0, 10_000); *reads > requests {
		t.Fatalf("%d reads for %d small fetches", *reads, requests)
	}
}

func TestConcurrentCallersShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Config{})
		r.fill(1, 0)
		r.must(r.Sync())
		syncs, release := 0, make(chan struct{})
		r.disk.SetFault(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				syncs++
				<-release
			}
			return nil
		})
		for range 20 {
			end := r.append(build(batch.NoProducer, 1, 1), 0).EndOffset
			go func() {
				if err := r.Sync(); err != nil || r.SyncedOffset() < end {
					t.Errorf("synced up to %d of %d, %v", r.SyncedOffset(), end, err)
				}
			}()
			synctest.Wait()
		}
		equal(t, "synced meanwhile", r.SyncedOffset(), 1)
		close(release)
		synctest.Wait()
		equal(t, "syncs", syncs, 2)
	})
}

// TestReadersNeverGetOtherRecords is mostly for the race detector.
func TestReadersNeverGetOtherRecords(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 6000, IndexIntervalBytes: 1})
	var done atomic.Bool
	var group sync.WaitGroup
	repeat := func(work func()) {
		group.Go(func() {
			for !done.Load() {
				work()
			}
		})
	}
	repeat(func() {
		offset := (r.StartOffset() + r.EndOffset()) / 2
		got, _, err := r.read(ReadRequest{Offset: offset, Limit: math.MaxInt64, MaxBytes: 1000})
		if IsDamage(err) || len(got) > 0 && batch.Batch(got).MaxTimestamp() != 1000+offset {
			t.Errorf("a read at %d got other records, or %v", offset, err)
		}
		if found, ok, err := r.OffsetForTime(1000+offset, math.MaxInt64); IsDamage(err) || ok && found.Timestamp != 1000+found.Offset {
			t.Errorf("a search found %+v, %v", found, err)
		}
	})
	repeat(r.checkpoint)
	for round := range int32(150) {
		r.fill(40, round)
		r.must(r.Truncate(r.EndOffset() - 7))
		r.SetHighWatermark(r.EndOffset() - 100)
		r.must(r.AdvanceStart(r.HighWatermark()))
	}
	done.Store(true)
	group.Wait()
	equal(t, "end", r.on(r.disk.Kill(), r.stored).EndOffset(), 150*33)
}
