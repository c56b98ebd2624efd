// Package releases holds a data directory of each release, and checks that this build opens them all, whole. It runs
// nodes through the public Go API, and reaches them only as a client and with the tools.
//
// What is stored in testdata, and what is expected of it, never changes. A later release adds what is new, and checks
// that only in the directories that have it.
package releases

import (
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-io/klamm"
	"github.com/klamm-io/klamm/internal/cli"
	"github.com/klamm-io/klamm/internal/rig"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"klamm": func() { os.Exit(cli.Main(os.Args)) }})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is a cluster of one, started from NAME.properties in the working directory.
type site struct {
	*klamm.Node
	t     *testing.T
	admin *kadm.Client
}

func start(t *testing.T, name string) *site {
	t.Helper()
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	node, err := klamm.Start(rig.Context(t), klamm.Config{File: name + ".properties", Logger: logger})
	must(t, err)
	t.Cleanup(func() { must(t, node.Stop()) })
	s := &site{Node: node, t: t}
	s.admin = kadm.NewClient(s.client())
	return s
}

// client returns a super user's, unless an option logs in as another.
func (s *site) client(options ...kgo.Opt) *kgo.Client {
	return rig.NewClient(s.t, []string{s.Addr()}, append(options, kgo.SASL(plain.Auth{User: "admin", Pass: "admin"}.AsMechanism()))...)
}

// tool runs one whose arguments hold no spaces, and returns its output with one space between the words.
func (s *site) tool(line string) string {
	s.t.Helper()
	cmd := exec.CommandContext(rig.Context(s.t), "klamm", strings.Fields(line+" --command-config admin.properties --bootstrap-server "+s.Addr())...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("klamm %s: %v\n%s", line, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// write takes records as key=value. One without a value is a tombstone.
func (s *site) write(client *kgo.Client, topic string, pairs ...string) {
	s.t.Helper()
	var records []*kgo.Record
	for _, pair := range pairs {
		r := &kgo.Record{Topic: topic}
		key, value, hasValue := strings.Cut(pair, "=")
		if r.Key = []byte(key); hasValue {
			r.Value = []byte(value)
		}
		records = append(records, r)
	}
	must(s.t, client.ProduceSync(rig.Context(s.t), records...).FirstErr())
}

// read returns the records of a topic's first partition, up to the one whose key is last.
func (s *site) read(topic, last string, options ...kgo.Opt) (records []*kgo.Record) {
	s.t.Helper()
	client := s.client(append(options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))...)
	defer client.Close()
	for ctx := rig.Context(s.t); ; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			s.t.Fatalf("reading %s after %d records: %v", topic, len(records), err)
		}
		for _, r := range fetches.Records() {
			if records = append(records, r); string(r.Key) == last {
				return records
			}
		}
	}
}
