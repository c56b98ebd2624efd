package commitlog

import (
	stdflag "flag"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/vfs"
)

// TestMain fixes the seed. To explore, run with -rapid.seed=0 -rapid.checks=10000.
func TestMain(m *testing.M) {
	_ = stdflag.Set("rapid.seed", "1")
	_ = stdflag.Set("rapid.steps", "60")
	_ = stdflag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// machine does the same to a log and to its model.
type machine struct {
	*rig
	model            model
	epoch            int32
	durable          int64 // what the log has promised to keep
	highestWatermark int64
}

// crash is a disk as a crash in the middle of a call left it.
type crash struct {
	disk   *vfs.Mem
	stored Checkpoint
	killed bool
}

// TestLogMatchesModelThroughCrashes also cuts the power, or kills the process, in the middle of each call.
func TestLogMatchesModelThroughCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := Config{SegmentBytes: rapid.SampledFrom([]int64{2500, 8000, 1 << 20}).Draw(t, "segmentBytes"), IndexIntervalBytes: 1}
		m := &machine{rig: newRig(t, config)}
		m.standalone = rapid.IntRange(0, 3).Draw(t, "owner") == 0
		m.must(m.reopen(m.disk))
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "append": m.appendSome, "append again": m.appendSome, "append more": m.appendSome, "copy": m.copySome,
			"commit": m.commit, "sync": m.sync, "checkpoint": m.takeCheckpoint, "truncate": m.truncate, "advance": m.advance,
			"restart": m.restart, "disturb": m.disturb,
		})
	})
}

func (m *machine) offset(t *rapid.T, label string) int64 {
	return rapid.Int64Range(m.model.start, m.model.end()).Draw(t, label)
}

func (m *machine) check(t *rapid.T) {
	m.model.checkRead(m.rig, ReadRequest{
		Offset: m.offset(t, "offset"), Limit: m.offset(t, "limit") + 2,
		MaxBytes: rapid.IntRange(0, 5000).Draw(t, "maxBytes"), AtLeastOne: rapid.Bool().Draw(t, "atLeastOne"),
	})
	m.model.checkTimes(m.rig, rapid.Int64Range(0, 100).Draw(t, "time"), m.offset(t, "limit"))
	m.model.checkAborted(m.rig, m.offset(t, "from"), m.offset(t, "to"))
	m.model.checkStable(m.rig, m.highestWatermark)
	m.model.check(m.rig)
}

// nextBatch draws one that the log must accept.
func (m *machine) nextBatch(t *rapid.T, after model) batch.Batch {
	timestamps := rapid.SliceOfN(rapid.Int64Range(0, 99), 1, 3).Draw(t, "timestamps")
	valueBytes := rapid.SampledFrom([]int{0, 40, 300, 600}).Draw(t, "valueBytes")
	id := rapid.Int64Range(-1, 2).Draw(t, "producer")
	if id < 0 {
		return build(batch.NoProducer, valueBytes, timestamps...)
	}
	producers, _, _ := after.replay()
	p, known := producers[id]
	if !known || rapid.IntRange(0, 9).Draw(t, "newEpoch") == 9 {
		p.Epoch, p.LastSequence = p.Epoch+1, -1
	}
	if id > 0 && rapid.IntRange(0, 2).Draw(t, "marker") == 2 {
		return batch.BuildMarker(batch.Marker{ProducerID: id, ProducerEpoch: p.Epoch, CoordinatorEpoch: m.epoch, Commit: valueBytes == 40}, timestamps[0])
	}
	return build(batch.Producer{ID: id, Epoch: p.Epoch, BaseSequence: p.LastSequence + 1, Transactional: id > 0}, valueBytes, timestamps...)
}

func (m *machine) appendSome(t *rapid.T) {
	m.epoch += rapid.Int32Range(0, 1).Draw(t, "elections")
	after := m.model
	for range rapid.IntRange(1, 5).Draw(t, "batches") {
		after.batches = append(slices.Clip(after.batches), stamped(m.nextBatch(t, after), after.end(), m.epoch))
	}
	m.during(t, after, func() {
		for _, want := range after.batches[len(m.model.batches):] {
			appendBatch := m.Append
			if want.IsControl() {
				appendBatch = m.AppendInternal
			}
			got, err := appendBatch(stamped(slices.Clone(want), 0, -1), m.epoch, testNow)
			m.must(err)
			equal(t, "appended", got, Appended{FirstOffset: want.BaseOffset(), EndOffset: want.LastOffset() + 1, Timestamp: want.MaxTimestamp()})
		}
	})
}

func (m *machine) copySome(t *rapid.T) {
	after := m.model
	for range rapid.IntRange(1, 3).Draw(t, "batches") {
		gap := rapid.SampledFrom([]int64{0, 0, 0, 0, 0, 3}).Draw(t, "gap")
		after.batches = append(slices.Clip(after.batches), stamped(m.nextBatch(t, after), after.end()+gap, m.epoch))
	}
	m.during(t, after, func() { m.must(m.AppendStamped(join(after.batches[len(m.model.batches):]), testNow)) })
}

func (m *machine) commit(t *rapid.T) {
	m.SetHighWatermark(max(m.HighWatermark(), m.model.end()-rapid.Int64Range(0, 8).Draw(t, "lag")))
	m.highestWatermark = max(m.highestWatermark, m.HighWatermark())
}

