package commitlog

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// replicas are three logs of one compacted partition, each of which cleans, crashes and catches up at its own pace.
type replicas struct {
	t      *rapid.T
	random *rand.Rand
	logs   []*rig
	// truth holds all that was committed, and is never cleaned.
	truth     *rig
	leader    int
	epoch     int32
	start     int64
	hours     time.Duration
	sequences map[int64]int32
	open      map[int64]bool
}

func TestReplicasThatCleanApartAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &replicas{
			t: t, random: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
			truth: newRig(t, Config{}), sequences: map[int64]int32{}, open: map[int64]bool{},
		}
		s.logs = []*rig{s.newLog(), s.newLog(), s.newLog()}
		steps := []func(int){
			s.write, s.write, s.copy, s.copy, s.copy, s.catchUp, s.catchUp, s.clean, s.clean, s.clean, s.cleanAll,
			s.elect, s.elect, s.diverge, s.wipe, s.advance, s.repair, s.restart,
		}
		for range 80 {
			step, i := s.random.IntN(len(steps)), s.random.IntN(len(s.logs))
			t.Logf("step %d on log %d", step, i)
			steps[step](i)
			s.check(i)
		}
		for i := range s.logs {
			s.catchUp(i)
			s.check(i)
		}
	})
}

func (s *replicas) newLog() *rig {
	return newRig(s.t, Config{SegmentBytes: 300 + s.random.Int64N(900), IndexIntervalBytes: 1})
}

func (s *replicas) isInSync(i int) bool {
	return s.logs[i].HighWatermark() == s.truth.EndOffset() && s.logs[i].StartOffset() == s.start
}

func (s *replicas) check(i int) {
	if r := s.logs[i]; s.isInSync(i) {
		equal(s.t, "stable offset", r.LastStableOffset(), s.truth.LastStableOffset())
		equal(s.t, "table", fmt.Sprint(r.table()), fmt.Sprint(s.truth.tableFrom(s.start)))
		if s.start < r.EndOffset() {
			equal(s.t, "last epoch", r.LastEpoch(), s.truth.LastEpoch())
		}
	}
}

func (s *replicas) write(int) {
	leader := s.logs[s.leader]
	for range 1 + s.random.IntN(6) {
		var pairs []string
		for range 1 + s.random.IntN(2) {
			pairs = append(pairs, string(rune('a'+s.random.IntN(5)))+[]string{"", "=1", "=2"}[s.random.IntN(3)])
		}
		b := keyed(batch.NoProducer, batch.None, pairs...)
		if id := s.random.Int64N(4); s.open[id] && s.random.IntN(3) > 0 {
			b, s.open[id] = batch.BuildMarker(batch.Marker{ProducerID: id, Commit: s.random.IntN(2) == 0}, leader.EndOffset()), false
		} else if id > 0 {
			b = keyed(batch.Producer{ID: id, BaseSequence: s.sequences[id], Transactional: id > 1}, batch.None, pairs...)
			s.sequences[id], s.open[id] = s.sequences[id]+int32(len(pairs)), id > 1
		}
		for _, r := range []*rig{leader, s.truth} {
			r.must(r.AppendStamped(stamped(b, r.EndOffset(), s.epoch), testNow))
			r.SetHighWatermark(r.EndOffset())
		}
	}
}

// copy is one fetch of a follower.
func (s *replicas) copy(i int) {
	r, leader := s.logs[i], s.logs[s.leader]
	if r.EndOffset() < s.start {
		r.must(r.Reset(s.start))
	}
	batches, _, err := leader.read(ReadRequest{Offset: r.EndOffset(), Limit: math.MaxInt64, MaxBytes: s.random.IntN(400), AtLeastOne: true})
	r.must(err)
	r.must(r.AppendStamped(batches, testNow))
	r.SetHighWatermark(r.EndOffset())
	r.must(r.AdvanceStart(s.start))
}

func (s *replicas) catchUp(i int) {
	for !s.isInSync(i) {
		s.copy(i)
	}
}

