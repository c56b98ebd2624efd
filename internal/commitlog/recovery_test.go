package commitlog

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// filledBytes is the size of a batch that fill writes.
const filledBytes = 170

func (r *rig) wantDamage(err error, file string, position int64) {
	r.t.Helper()
	damage, ok := errors.AsType[*DamageError](err)
	if !ok || damage.File != file || damage.Position != position || !errors.Is(err, kerr.KafkaStorageError) {
		r.t.Fatalf("got %v, want damage in %s at %d", err, file, position)
	}
}

func TestFailedSyncIsNeverRetried(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpSync, vfs.OpSyncDir} {
		r := newRig(t, Config{})
		r.fill(1, 0)
		r.disk.SetFault(failing(op, syscall.ENOSPC))
		r.refused(r.Sync(), kerr.KafkaStorageError)
		syncs := count(r.disk, op)
		r.refused(r.Sync(), kerr.KafkaStorageError)
		r.refuses(sent(1, 0, 0), testNow, kerr.KafkaStorageError)
		r.refused(r.Close(), kerr.KafkaStorageError)
		equal(t, "syncs, failures and synced offset", [3]int{*syncs, len(r.failures), int(r.SyncedOffset())}, [3]int{0, 1, 0})
		equal(t, "checkpoint", len(r.Prepare(testNow).Checkpoint), 0)
	}
}

func TestFullDiskLeavesNoPartialBatchAndPasses(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	for sequence := range int32(5) {
		r.disk.SetFault(failing(vfs.OpWrite, syscall.ENOSPC))
		r.refuses(sent(1, 0, sequence), testNow, kerr.KafkaStorageError)
		if seg := r.active(); seg != nil {
			info, err := r.disk.Stat(seg.file.Name())
			r.must(err)
			equal(t, "file size", info.Size(), seg.end.position)
		}
		equal(t, "readable bytes", len(r.contents()), int(sequence)*filledBytes)
		r.disk.SetFault(nil)
		equal(t, "the retry", r.append(sent(1, 0, sequence), 0), Appended{FirstOffset: int64(sequence), EndOffset: int64(sequence) + 1, Timestamp: 7})
	}
	equal(t, "failures", len(r.failures), 0)
	equal(t, "end after a restart", r.on(r.disk.Kill(), nil).EndOffset(), 5)
}

func TestSyncedSegmentsSurviveAPowerCut(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	for range 3 {
		r.fill(3, 0)
		r.must(r.Sync())
		equal(t, "end", r.on(r.disk.Crash(0), nil).EndOffset(), r.EndOffset())
	}
}

func TestRecoveryDoesNotAdvanceTheRecoveryPoint(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 1000})
	r.fill(2, 0)
	r.checkpoint()
	r.fill(20, 0)
	r = r.on(r.disk.Kill(), r.stored)
	equal(t, "end and synced offset", [2]int64{r.EndOffset(), r.SyncedOffset()}, [2]int64{22, 2})
	for seed := range uint64(50) {
		if got := r.on(r.disk.Crash(seed), r.stored).contents(); len(got) < 2*filledBytes || !bytes.HasPrefix(r.contents(), got) {
			t.Fatalf("seed %d left %d bytes that are not the log's first", seed, len(got))
		}
	}
	r.must(r.Sync())
	equal(t, "end once synced", r.on(r.disk.Crash(0), r.stored).EndOffset(), 22)
}

func TestStartOffsetSeenAfterAKillSurvivesAPowerCut(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(4, 0)
	r.SetHighWatermark(4)
	r.checkpoint()
	for _, killed := range r.killedAtEachStep(func() { r.must(r.AdvanceStart(3)) }) {
		start := r.on(killed, r.stored).StartOffset()
		equal(t, "start after the power cut", r.on(killed.Crash(0), r.stored).StartOffset(), start)
	}
}

// killedAtEachStep returns the disk as a kill would leave it before each call to it that work makes.
func (r *rig) killedAtEachStep(work func()) (disks []*vfs.Mem) {
	r.disk.SetFault(func(vfs.Op, string) error {
		disks = append(disks, r.disk.Kill())
		return nil
	})
	work()
	r.disk.SetFault(nil)
	return disks
}

func TestTruncationSeenAfterAKillSurvivesAPowerCut(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.fill(6, 0)
	r.checkpoint()
	for _, killed := range r.killedAtEachStep(func() { r.must(r.Truncate(1)) }) {
		end := r.on(killed, r.stored).EndOffset()
		equal(t, "end after the power cut", r.on(killed.Crash(0), r.stored).EndOffset(), end)
	}
}

