package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"syscall"
	"testing"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// twins returns two replicas of three segments of four batches, synced and restarted.
func twins(t *testing.T) (one, other *rig) {
	one = newRig(t, Config{SegmentBytes: 4 * filledBytes})
	one.fill(12, 1)
	one.SetHighWatermark(12)
	one.checkpoint()
	return one.on(one.disk.Crash(0), one.stored), one.on(one.disk.Crash(0), one.stored)
}

func (r *rig) source(offset int64) ([]byte, []AbortedTransaction, error) {
	batches, next, err := r.read(ReadRequest{Offset: offset, Limit: r.HighWatermark(), MaxBytes: 400, AtLeastOne: true})
	aborted, abortedErr := r.Aborted(offset, next)
	return batches, aborted, errors.Join(err, abortedErr)
}

// readUntilError reads as sendfile does, with no look at the bytes.
func (r *rig) readUntilError(maxBytes int) (sent []byte, err error) {
	for offset := r.StartOffset(); offset < r.EndOffset(); {
		found, err := r.Read(ReadRequest{Offset: offset, Limit: r.EndOffset(), MaxBytes: maxBytes, AtLeastOne: true})
		if err != nil || found.Size() == 0 {
			return sent, err
		}
		chunk := make([]byte, found.Size())
		r.must(found.Use(func(file vfs.File, position int64) error {
			_, err := file.ReadAt(chunk, position)
			return err
		}))
		sent, offset = append(sent, chunk...), found.NextOffset()
	}
	return sent, nil
}

func TestNoBitOutsideTheChecksumMakesAReaderSkip(t *testing.T) {
	const uncheckedBytes = 17
	for _, hasGaps := range []bool{false, true} {
		for bit := range uncheckedBytes * 8 {
			for _, place := range []int{1, 3} {
				r, _ := twins(t)
				want := r.contents()
				r.meta.gaps = hasGaps
				r.edit(r.segmentPath(4, segmentSuffix), func(content []byte) []byte {
					content[place*filledBytes+bit/8] ^= 1 << (bit % 8)
					return content
				})
				r.cursors = [len(r.cursors)]boundary{}
				sent, err := r.readUntilError([]int{1, 500, 1 << 20}[bit%3])
				if !IsDamage(err) || !bytes.Equal(sent, want[:(4+place)*filledBytes]) {
					t.Fatalf("gaps %v, bit %d of batch %d: sent %d bytes, then: %v", hasGaps, bit, place, len(sent), err)
				}
			}
		}
	}
}

func TestAReaderThatAsksAgainHasTheChecksumChecked(t *testing.T) {
	r, _ := twins(t)
	name := r.segmentPath(4, segmentSuffix)
	r.edit(name, flip(filledBytes+100))
	req := ReadRequest{Offset: 5, Limit: 12, MaxBytes: 1 << 20}
	_, err := r.Read(req)
	r.must(err)
	_, err = r.Read(req)
	r.wantDamage(err, name, filledBytes)
}

func TestScrubFindsDamageAndRepairUndoesIt(t *testing.T) {
	for name, harm := range map[string]func(r *rig, file string){
		"a flipped bit": func(r *rig, file string) { r.edit(file, flip(2*filledBytes+100)) },
		"zeros":         func(r *rig, file string) { r.edit(file, func(c []byte) []byte { clear(c[100:500]); return c }) },
		"a short file":  func(r *rig, file string) { r.edit(file, func(c []byte) []byte { return c[:filledBytes] }) },
		"no file":       func(r *rig, file string) { r.must(r.disk.Remove(file)) },
	} {
		for _, base := range []int64{0, 4, 8} {
			t.Run(fmt.Sprint(name, " at ", base), func(t *testing.T) {
				r, healthy := twins(t)
				file := r.segmentPath(base, segmentSuffix)
				if harm(r, file); base < 8 { // damage to closed segments does not keep the log from opening
					r = r.on(r.disk, r.stored)
					_, _, err := r.read(ReadRequest{Offset: 8, Limit: math.MaxInt64, MaxBytes: 1000})
					r.must(err)
				}
				r.must(r.Scrub(unpaced))
				if err := r.Damage(); !IsDamage(err) || !strings.Contains(err.Error(), file) {
					t.Fatalf("the scrub found: %v", err)
				}
				_, err := r.readUntilError(1 << 20)
				equal(t, "a read fails", IsDamage(err), true)

				down := func(int64) ([]byte, []AbortedTransaction, error) { return nil, nil, syscall.ECONNREFUSED }
				r.refused(r.Repair(down, unpaced), syscall.ECONNREFUSED)
				r.must(r.Repair(healthy.source, unpaced))
				r.must(r.Damage())
				equal(t, "repaired", bytes.Equal(r.contents(), healthy.contents()), true)
				equal(t, "durably", bytes.Equal(r.on(r.disk.Crash(0), r.stored).contents(), healthy.contents()), true)
			})
		}
	}
}

func TestRepairTakesNoOtherHistory(t *testing.T) {
	r, _ := twins(t)
	stranger := newRig(t, Config{})
	stranger.fill(12, 2)
	stranger.SetHighWatermark(12)
	r.edit(r.segmentPath(0, segmentSuffix), flip(100))
	r.must(r.Scrub(unpaced))
	if err := r.Repair(stranger.source, unpaced); err == nil || r.Damage() == nil {
		t.Fatalf("the repair gave %v", err)
	}
}

