package group

import (
	"iter"
	"maps"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// world is a machine with a log in memory and a clock that the test moves.
type world struct {
	settings Settings
	cluster  *fakeCluster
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
			Consumer: ConsumerSettings{MaxSize: 100, Assignors: []string{"uniform", "range"}, CanUpgrade: true, CanDowngrade: true},
		},
		cluster: &fakeCluster{
			topics: map[string]Topic{"t": {ID: protocol.UUID{1}, Name: "t", Partitions: 4}},
			timing: Timing{SessionTimeout: 10 * time.Second, HeartbeatInterval: 5 * time.Second},
		},
		onWrite: func(coordinator.Record) {},
	}
	w.failOver()
	return w
}

func (w *world) load(log []coordinator.Record) *Machine {
	m := New(w.settings, w.cluster, func() string { w.ids++; return strconv.Itoa(w.ids) })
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

type fakeCluster struct {
	topics map[string]Topic
	timing Timing
}

func (c *fakeCluster) Topics() iter.Seq[Topic] { return maps.Values(c.topics) }

func (c *fakeCluster) Timing(string) Timing { return c.timing }

func (c *fakeCluster) Topic(name string) (Topic, bool) {
	t, ok := c.topics[name]
	return t, ok
}

func (c *fakeCluster) TopicByID(id protocol.UUID) (Topic, bool) {
	for _, t := range c.topics {
		if t.ID == id {
			return t, true
		}
	}
	return Topic{}, false
}

func subscriptionTo(topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
}
