package group

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig/golden"
)

// TestScenarios plays each file in testdata. A line is a comment, a command, or, if indented, what the command
// before it must cause. A command is a verb, mostly a client's name, and key=value pairs. Clients remember
// their member id and generation, as real ones do. Sessions last 10s and rebalances 30s.
func TestScenarios(t *testing.T) { golden.Run(t, play) }

type client struct {
	Identity
	generation int32
}

type scenario struct {
	*world
	clients map[string]*client
	out     strings.Builder
}

func play(script string) string {
	s := &scenario{world: newWorld(), clients: map[string]*client{}}
	s.onWrite = s.printRecord
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		s.out.WriteString(line)
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			name, args := "", arguments{}
			for _, word := range words[1:] {
				if key, value, ok := strings.Cut(word, "="); ok {
					args[key] = value
				} else {
					name = word
				}
			}
			s.do(words[0], name, args)
		}
	}
	return s.out.String()
}

type arguments map[string]string

func (a arguments) text(key, def string) string {
	if value, ok := a[key]; ok {
		return value
	}
	return def
}

func (a arguments) number(key string, def int) int {
	return must(strconv.Atoi(a.text(key, strconv.Itoa(def))))
}

func (a arguments) duration(key, def string) time.Duration {
	return must(time.ParseDuration(a.text(key, def)))
}

func (a arguments) topicID() protocol.UUID { return protocol.UUID{byte(a.number("topic-id", 1))} }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func outcome(err error) string {
	if kind, ok := errors.AsType[*kerr.Error](err); ok {
		return kind.Message
	}
	return "ok"
}

func firstOutcome(errs []error, err error) string {
	if err == nil {
		err = errs[0]
	}
	return outcome(err)
}

func (s *scenario) print(format string, args ...any) { fmt.Fprintf(&s.out, "  "+format+"\n", args...) }

func (s *scenario) say(st *step, text string) {
	coordinator.Reply[string](func(text string) { s.print("%s", text) }).Send(st, text)
}

func (s *scenario) printRecord(record coordinator.Record) {
	var key kmsg.OffsetCommitKey
	var value kmsg.GroupMetadataValue
	switch isOffset := key.ReadFrom(record.Key) == nil; {
	case record.Marker != nil:
		s.print("log: marker")
	case s.printConsumerRecord(record):
	case record.Producer != nil:
		s.print("log: pending offset in %s", key.Topic)
	case isOffset && record.Value == nil:
		s.print("log: delete offset in %s", key.Topic)
	case isOffset:
		s.print("log: offset in %s", key.Topic)
	case value.ReadFrom(record.Value) == nil:
		s.print("log: generation %d, %d members", value.Generation, len(value.Members))
	default:
		s.print("log: delete group")
	}
}

func (s *scenario) do(verb, name string, args arguments) {
	switch verb {
	case "sleep":
		s.sleep(must(time.ParseDuration(name)))
	case "idle": // a shorthand: the client only sends heartbeats, twice an hour
		for range 2 * args.number("hours", 1) {
			s.sleep(30 * time.Minute)
			c := s.clients[name]
			s.run(func(m *Machine, st *step) { _ = m.Heartbeat(st, "g", c.Identity, c.generation) })
		}
	case "topic":
		s.setTopic(name, args)
	case "configure":
		s.configure(args)
	case "failover":
		s.settings.MaxSize = args.number("max-size", s.settings.MaxSize)
		s.failOver()
	case "settle": // a shorthand: these clients join and sync, in silence
		before := s.out.String()
		names := strings.Split(name, ",")
		for _, name := range names {
			s.do("join", name, arguments{"version": "3", "instance": args[name], "type": args.text("type", "consumer")})
		}
		s.sleep(s.settings.InitialRebalanceDelay)
		for _, name := range names {
			s.do("sync", name, nil)
		}
		s.out.Reset()
		s.out.WriteString(before)
	default:
		s.run(func(m *Machine, st *step) { s.request(m, st, verb, name, args) })
	}
}

