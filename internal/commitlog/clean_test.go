package commitlog

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

var eagerly = Compaction{MaxLag: math.MaxInt64, DeleteRetention: time.Hour, MergeSpan: -1}

// keyed returns a batch of "key=value" records, where a key alone is a tombstone.
func keyed(producer batch.Producer, codec batch.Codec, pairs ...string) batch.Batch {
	var records []batch.Record
	for i, pair := range pairs {
		key, value, hasValue := strings.Cut(pair, "=")
		record := batch.Record{Timestamp: testNow.UnixMilli() + int64(i), Key: []byte(key), Headers: []batch.Header{{Key: key}}}
		if hasValue {
			record.Value = []byte(value)
		}
		records = append(records, record)
	}
	b, err := batch.Build(nil, producer, codec, records)
	if err != nil {
		panic(err)
	}
	return b
}

func (r *rig) put(pairs ...string) {
	r.t.Helper()
	r.append(keyed(batch.NoProducer, batch.None, pairs...), max(0, r.LastEpoch()))
}

func (r *rig) putInTransaction(id int64, sequence int32, pairs ...string) {
	r.t.Helper()
	r.append(keyed(batch.Producer{ID: id, BaseSequence: sequence, Transactional: true}, batch.None, pairs...), 0)
}

// closeAll commits the log and closes its active segment.
func (r *rig) closeAll() {
	r.t.Helper()
	r.SetHighWatermark(r.EndOffset())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.must(r.closeActive())
}

func (r *rig) round(later time.Duration) Round {
	now := testNow.Add(later)
	return Round{Compaction: eagerly, Goal: r.Backlog(eagerly, now).Goal, KeyBytes: 1 << 20, OthersCleaned: math.MaxInt64, Now: now, Pace: unpaced}
}

func (r *rig) clean(later time.Duration) {
	r.t.Helper()
	r.must(r.Clean(r.round(later)))
}

func (r *rig) batches() (all []batch.Batch) {
	for rest := batch.Batch(r.contents()); len(rest) > 0; rest = rest[rest.Size():] {
		r.must(rest[:rest.Size()].CheckCRC())
		all = append(all, rest[:rest.Size()])
	}
	return all
}

func show(record *batch.Record) string {
	if record.Value == nil {
		return fmt.Sprintf("%d:%s", record.Offset, record.Key)
	}
	return fmt.Sprintf("%d:%s=%s", record.Offset, record.Key, record.Value)
}

// expect compares the log with a line of its records, markers and empty batches.
func (r *rig) expect(want string) {
	r.t.Helper()
	var got []string
	for _, b := range r.batches() {
		if marker, ok := b.Marker(); ok {
			got = append(got, fmt.Sprintf("%d:%s", b.BaseOffset(), map[bool]string{true: "commit", false: "abort"}[marker.Commit]))
		} else if b.Count() == 0 {
			got = append(got, fmt.Sprintf("(%d-%d)", b.BaseOffset(), b.LastOffset()))
		} else {
			r.must(b.Records(func(record *batch.Record) error { got = append(got, show(record)); return nil }))
		}
	}
	equal(r.t, "the log", strings.Join(got, " "), want)
}

// table returns what a consumer of committed records ends up with. It skips aborted ones as clients do.
func (r *rig) table() map[string]string { return r.tableFrom(r.StartOffset()) }

func (r *rig) tableFrom(offset int64) map[string]string {
	r.t.Helper()
	aborted, err := r.Aborted(r.StartOffset(), r.EndOffset())
	r.must(err)
	table, skipping := map[string]string{}, map[int64]bool{}
	for _, b := range r.batches() {
		aborted = slices.DeleteFunc(aborted, func(t AbortedTransaction) bool {
			skipping[t.ProducerID] = skipping[t.ProducerID] || t.FirstOffset <= b.LastOffset()
			return t.FirstOffset <= b.LastOffset()
		})
		if marker, ok := b.Marker(); ok {
			skipping[b.ProducerID()] = skipping[b.ProducerID()] && marker.Commit
		} else if !b.IsTransactional() || !skipping[b.ProducerID()] {
			r.must(b.Records(func(record *batch.Record) error {
				if table[string(record.Key)] = fmt.Sprint(show(record), record.Timestamp, record.Headers); record.Value == nil || record.Offset < offset {
					delete(table, string(record.Key))
				}
				return nil
			}))
		}
	}
	return table
}