func TestProducersSurviveARollAtTheStartOffset(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.append(sent(1, 0, 0), 0)
	r.fill(1, 0)
	r.SetHighWatermark(1)
	r.must(errors.Join(r.AdvanceStart(1), r.Truncate(1)))
	for _, killed := range r.killedAtEachStep(func() { r.append(build(batch.NoProducer, 300, 1), 0) }) {
		for seed := range uint64(10) {
			equal(t, "producers", len(r.on(killed.Crash(seed), nil).Producers()), 1)
		}
	}
}

func TestTornTailIsCutWithAllLaterSegments(t *testing.T) {
	for _, tear := range []func([]byte) []byte{flip(filledBytes + 100), func(content []byte) []byte { return content[:filledBytes] }} {
		r := newRig(t, Config{SegmentBytes: 400})
		r.fill(2, 0)
		r.checkpoint()
		r.fill(4, 0)
		r.must(r.AppendStamped(stamped(sent(1, 0, 0), 50, 0), testNow)) // so that a gap is no sign of damage
		r.edit(r.segmentPath(2, segmentSuffix), tear)

		var logged strings.Builder
		log, err := Open(Options{
			Files: vfs.NewCache(r.disk, 1), Dir: testDir, TopicID: testTopic, Checkpoint: r.stored, Owner: r,
			Logger: slog.New(slog.NewTextHandler(&logged, nil)),
		})
		r.must(err)
		equal(t, "end", log.EndOffset(), 3)
		equal(t, "reported", strings.Contains(logged.String(), "endOffset=3"), true)
		if _, err := r.disk.Crash(0).Stat(r.segmentPath(4, segmentSuffix)); err == nil {
			t.Fatal("a later segment is still there")
		}
	}
}

func TestABadSectorIsNeverTakenForATornTail(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(2, 0)
	r.checkpoint()
	r.fill(2, 0)
	disk := r.disk.Kill()
	disk.SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpRead && strings.HasSuffix(name, segmentSuffix) {
			return syscall.EIO
		}
		return nil
	})
	if err := r.reopen(disk); !IsDamage(err) {
		t.Fatalf("got the error %v, want damage", err)
	}
	disk.SetFault(nil)
	equal(t, "end offset", r.on(disk, r.stored).EndOffset(), 4)
}

func TestDamageInSyncedDataIsAnErrorAndCutsNothing(t *testing.T) {
	const baseOffset, length, epoch, value = 7, 11, 15, 100
	for _, field := range []int{baseOffset, length, epoch, value} {
		for _, base := range []int64{0, 4} {
			r := newRig(t, Config{SegmentBytes: 400})
			r.standalone = true
			r.must(r.reopen(r.disk))
			r.fill(6, 1)
			r.must(r.Sync())
			name, want := r.segmentPath(base, segmentSuffix), r.contents()
			r.edit(name, flip(filledBytes+field))
			r.wantDamage(r.reopen(r.disk), name, filledBytes)

			r.edit(name, flip(filledBytes+field))
			r.must(r.reopen(r.disk))
			equal(t, "all is still there", bytes.Equal(r.contents(), want), true)
		}
	}
}

func TestARaisedOffsetInALogWithGapsIsNotTakenForATornTail(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.standalone = true
	r.must(r.reopen(r.disk))
	for _, offset := range []int64{0, 2, 4, 6, 8, 9} {
		r.must(r.AppendStamped(stamped(build(batch.NoProducer, 100, 1), offset, 1), time.Now()))
	}
	r.must(r.Sync())
	for _, seg := range slices.Clone(r.segments) {
		for position := 0; position < int(seg.end.position); position += filledBytes {
			for bit := range 64 {
				toggle := func(content []byte) []byte {
					content[position+bit/8] ^= 1 << (bit % 8)
					return content
				}
				r.edit(seg.file.Name(), toggle)
				if err := r.reopen(r.disk); err == nil && (r.EndOffset() != 10 || r.SizeBytes() != 6*filledBytes) {
					t.Fatalf("with bit %d from byte %d of segment %d flipped, %d bytes end at offset %d", bit, position, seg.base, r.SizeBytes(), r.EndOffset())
				}
				r.edit(seg.file.Name(), toggle)
			}
		}
	}
}

// With that epoch and without its tail, the log would be elected over whole ones.
func TestARaisedEpochAtTheRecoveryPointIsNotTakenForATornTail(t *testing.T) {
	r := newRig(t, Config{})
	r.standalone = true
	r.must(r.reopen(r.disk))
	r.fill(2, 0)
	r.must(r.Sync())
	r.fill(1, 0)
	name := r.segmentPath(0, segmentSuffix)
	r.edit(name, flip(filledBytes+15))
	r.wantDamage(r.reopen(r.disk), name, 2*filledBytes)
}

