package group

import (
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// world is a machine with a log in memory and a clock that the test moves.
type world struct {
	settings Settings
	now      time.Time
	log      []coordinator.Record
	ids      int
	machine  *Machine
	driver   *coordinator.Driver[*Machine]
	onWrite  func(coordinator.Record)
}

func newWorld() *world {
	w := &world{
		now: time.UnixMilli(1_000_000),
		settings: Settings{
			InitialRebalanceDelay: 150 * time.Millisecond, MinSessionTimeout: time.Second, MaxSessionTimeout: time.Hour,
			MaxSize: 100, MaxMetadataBytes: 8, Retention: 24 * time.Hour, RetentionCheckInterval: time.Hour,
		},
		onWrite: func(coordinator.Record) {},
	}
	w.failOver()
	return w
}

func (w *world) load(log []coordinator.Record) *Machine {
	m := New(w.settings, func() string { w.ids++; return strconv.Itoa(w.ids) })
	for _, record := range log {
		if err := m.Replay(record); err != nil {
			panic(err)
		}
	}
	return m
}

// failOver replaces the machine with one that knows only the log.
func (w *world) failOver() {
	w.machine = w.load(w.log)
	w.driver = coordinator.NewDriver(w.machine)
	w.run((*Machine).Start)
}

func (w *world) run(event func(*Machine, *step)) {
	out := w.driver.Run(w.now, event)
	for _, run := range out.Runs {
		for _, record := range run {
			w.log = append(w.log, record)
			w.onWrite(record)
		}
	}
	for _, send := range out.Replies {
		send()
	}
}

func (w *world) sleep(d time.Duration) {
	until := w.now.Add(d)
	for at, ok := w.driver.Deadline(); ok && !at.After(until); at, ok = w.driver.Deadline() {
		if at.After(w.now) {
			w.now = at
		}
		w.run(coordinator.FireTimers)
	}
	w.now = until
}

func subscription(topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
}