func TestCleaningKeepsEachKeysLastRecordWithItsOffset(t *testing.T) {
	for _, codec := range []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd} {
		r := newRig(t, Config{})
		for _, pairs := range [][]string{{"a=1", "b=1", "c=1"}, {"a=2"}, {"c=2", "a=3"}} {
			r.append(keyed(batch.NoProducer, codec, pairs...), 0)
			r.closeAll()
		}
		r.put("b=active")
		want := r.table()
		r.clean(0)
		r.expect("1:b=1 4:c=2 5:a=3 6:b=active")
		equal(t, "codec", r.batches()[0].Codec(), codec)
		equal(t, "timestamps and headers", maps.Equal(r.table(), want), true)
		equal(t, "segments, once merged", len(r.segments), 2)
		equal(t, "backlog", r.Backlog(eagerly, testNow), Backlog{Cleaned: 6, Goal: 6})
	}
}

func TestCleaningStopsAtTheStableOffsetAndIgnoresAbortedRecords(t *testing.T) {
	r := newRig(t, Config{})
	r.put("a=kept", "b=kept")
	r.putInTransaction(1, 0, "a=aborted")
	r.end(batch.Marker{ProducerID: 1})
	r.closeAll()
	r.putInTransaction(2, 0, "b=undecided")
	r.closeAll()
	r.clean(0)
	r.expect("0:a=kept 1:b=kept (2-2) 3:abort 4:b=undecided")
}

func TestCleaningKeepsSequencesEpochsAndTheEnd(t *testing.T) {
	r := newRig(t, Config{})
	idempotent := func(sequence int32, pairs ...string) batch.Batch {
		return keyed(batch.Producer{ID: 7, BaseSequence: sequence}, batch.None, pairs...)
	}
	r.append(idempotent(0, "a=1"), 1)
	r.append(idempotent(1, "a=2"), 1)
	r.append(idempotent(2, "a=3", "a=4"), 1)
	r.append(keyed(batch.NoProducer, batch.None, "a=5"), 3)
	r.put("a=6")
	r.put("a=7")
	r.append(build(batch.NoProducer, 1, 1), 3) // without a key
	r.closeAll()
	r.clean(0)
	r.expect("(0-0) (1-1) (2-3) (4-4) 6:a=7 (7-7)")

	replayed := r.on(r.disk.Crash(0), nil)
	equal(t, "end", replayed.EndOffset(), 8)
	_, end := replayed.EpochEnd(2)
	equal(t, "where epoch 1 ends", end, 4)
	equal(t, "a retry", replayed.append(idempotent(2, "a=3", "a=4"), 3).FirstOffset, 2)
	equal(t, "a retry of an earlier batch in flight", replayed.append(idempotent(1, "a=2"), 3).FirstOffset, 1)
}

func TestATombstoneGoesAfterItsHorizonOnceEveryReplicaHasCleaned(t *testing.T) {
	r := newRig(t, Config{})
	r.put("b=1")
	r.put("a=1")
	r.put("a")
	r.put("c=1")
	r.closeAll()
	r.clean(100 * time.Hour) // however old it is, its time begins now
	equal(t, "horizon", r.batches()[1].DeleteHorizon(), testNow.Add(101*time.Hour).UnixMilli())
	r = r.on(r.disk.Crash(0), nil)
	r.SetHighWatermark(r.EndOffset())

	equal(t, "due early", r.Backlog(eagerly, testNow.Add(100*time.Hour+time.Minute)).CanPurge, false)
	r.clean(100*time.Hour + time.Minute)
	r.expect("0:b=1 2:a 3:c=1")

	lagging := r.round(102 * time.Hour)
	lagging.OthersCleaned = 2
	r.must(r.Clean(lagging))
	r.expect("0:b=1 2:a 3:c=1")

	equal(t, "due", r.Backlog(eagerly, lagging.Now).CanPurge, true)
	r.clean(102 * time.Hour)
	r.expect("0:b=1 3:c=1")
	equal(t, "due again", r.Backlog(eagerly, lagging.Now).CanPurge, false)
}

func TestAMarkerOutlivesItsRecordsAndThenItsAbortIsForgotten(t *testing.T) {
	r := newRig(t, Config{})
	r.put("z=0")
	r.putInTransaction(1, 0, "a=1")
	r.end(batch.Marker{ProducerID: 1})
	r.putInTransaction(1, 1, "a=2")
	r.end(batch.Marker{ProducerID: 1, Commit: true})
	r.putInTransaction(1, 2, "b=1")
	r.end(batch.Marker{ProducerID: 1, ProducerEpoch: 1, Commit: true})
	r.put("b=2")
	r.closeAll()
	want := r.table()
	r.clean(0)
	r.expect("0:z=0 2:abort 3:a=2 4:commit 6:commit 7:b=2")
	aborted, _ := r.Aborted(0, 8)
	equal(t, "aborts carried forward", len(aborted), 1)
	r.clean(2 * time.Hour)
	r.expect("0:z=0 3:a=2 4:commit 6:commit 7:b=2") // the last holds the producer's epoch
	equal(t, "outcomes", maps.Equal(r.table(), want), true)
}