func TestMissingFilesNeverLookLikeAShorterLog(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	r.fill(6, 0)
	r.checkpoint()
	disk := r.disk
	for _, name := range []string{r.segmentPath(0, segmentSuffix), r.segmentPath(2, segmentSuffix), r.segmentPath(4, segmentSuffix), r.path(metaName), testDir} {
		copied := disk.Kill()
		r.must(copied.RemoveAll(name))
		err := r.reopen(copied)
		if err == nil {
			err = r.Damage()
		}
		if !IsDamage(err) {
			t.Errorf("without %s: %v", name, err)
		}
	}
}

func TestReadOfARenumberedBatchFails(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(5, 0)
	r.checkpoint()
	name := r.segmentPath(0, segmentSuffix)
	r.edit(name, flip(2*filledBytes+7))
	r = r.on(r.disk, r.stored)
	_, next, err := r.read(ReadRequest{Limit: math.MaxInt64, MaxBytes: 1 << 20})
	r.must(err)
	equal(t, "served up to", next, 2)
	for _, offset := range []int64{2, 3} {
		_, _, err := r.read(ReadRequest{Offset: offset, Limit: math.MaxInt64, MaxBytes: 1 << 20})
		r.wantDamage(err, name, 2*filledBytes)
	}
}

func TestAnotherTopicCannotOpenTheLog(t *testing.T) {
	r := newRig(t, Config{})
	r.fill(1, 0)
	_, err := Open(Options{Files: vfs.NewCache(r.disk, 1), Dir: testDir, TopicID: protocol.UUID{2}})
	if err == nil || !strings.Contains(err.Error(), testTopic.String()) {
		t.Fatalf("got %v", err)
	}
}

func TestOpenReadsOnlyPastTheRecoveryPoint(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 100_000})
	r.fill(2000, 0)
	r.checkpoint()
	segmentReads := func() (reads int) {
		disk := r.disk.Kill()
		disk.SetFault(func(op vfs.Op, name string) error {
			if op == vfs.OpRead && strings.HasSuffix(name, segmentSuffix) {
				reads++
			}
			return nil
		})
		equal(t, "end", r.on(disk, r.stored).EndOffset(), r.EndOffset())
		return reads
	}
	equal(t, "reads after a clean stop", segmentReads(), 0)
	r.fill(10, 0)
	equal(t, "reads after a kill: the index's anchor, and the tail", segmentReads(), 2)
}

// FuzzOpen overwrites part of one file, or of the checkpoint, and may give it a checksum that fits.
func FuzzOpen(f *testing.F) {
	r := newRig(f, Config{SegmentBytes: 1500, IndexIntervalBytes: 1})
	for sequence := range int32(3) {
		r.checkpoint()
		r.append(sentInTransaction(1, 0, sequence), sequence)
		r.fill(6, sequence)
		r.end(batch.Marker{ProducerID: 1})
	}
	entries, err := r.disk.ReadDir(testDir)
	r.must(err)
	written := r.contents()
	for file := range uint8(len(entries) + 1) {
		f.Add(file, uint16(14), []byte{0xff, 0x03}, false)
		f.Add(file, uint16(3), []byte{0x7e}, true)
		f.Add(file, uint16(200), []byte{}, false)
	}
	f.Fuzz(func(t *testing.T, file uint8, position uint16, patch []byte, reseal bool) {
		overwrite := func(content []byte) []byte {
			at := min(int(position), len(content))
			if len(patch) == 0 {
				return content[:at]
			}
			return slices.Concat(content[:at], patch, content[min(at+len(patch), len(content)):])
		}
		other := &rig{t: t, disk: r.disk.Kill(), settings: r.settings, stored: r.stored}
		trusted := reseal
		if int(file) >= len(entries) {
			other.stored, trusted = overwrite(r.stored), true
		} else {
			// A patch of a segment may lie below the recovery point, where only its readers check the CRC.
			trusted = trusted || strings.HasSuffix(entries[file].Name(), segmentSuffix)
			other.edit(r.path(entries[file].Name()), func(content []byte) []byte {
				if payload, _, ok := vfs.CutChecked(content); ok && reseal {
					return vfs.AppendChecked(nil, overwrite(payload))
				}
				return overwrite(content)
			})
		}
		if err := other.reopen(other.disk); err != nil {
			if !trusted && entries[file].Name() != metaName {
				t.Fatalf("a damaged cache failed Open: %v", err)
			}
			return
		}
		if !trusted && !bytes.Equal(other.contents(), written) {
			t.Fatal("a damaged cache changed the log")
		}
		for offset := range int64(30) {
			_, _, _ = other.read(ReadRequest{Offset: offset, Limit: offset + 5, MaxBytes: 400, AtLeastOne: true})
			_, _, _ = other.OffsetForTime(1000+offset, math.MaxInt64)
			_, _, _ = other.MaxTimestamp(offset)
			_, _ = other.Aborted(offset, offset+5)
		}
		_, _ = other.Append(sentInTransaction(1, 0, 3), 9, testNow)
		_ = other.Truncate(12)
	})
}