func (m *machine) sync(t *rapid.T) {
	if m.during(t, m.model, func() { m.must(m.Sync()) }) {
		m.durable = m.model.end()
		equal(t, "synced", m.SyncedOffset(), m.durable)
	}
}

func (m *machine) takeCheckpoint(t *rapid.T) {
	if m.during(t, m.model, m.checkpoint) {
		m.durable = m.model.end()
	}
}

func (m *machine) truncate(t *rapid.T) {
	offset := max(0, m.model.end()-rapid.Int64Range(0, 12).Draw(t, "back"))
	after := m.model.cutTo(offset)
	m.durable = min(m.durable, after.end())
	if offset < m.model.start {
		m.durable = 0
	}
	if m.during(t, after, func() { m.must(m.Truncate(offset)) }) {
		m.checkIsDurable(t)
	}
}

func (m *machine) advance(t *rapid.T) {
	after := m.model
	call := func() { m.must(m.AdvanceStart(after.start)) }
	if rapid.IntRange(0, 9).Draw(t, "reset") == 9 {
		start := rapid.Int64Range(0, 200).Draw(t, "start")
		m.durable, after, call = 0, model{origin: start, start: start}, func() { m.must(m.Reset(start)) }
	} else {
		after.start = rapid.Int64Range(m.model.start, m.HighWatermark()).Draw(t, "start")
	}
	if changes := after.start != m.model.start; m.during(t, after, call) && changes {
		m.checkIsDurable(t)
		equal(t, "start after a power cut", m.on(m.disk.Crash(0), m.stored).StartOffset(), m.model.start)
	}
}

// checkIsDurable checks that no power cut brings back what has just been removed.
func (m *machine) checkIsDurable(t *rapid.T) {
	if end := m.on(m.disk.Crash(rapid.Uint64().Draw(t, "seed")), m.stored).EndOffset(); end > m.model.end() {
		t.Fatalf("after a power cut the log ends at %d, past %d", end, m.model.end())
	}
}

// disturb loses a cache: a file of one kind, or the indexes that only the garbage collector holds.
func (m *machine) disturb(t *rapid.T) {
	suffix := rapid.SampledFrom([]string{indexSuffix, abortsSuffix, stateSuffix}).Draw(t, "suffix")
	entries, _ := m.disk.ReadDir(testDir)
	for _, entry := range entries {
		// The first segment's state file is all that is left of the producers before it.
		if base, _, _ := parseName(entry.Name()); strings.HasSuffix(entry.Name(), suffix) && (suffix != stateSuffix || base > m.model.start) {
			m.edit(m.path(entry.Name()), func(content []byte) []byte { return content[:len(content)/2] })
		}
	}
	if rapid.IntRange(0, 9).Draw(t, "collect") == 9 {
		runtime.GC()
	}
}

func (m *machine) restart(t *rapid.T) {
	switch rapid.SampledFrom([]string{"stop", "kill", "power"}).Draw(t, "how") {
	case "stop":
		m.checkpoint()
		highWatermark := m.HighWatermark()
		m.must(m.Close())
		if m.rig, m.durable = m.on(m.disk.Crash(0), m.stored), m.model.end(); !m.standalone {
			equal(t, "high watermark", m.HighWatermark(), highWatermark)
		}
	case "kill":
		m.rig = m.on(m.disk.Kill(), m.stored)
	case "power":
		m.adopt(crash{disk: m.disk.Crash(rapid.Uint64().Draw(t, "seed")), stored: m.stored}, m.model)
	}
}

// during runs a call that takes the model to after. Sometimes it crashes the call and goes on from there.
func (m *machine) during(t *rapid.T, after model, call func()) (completed bool) {
	var crashed *crash
	countdown, seed := rapid.IntRange(0, 60).Draw(t, "crashAt"), rapid.Uint64().Draw(t, "seed")
	m.disk.SetFault(func(vfs.Op, string) error {
		if countdown--; countdown == 0 && seed%3 == 0 {
			crashed = &crash{disk: m.disk.Kill(), stored: m.stored, killed: true}
		} else if countdown == 0 {
			crashed = &crash{disk: m.disk.Crash(seed), stored: m.stored}
		}
		return nil
	})
	call()
	m.disk.SetFault(nil)
	if crashed != nil {
		m.adopt(*crashed, after)
	} else {
		m.model = after
	}
	return crashed == nil
}

// adopt opens a crashed log, which must hold what was promised and nothing that was never written.
func (m *machine) adopt(c crash, after model) {
	m.rig = m.on(c.disk, c.stored)
	start, end := m.StartOffset(), m.EndOffset()
	if start != m.model.start && start != after.start {
		m.t.Fatalf("the log starts at %d, neither at %d nor at %d", start, m.model.start, after.start)
	}
	if end < m.durable || c.killed && end < min(m.model.end(), after.end()) && len(after.batches) > 0 {
		m.t.Fatalf("the log ends at %d, but %d was durable and %d written", end, m.durable, m.model.end())
	}
	longer := m.model
	if len(after.batches) > len(longer.batches) {
		longer = after
	}
	longer.start = start
	if m.model = longer.cutTo(end); len(m.segments) == 0 {
		m.model = model{origin: start, start: start}
	}
}