func (s *scenario) request(m *Machine, st *step, verb, name string, args arguments) {
	if s.clients[name] == nil {
		s.clients[name] = &client{generation: -1}
	}
	c := s.clients[name]
	if args["instance"] != "" {
		c.InstanceID = new(args["instance"])
	}
	who := Identity{args.text("id", c.MemberID), c.InstanceID}
	generation := int32(args.number("generation", int(c.generation)))
	say := func(text string) { s.say(st, text) }
	switch verb {
	case "join":
		req := joinRequest(name, who, args)
		if owned, ok := args["holds"]; ok {
			req.Protocols[0].Metadata = s.cooperativeMetadata(s.parsePartitions(owned))
		}
		m.Join(st, req, func(r JoinResult) { s.joined(name, r) })
	case "beat":
		s.beat(m, st, name, args)
	case "sync":
		req := &SyncRequest{Group: "g", Identity: who, Generation: generation, Assignments: map[string][]byte{}}
		if protocol, ok := args["protocol"]; ok {
			req.Protocol = &protocol
		}
		for other, assignment := range args {
			if s.clients[other] != nil {
				req.Assignments[s.clients[other].MemberID] = []byte(assignment)
				if strings.HasPrefix(assignment, "t0") {
					req.Assignments[s.clients[other].MemberID] = s.encodeAssignment(s.parsePartitions(assignment))
				}
			}
		}
		m.Sync(st, req, func(r SyncResult) {
			if assigned, ok := readAssignment(r.Assignment, s.cluster); ok && len(r.Assignment) > 0 {
				s.print("%s synced: ok %s", name, s.format(assigned))
			} else {
				s.print("%s synced: %s %q", name, outcome(r.Err), r.Assignment)
			}
		})
	case "heartbeat":
		say(outcome(m.Heartbeat(st, "g", who, generation)))
	case "leave":
		say(firstOutcome(m.Leave(st, "g", []Identity{who}), nil))
	case "end":
		m.EndTransaction(st, batch.Marker{ProducerID: int64(args.number("producer", 0)), Commit: args["with"] == "commit"})
	case "commit":
		var producer *batch.Producer
		if id := args.number("producer", 0); id > 0 {
			producer = &batch.Producer{ID: int64(id)}
		}
		say(firstOutcome(m.Commit(st, &CommitRequest{
			Producer: producer,
			Group:    "g", Identity: who, Generation: generation, RetentionMs: int64(args.number("retention-ms", -1)),
			Commits: []Commit{{args.partition(), args.topicID(), Offset{int64(args.number("offset", 0)), -1, args["metadata"]}, -1}},
		})))
	case "fetch":
		text := fmt.Sprint(m.Offset("g", args.partition(), args.topicID()).Offset)
		if m.IsPending("g", args.partition()) {
			text += ", unstable"
		}
		say(text)
	case "delete-offset":
		say(firstOutcome(m.DeleteOffsets(st, "g", []protocol.TopicPartition{args.partition()})))
	case "delete-topic":
		m.TopicsDeleted(st, map[string]protocol.UUID{args.partition().Topic: args.topicID()})
	case "delete-group":
		say(outcome(m.Delete(st, "g")))
	case "describe":
		text := "no group"
		if d, err := m.DescribeConsumer("g"); err == nil {
			text = s.describeConsumers(d)
		}
		if d := m.Describe("g"); d != nil {
			text = string(d.State)
			for _, member := range d.Members {
				text += " " + member.MemberID
			}
		}
		say(text)
	default:
		panic("unknown command " + verb)
	}
}

func joinRequest(name string, who Identity, args arguments) *JoinRequest {
	version := args.number("version", 9)
	req := &JoinRequest{
		Group: "g", Identity: who, ClientID: name, ProtocolType: args.text("type", "consumer"),
		SessionTimeout: args.duration("session", "10s"), RebalanceTimeout: args.duration("rebalance", "30s"),
		CanRetryWithID: version >= 4, CanSkipAssignment: version >= 9,
	}
	for _, protocol := range strings.FieldsFunc(args.text("protocols", "range"), func(r rune) bool { return r == ',' }) {
		req.Protocols = append(req.Protocols, Protocol{protocol, append(subscriptionTo(args.text("topic", "t")), args["owns"]...)})
	}
	return req
}

func (s *scenario) joined(name string, r JoinResult) {
	c := s.clients[name]
	c.MemberID = cmp.Or(r.MemberID, c.MemberID)
	if r.Err != nil {
		s.print("%s joined: %s %q", name, outcome(r.Err), r.MemberID)
		return
	}
	c.generation = r.Generation
	text := fmt.Sprintf("%s joined: %s, generation %d, %s, led by %s", name, r.MemberID, r.Generation, r.Protocol, r.Leader)
	if r.SkipAssignment {
		text += ", skips assignment"
	} else if len(r.Members) > 0 {
		text += fmt.Sprintf(", assigns to %d", len(r.Members))
	}
	s.print("%s", text)
}