func TestBacklogFollowsTheRatioAndBothLags(t *testing.T) {
	r := newRig(t, Config{})
	r.put("a=1", "b=1", "c=1", "d="+strings.Repeat("x", 1000))
	r.closeAll()
	r.clean(0)
	r.put("a=2")
	r.closeAll()
	goal := func(c Compaction, later time.Duration) int64 { return r.Backlog(c, testNow.Add(later)).Goal }
	equal(t, "under the ratio", goal(Compaction{MinDirtyRatio: 0.5, MaxLag: time.Hour}, time.Minute), 4)
	equal(t, "over the ratio", goal(Compaction{MinDirtyRatio: 0.05, MaxLag: time.Hour}, time.Minute), 5)
	equal(t, "past the longest lag", goal(Compaction{MinDirtyRatio: 0.5, MaxLag: time.Hour}, 2*time.Hour), 5)
	equal(t, "within the least lag", goal(Compaction{MinLag: time.Hour, MaxLag: time.Hour}, time.Minute), 4)

	r.put("a=3")
	r.SetHighWatermark(6)
	cleaned, err := r.WantCleaned(6)
	r.must(err)
	equal(t, "cleaned", cleaned, 4)
	equal(t, "when another replica waits", goal(Compaction{MinDirtyRatio: 0.5, MaxLag: time.Hour}, 0), 6)
}

func TestMoreKeysThanFitTakeMoreRounds(t *testing.T) {
	const keys = 500
	r := newRig(t, Config{SegmentBytes: 4000})
	for value := range 2 {
		for first := 0; first < keys; first += 100 {
			var pairs []string
			for key := range 100 {
				pairs = append(pairs, fmt.Sprintf("%d=%d", first+key, value))
			}
			r.put(pairs...)
		}
	}
	r.closeAll()
	want, rounds := r.table(), 0
	for lazy := (Compaction{MinDirtyRatio: 0.9, MaxLag: time.Hour, MergeSpan: -1}); r.Backlog(lazy, testNow).Cleaned < 2*keys; rounds++ {
		r.must(r.Clean(Round{Compaction: lazy, Goal: r.Backlog(lazy, testNow).Goal, KeyBytes: 50 * keySlotBytes, Now: testNow, Pace: unpaced}))
		equal(t, "the table", maps.Equal(r.table(), want) && rounds < 100, true)
	}
	var records int32
	for _, b := range r.batches() {
		records += b.Count()
	}
	equal(t, "records and rounds", [2]int{int(records), rounds}, [2]int{keys, 25})
}

func TestTruncationEndsARound(t *testing.T) {
	r := newRig(t, Config{})
	r.put("a=1")
	r.put("b=1")
	r.closeAll()
	r.put("b=2")
	r.closeAll()
	round, reads := r.round(0), 0
	round.Pace = func(int) error {
		if reads++; reads == 4 { // the keys are mapped
			r.must(r.Truncate(2))
			r.put("c=1")
			r.closeAll()
		}
		return nil
	}
	round.MergeSpan = 0
	r.SetConfig(Config{SegmentBytes: 100})
	r.refused(r.Clean(round), ErrGone)
	r.expect("0:a=1 1:b=1 2:c=1")
}

func TestCleaningOnAFullDiskLeavesNothingBehind(t *testing.T) {
	r := newRig(t, Config{})
	r.put("a=1", "a=2")
	r.closeAll()
	before, _ := r.disk.ReadDir(testDir)
	r.disk.SetFault(failing(vfs.OpWrite, syscall.ENOSPC))
	r.refused(r.Clean(r.round(0)), syscall.ENOSPC)
	r.disk.SetFault(nil)
	after, _ := r.disk.ReadDir(testDir)
	equal(t, "files", len(after), len(before))
	r.clean(0)
	r.expect("1:a=2")
}

// writeHistory appends a random mix of plain, idempotent and transactional batches, and ends every transaction.
func (r *rig) writeHistory(random *rand.Rand, sequences map[int64]int32) {
	open := map[int64]bool{}
	end := func(id int64) {
		if open[id] {
			r.end(batch.Marker{ProducerID: id, Commit: random.IntN(2) == 0})
		}
		delete(open, id)
	}
	for range 25 {
		var pairs []string
		for range 1 + random.IntN(3) {
			pairs = append(pairs, string(rune('a'+random.IntN(8)))+[]string{"", "=1", "=2", "=3"}[random.IntN(4)])
		}
		producer := batch.NoProducer
		if id := random.Int64N(4); id > 0 {
			producer = batch.Producer{ID: id, BaseSequence: sequences[id], Transactional: id > 1}
			sequences[id], open[id] = sequences[id]+int32(len(pairs)), id > 1
		}
		r.append(keyed(producer, []batch.Codec{batch.None, batch.Snappy}[random.IntN(2)], pairs...), max(0, r.LastEpoch())+random.Int32N(12)/11)
		end(2 + random.Int64N(4))
	}
	end(2)
	end(3)
	r.SetHighWatermark(r.EndOffset())
}

