package oracle

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// side is one cluster of a pair, as a script sees it. It sets the version of each request that it sends.
type side struct {
	t       *testing.T
	pair    *pair
	cluster *rig.Processes

	broker  int // the one that requests go to
	conns   map[int]*rig.Conn
	pinned  map[kmsg.Key]int16
	aliases *aliases
	steps   []step
}

func newSide(t *testing.T, p *pair, cluster *rig.Processes) *side {
	return &side{t: t, pair: p, cluster: cluster, broker: 1, conns: map[int]*rig.Conn{}, pinned: map[kmsg.Key]int16{}, aliases: newAliases(cluster)}
}

func (s *side) play(script func(s *side)) {
	finished := false
	defer func() {
		if !finished {
			s.t.Logf("the script stopped after %d steps; on Kafka: %t", len(s.steps), s.isKafka())
		}
	}()
	script(s)
	finished = true
}

func (s *side) isKafka() bool { return s.cluster == s.pair.kafka }

// address returns where the present broker listens.
func (s *side) address() string { return s.cluster.Node(s.broker).Address }

// via sends the requests that follow to this broker.
func (s *side) via(broker int32) *side {
	s.broker = int(broker)
	return s
}

// pin sends the requests of a key that follow at this version, and not at the newest that both serve.
func (s *side) pin(key kmsg.Key, version int16) { s.pinned[key] = version }

func (s *side) conn() *rig.Conn {
	if s.conns[s.broker] == nil {
		s.conns[s.broker] = rig.Dial(s.t, s.address())
	}
	return s.conns[s.broker]
}

var notInNames = regexp.MustCompile(`[^a-zA-Z0-9-]`)

// name returns a name for a topic or a group that no other test uses. In the paths of fields it shows as the suffix alone.
func (s *side) name(suffix string) string {
	name := notInNames.ReplaceAllString(s.t.Name(), "-") + "-" + suffix
	s.aliases.names[name] = suffix
	return name
}

func (s *side) versioned(req kmsg.Request) kmsg.Request {
	key := kmsg.Key(req.Key())
	version, ok := s.pinned[key]
	if shared := s.pair.shared[key]; !ok && len(shared) > 0 {
		version = shared[len(shared)-1]
	}
	req.SetVersion(version)
	return req
}

// ask sends a request whose answer is not compared, and which must have one.
func (s *side) ask(req kmsg.Request) kmsg.Response {
	s.t.Helper()
	return rig.Ask[kmsg.Response](s.conn(), s.versioned(req))
}

// check sends a request and makes its answer a step. A closed connection is an answer too, for which it returns nil.
func (s *side) check(label string, req kmsg.Request, rules ...rule) kmsg.Response {
	s.t.Helper()
	resp, err := s.conn().Try(s.versioned(req))
	return s.noteReply(label, req, resp, err, rules)
}

// later is check for a request that waits for others. It goes on a connection of its own, and becomes a step when the
// returned function is called.
func (s *side) later(label string, req kmsg.Request) func() kmsg.Response {
	conn, req, done := rig.Dial(s.t, s.address()), s.versioned(req), make(chan struct{})
	var resp kmsg.Response
	var err error
	go func() {
		defer close(done)
		resp, err = conn.Try(req)
	}()
	s.t.Cleanup(func() { <-done })
	return func() kmsg.Response {
		<-done
		return s.noteReply(label, req, resp, err, nil)
	}
}

func (s *side) noteReply(label string, req kmsg.Request, resp kmsg.Response, err error, rules []rule) kmsg.Response {
	s.t.Helper()
	sentVersions.Store(keyVersion{kmsg.Key(req.Key()), req.GetVersion()}, true)
	label = fmt.Sprintf("%s (%s v%d)", label, kmsg.NameForKey(req.Key()), req.GetVersion())
	switch {
	case err == nil:
		s.note(label, resp, rules...)
	case isClosed(err):
		s.note(label, struct{ Closed bool }{true}, rules...)
	default:
		s.t.Fatalf("%s: %v", label, err)
	}
	return resp
}

// note makes any value a step.
func (s *side) note(label string, value any, rules ...rule) {
	fields := s.aliases.flatten(value)
	if os.Getenv("ORACLE_TRACE") != "" && s.isKafka() {
		s.t.Logf("Kafka: %s: %v", label, fields)
	}
	s.steps = append(s.steps, step{label: label, fields: fields, rules: rules})
}

// await repeats a request until each pattern matches some field of its answer, written as "path=value". Kafka
// answers many changes before they show.
func (s *side) await(req kmsg.Request, patterns ...string) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		fields := s.aliases.scratch().flatten(s.ask(req))
		for _, pattern := range patterns {
			if !anyMatches(fields, regexp.MustCompile(pattern)) {
				return fmt.Errorf("nothing matches %s in %v", pattern, fields)
			}
		}
		return nil
	})
}

func isClosed(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

func anyMatches(fields map[string]string, pattern *regexp.Regexp) bool {
	for path, value := range fields {
		if pattern.MatchString(path + "=" + value) {
			return true
		}
	}
	return false
}

// topic is what requests name a topic by, in old versions and in new.
type topic struct {
	name string
	id   [16]byte
}

// missing is a topic that does not exist.
var missing = topic{name: "missing", id: [16]byte{15: 0xff}}

// create makes a topic, named by name(spec.Name), and waits until it is served.
func (s *side) create(spec rig.Topic) topic {
	s.t.Helper()
	suffix := spec.Name
	spec.Name = s.name(suffix)
	created := topic{name: spec.Name, id: s.conn().Create(spec)}
	s.aliases.ids[created.id] = suffix
	s.awaitTopic(created.name)
	return created
}

// awaitTopic waits until every broker knows a topic, and the leader of each partition serves it.
func (s *side) awaitTopic(name string) {
	s.t.Helper()
	defer s.via(int32(s.broker))
	for _, node := range s.cluster.Nodes {
		conn := s.via(int32(node.ID)).conn()
		rig.Eventually(s.t, func() error {
			partitions := conn.Describe(name)
			if len(partitions) == 0 {
				return fmt.Errorf("broker %d does not know %s", node.ID, name)
			}
			var err error
			for _, p := range partitions {
				if int(p.LeaderID) == node.ID {
					err = errors.Join(err, kerr.ErrorForCode(conn.ListOffset(name, p.Partition, -1).ErrorCode))
				}
			}
			return err
		})
	}
}