func TestRepairFromAReplicaThatHasCleanedFurther(t *testing.T) {
	r := newRig(t, Config{})
	r.put("a=1")
	r.put("b=1")
	r.put("c=1")
	r.closeAll()
	r.put("c=2")
	r.closeAll()
	r.checkpoint()
	other := r.on(r.disk.Kill(), r.stored)
	other.clean(0)
	r.edit(r.segmentPath(0, segmentSuffix), flip(100))
	r.must(r.Scrub(unpaced))
	r.must(r.Repair(other.source, unpaced))
	r.on(r.disk.Crash(0), r.stored).expect("0:a=1 1:b=1 (2-2) 3:c=2")
}

func TestACopyFollowsTheLogAndOpensFromItsCheckpoint(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 400})
	const target = "/other"
	r.must(vfs.MkdirSynced(r.disk, target))
	c := r.NewCopy(target)
	for _, change := range []func(){
		func() { r.put("a=1", "b=1"); r.closeAll(); r.fill(5, 0) },
		func() { r.must(r.Truncate(5)); r.put("a=2", "b=2"); r.closeAll() },
		func() { r.clean(0); r.put("c=1") },
	} {
		change()
		_, end, err := c.Advance(unpaced)
		r.must(err)
		equal(t, "copied up to", end, r.EndOffset())
	}
	r.put("d=1")
	checkpoint, err := c.Finish(testNow)
	r.must(err)
	_, err = r.Append(sent(1, 0, 0), 0, testNow)
	r.refused(err, errFrozen)

	disk := r.disk.Crash(0)
	writes := count(disk, vfs.OpWrite)
	moved, err := Open(Options{Files: vfs.NewCache(disk, 2), Dir: target, TopicID: testTopic, Checkpoint: checkpoint, Owner: r})
	r.must(err)
	equal(t, "same records", bytes.Equal((&rig{Log: moved, t: t}).contents(), r.contents()), true)
	equal(t, "writes to recover", *writes, 0)
	c.Thaw()
	r.put("e=1")
}

func TestRepairDoesNotBringBackAbortedRecordsAsCommitted(t *testing.T) {
	r := newRig(t, Config{})
	r.put("a=committed")
	r.putInTransaction(1, 0, "a=aborted")
	r.end(batch.Marker{ProducerID: 1})
	r.closeAll()
	r.checkpoint()
	uncleaned := r.on(r.disk.Kill(), r.stored)
	r.clean(0)
	r = r.on(r.disk.Crash(0), nil) // which finds no records to the marker, and so lists no abort
	r.SetHighWatermark(3)
	r.edit(r.segmentPath(0, segmentSuffix), flip(30))
	r.must(r.Scrub(unpaced))
	r.must(r.Repair(uncleaned.source, unpaced))
	r.expect("0:a=committed (1-1) 2:abort")
}

func TestRepairBelowTheStartOffsetKeepsEpochsAndEndsTransactions(t *testing.T) {
	r := newRig(t, Config{})
	r.putInTransaction(1, 0, "a=1")
	r.closeAll()
	r.end(batch.Marker{ProducerID: 1, Commit: true})
	r.fill(3, 5)
	r.closeAll()
	r.must(r.AdvanceStart(4))
	r.checkpoint()
	other := r.on(r.disk.Kill(), r.stored)
	r.edit(r.segmentPath(1, segmentSuffix), flip(30))
	r.must(r.Scrub(unpaced))
	r.must(r.Repair(other.source, unpaced))
	replayed := r.on(r.disk.Crash(0), nil)
	replayed.SetHighWatermark(5)
	equal(t, "stable offset", replayed.LastStableOffset(), 5)
	equal(t, "epoch", replayed.state.epochs[0], epochStart{epoch: 5, offset: 2})
}

func TestSegmentsThatCannotBeReadCanBeDeleted(t *testing.T) {
	for cause, spoil := range map[string]func(*rig){
		"removed by hand": func(r *rig) { r.must(errors.Join(r.removeSegment(0), r.removeSegment(4))) },
		"a bad sector": func(r *rig) {
			r.must(r.removeFiles(4, stateSuffix))
			r.disk.SetFault(failing(vfs.OpRead, syscall.EIO))
		},
	} {
		r, _ := twins(t)
		spoil(r)
		if err := r.AdvanceStart(4); err != nil || len(r.failures) > 0 {
			t.Fatalf("%s: deleting them fails with %v, and fails the disk with %v", cause, err, r.failures)
		}
		r.disk.SetFault(nil)
		r.must(r.AdvanceStart(8))
		equal(t, "bytes left", int64(len(r.contents())), 4*filledBytes)
	}
}

func TestASearchByTimeNotesTheDamageThatItMeets(t *testing.T) {
	for _, spoil := range []func(*rig){
		func(r *rig) { r.edit(r.segmentPath(4, segmentSuffix), flip(100)) },
		func(r *rig) { r.must(r.removeSegment(4)) },
	} {
		r, other := twins(t)
		spoil(r)
		if _, _, err := r.OffsetForTime(1004, 12); !IsDamage(err) || r.Damage() == nil {
			t.Fatalf("the search fails with %v, and the log knows of %v", err, r.Damage())
		}
		r.must(r.Repair(other.source, unpaced))
		found, _, err := r.OffsetForTime(1004, 12)
		r.must(err)
		equal(t, "offset", found.Offset, 4)
	}
}