func (s *replicas) elect(i int) {
	if s.isInSync(i) {
		s.leader, s.epoch = i, s.epoch+1
	}
}

// diverge has a log write what is never committed, clean with that at its end, and cut it off.
func (s *replicas) diverge(i int) {
	r := s.logs[i]
	end := r.EndOffset()
	for range 1 + s.random.IntN(4) {
		junk := keyed(batch.Producer{ID: 2, Transactional: true}, batch.None, "a", "b=junk")
		r.must(r.AppendStamped(stamped(junk, r.EndOffset(), max(0, r.LastEpoch())), testNow))
	}
	r.must(r.Clean(s.round(i)))
	r.must(r.Truncate(end))
}

func (s *replicas) wipe(i int) {
	if i != s.leader {
		s.logs[i] = s.newLog()
	}
}

func (s *replicas) round(i int) Round {
	s.hours += time.Duration(s.random.IntN(3)) * time.Hour
	round := s.logs[i].round(s.hours)
	round.KeyBytes = []int64{0, 1 << 20, 1 << 20}[s.random.IntN(3)]
	for other, r := range s.logs {
		if other != i {
			cleaned, err := r.WantCleaned(s.logs[i].Backlog(eagerly, testNow).Cleaned)
			r.must(err)
			round.OthersCleaned = min(round.OthersCleaned, cleaned)
		}
	}
	return round
}

func (s *replicas) clean(i int) {
	round := s.round(i)
	s.perhapsCrashing(i, func(r *rig) { r.must(r.Clean(round)) })
}

func (s *replicas) cleanAll(int) {
	for i := range s.logs {
		s.catchUp(i)
	}
	for range 6 {
		i := s.random.IntN(len(s.logs))
		s.logs[i].closeAll()
		s.clean(i)
		s.check(i)
	}
}

func (s *replicas) advance(int) {
	s.start = min(s.truth.LastStableOffset(), s.start+s.random.Int64N(12))
	s.perhapsCrashing(s.leader, func(r *rig) { r.must(r.AdvanceStart(s.start)) })
	s.logs[s.leader].must(s.logs[s.leader].AdvanceStart(s.start))
}

func (s *replicas) repair(i int) {
	r, other := s.logs[i], s.random.IntN(len(s.logs))
	if other == i || !s.isInSync(other) || r.StartOffset() < s.start || len(r.segments) < 2 {
		return
	}
	r.SetHighWatermark(r.EndOffset())
	seg := r.segments[s.random.IntN(len(r.segments)-1)]
	r.edit(seg.file.Name(), flip(30))
	r.must(r.Scrub(unpaced))
	r.must(r.Repair(s.logs[other].source, unpaced))
	r.must(r.Damage())
}

func (s *replicas) restart(i int) {
	if s.random.IntN(2) == 0 {
		s.logs[i].checkpoint()
	}
	s.resume(i, s.crashOf(i))
}

// crashOf leaves a leader all its records, as its followers would.
func (s *replicas) crashOf(i int) *vfs.Mem {
	if r := s.logs[i]; i != s.leader || r.SyncedOffset() == r.EndOffset() {
		return r.disk.Crash(s.random.Uint64())
	}
	return s.logs[i].disk.Kill()
}

func (s *replicas) resume(i int, disk *vfs.Mem) {
	s.t.Logf("log %d restarts", i)
	s.logs[i] = s.logs[i].on(disk, s.logs[i].stored)
	s.logs[i].SetHighWatermark(math.MaxInt64)
}

// perhapsCrashing sometimes goes on from what a crash in the middle of the call left.
func (s *replicas) perhapsCrashing(i int, call func(*rig)) {
	r, countdown := s.logs[i], s.random.IntN(100)
	var crashed *vfs.Mem
	r.disk.SetFault(func(op vfs.Op, _ string) error {
		if op == vfs.OpRead {
			return nil
		}
		if countdown--; countdown == 0 {
			crashed = s.crashOf(i)
		}
		return nil
	})
	call(r)
	if r.disk.SetFault(nil); crashed != nil {
		s.resume(i, crashed)
	}
}
