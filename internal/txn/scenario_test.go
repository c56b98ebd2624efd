package txn

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig/golden"
)

// TestScenarios plays each file in testdata. A line is a comment, a command, or, if indented, what the command
// before it must cause. A command is a verb, mostly a client's name, and key=value pairs. The clients share one
// transactional id, and each remembers its producer id and epoch, printed as id/epoch, unless a reply is lost.
// Transactions time out after 10s, and ids expire after 1h. Markers arrive only when told to.
func TestScenarios(t *testing.T) {
	golden.Run(t, func(script string) string {
		s := newScenario()
		for line := range strings.Lines(script) {
			if !strings.HasPrefix(line, " ") {
				s.play(line)
			}
		}
		return s.out.String()
	})
}

// scenario is a machine with a log in memory and a clock that the test moves.
type scenario struct {
	now     time.Time
	log     []coordinator.Record
	machine *Machine
	driver  *coordinator.Driver[*Machine]
	sent    *Markers
	lastID  int64
	clients map[string]Producer
	later   []func() // requests to be made again, with a new producer id
	out     strings.Builder
}

func newScenario() *scenario {
	s := &scenario{now: time.UnixMilli(1_000_000), clients: map[string]Producer{}}
	s.failOver()
	return s
}

func load(log []coordinator.Record) *Machine {
	m := New(Settings{MaxTimeout: time.Minute, IDExpiry: time.Hour})
	for _, record := range log {
		if err := m.Replay(record); err != nil {
			panic(err)
		}
	}
	return m
}

func (s *scenario) failOver() {
	s.machine, s.sent = load(s.log), nil
	s.driver = coordinator.NewDriver(s.machine)
	s.run((*Machine).Start)
}

func (s *scenario) print(format string, args ...any) { fmt.Fprintf(&s.out, "  "+format+"\n", args...) }

func (p Producer) String() string { return fmt.Sprintf("%d/%d", p.ID, p.Epoch) }

func (s *scenario) run(event func(*Machine, *step)) {
	out := s.driver.Run(s.now, event)
	for _, run := range out.Runs {
		for _, record := range run {
			if s.log = append(s.log, record); record.Value == nil {
				s.print("log: delete")
			} else {
				v := must(decodeValue(record.Value))
				s.print("log: %v %v %v", v.state, v.producer, v.partitions)
			}
		}
	}
	for _, request := range out.Requests {
		s.sent = request.(*Markers)
		s.print("send: commit=%v %v version %d to %v", s.sent.Commit, s.sent.Producer, s.sent.Version, s.sent.Partitions)
	}
	for _, send := range out.Replies {
		send()
	}
	for len(s.later) > 0 {
		again := s.later[0]
		s.later = s.later[1:]
		again()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *scenario) play(line string) {
	s.out.WriteString(line)
	words := strings.Fields(line)
	if len(words) == 0 || words[0] == "#" {
		return
	}
	name, args := "", map[string]string{}
	for _, word := range words[1:] {
		if key, value, ok := strings.Cut(word, "="); ok {
			args[key] = value
		} else {
			name = word
		}
	}
	switch verb := words[0]; verb {
	case "sleep":
		until := s.now.Add(must(time.ParseDuration(name)))
		for at, ok := s.driver.Deadline(); ok && !at.After(until); at, ok = s.driver.Deadline() {
			if at.After(s.now) {
				s.now = at
			}
			s.run(coordinator.FireTimers)
		}
		s.now = until
	case "failover":
		s.failOver()
	case "marked":
		if sent := s.sent; sent != nil {
			s.sent = nil
			s.run(func(m *Machine, st *step) { m.Complete(st, sent) })
		}
	case "age": // a shorthand: the client has used all epochs but the last
		next := s.machine.entries["x"].stored
		next.producer.Epoch, next.previous = fencingEpoch-1, NoProducer
		s.clients[name] = next.producer
		s.run(func(m *Machine, st *step) { m.store(st, "x", next) })
	case "owned":
		s.print("%v", s.machine.Owned([]Claim{{s.clients[name].ID, protocol.TopicPartition{Topic: args["in"]}}}) != nil)
	default:
		from, ok := s.clients[name]
		if !ok || verb == "start" {
			from = NoProducer
		}
		if epoch, ok := args["epoch"]; ok {
			from.Epoch = int16(must(strconv.Atoi(epoch)))
		}
		s.request(verb, name, from, args, -1)
	}
}

func (s *scenario) request(verb, name string, from Producer, args map[string]string, freshID int64) {
	reply := func(r Result) {
		switch kind, isRefusal := errors.AsType[*kerr.Error](r.Err); {
		case errors.Is(r.Err, ErrNeedsProducerID):
			s.later = append(s.later, func() { s.lastID++; s.request(verb, name, from, args, s.lastID) })
		case isRefusal:
			s.print("%s: %s", name, kind.Message)
		default:
			if s.print("%s: ok %v", name, r.Producer); args["reply"] != "lost" && verb != "add" && verb != "verify" {
				s.clients[name] = r.Producer
			}
		}
	}
	s.run(func(m *Machine, st *step) {
		switch verb {
		case "start", "init":
			timeout := must(time.ParseDuration(cmp.Or(args["timeout"], "10s")))
			m.Init(st, InitRequest{ID: "x", TimeoutMs: int32(timeout.Milliseconds()), Producer: from, FreshID: freshID}, reply)
		case "add", "verify":
			req := AddRequest{ID: "x", Producer: from, VerifyOnly: verb == "verify"}
			for topic := range strings.SplitSeq(cmp.Or(args["to"], "t"), ",") {
				req.Partitions = append(req.Partitions, protocol.TopicPartition{Topic: topic})
			}
			m.Add(st, req, reply)
		case "commit", "abort":
			version := int16(must(strconv.Atoi(cmp.Or(args["version"], "2"))))
			m.End(st, EndRequest{ID: "x", Producer: from, Commit: verb == "commit", Version: version, FreshID: freshID}, reply)
		default:
			panic("unknown command " + verb)
		}
	})
}