// A crash before each call that cleaning makes must leave the same table, producers and epochs.
func TestCleaningSurvivesACrashAtEveryStep(t *testing.T) {
	for seed := range uint64(8) {
		random, sequences := rand.New(rand.NewPCG(seed, 0)), map[int64]int32{}
		r := newRig(t, Config{SegmentBytes: 700, IndexIntervalBytes: 1})
		for hour := range 4 {
			r.writeHistory(random, sequences)
			r.checkpoint()
			table, producers, epochs, end := r.table(), r.Producers(), slices.Clone(r.state.epochs), r.EndOffset()
			var crashes []*vfs.Mem
			r.disk.SetFault(func(op vfs.Op, _ string) error {
				if op != vfs.OpRead {
					crashes = append(crashes, r.disk.Kill(), r.disk.Crash(random.Uint64()))
				}
				return nil
			})
			size := r.SizeBytes()
			r.clean(time.Duration(2*hour) * time.Hour)
			r.disk.SetFault(nil)
			equal(t, "the log shrinks", r.SizeBytes() < size, true)

			for i, disk := range append(crashes, r.disk.Crash(0)) {
				after := r.on(r.on(disk, r.stored).disk.Crash(random.Uint64()), r.stored) // and again after recovery
				after.SetHighWatermark(end)
				where := fmt.Sprintf("seed %d, round %d, crash %d", seed, hour, i)
				equal(t, where+": end and stable offset", [2]int64{after.EndOffset(), after.LastStableOffset()}, [2]int64{end, end})
				equal(t, where+": table", fmt.Sprint(after.table()), fmt.Sprint(table))
				equal(t, where+": epochs", slices.Equal(after.state.epochs, epochs), true)
				for j, p := range after.Producers() {
					equal(t, where+": sequence", p.LastSequence, producers[j].LastSequence)
				}
				after.must(after.Scrub(unpaced))
				after.must(after.Damage())
			}
			if r.checkpoint(); random.IntN(2) == 0 {
				r = r.on(r.disk.Crash(0), r.stored)
			}
			equal(t, "table", fmt.Sprint(r.table()), fmt.Sprint(table))
		}
	}
}

func TestReadersGoOnWhileSegmentsAreReplaced(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 600, IndexIntervalBytes: 1})
	r.put("first=1")
	stop, failed := make(chan struct{}), make(chan error)
	go func() {
		for offset := int64(0); ; {
			found, err := r.Read(ReadRequest{Offset: offset, Limit: math.MaxInt64, MaxBytes: 150, AtLeastOne: true})
			if err == nil {
				_, err = found.AppendTo(nil)
			}
			if offset = found.NextOffset() % r.EndOffset(); err != nil {
				failed <- err
				return
			}
			select {
			case <-stop:
				failed <- nil
				return
			default:
			}
		}
	}()
	for i := range 600 {
		if r.put(fmt.Sprintf("%d=%d", i%13, i)); i%10 == 0 {
			r.closeAll()
			r.clean(0)
		}
	}
	close(stop)
	r.must(<-failed)
	r.must(r.Damage())
}

func TestAMarkerStaysWhileAStateFileHasItsTransactionOpen(t *testing.T) {
	r := newRig(t, Config{})
	r.putInTransaction(1, 0, "a=1")
	r.closeAll()
	r.put("b=1")
	r.end(batch.Marker{ProducerID: 1, Commit: true})
	r.put("c=1")
	r.closeAll()
	r.must(r.AdvanceStart(1))
	r.SetConfig(Config{ProducerExpiry: time.Minute})
	r.clean(time.Hour)
	r.clean(3 * time.Hour)
	replayed := r.on(r.disk.Crash(0), nil)
	replayed.SetHighWatermark(4)
	equal(t, "stable offset", replayed.LastStableOffset(), 4)
}

func TestTombstonesDoNotNeedTheirMarker(t *testing.T) {
	r := newRig(t, Config{})
	r.putInTransaction(1, 0, "a", "b=1")
	r.end(batch.Marker{ProducerID: 1, Commit: true})
	r.closeAll()
	r.clean(0)
	equal(t, "transactional with a value", r.batches()[0].IsTransactional(), true)
	r.put("b=2")
	r.closeAll()
	r.clean(0)
	r.expect("0:a 2:commit 3:b=2")
	equal(t, "transactional without", r.batches()[0].IsTransactional(), false)
}
