package cli_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/rig/golden"
	"github.com/klamm-io/klamm/klammtest"
)

// The lines of the file that begin with "$" are run. Each that asks for JSON is followed by the fields that it printed.
func TestTheFieldsOfJSONAreThoseOfTheLastRelease(t *testing.T) {
	t.Parallel()
	cluster := klammtest.NewCluster(t, 4, klammtest.WithSettings(map[string]string{
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1", "broker.rack": "r",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
	}))
	keepBusy(t, cluster)
	dir, env := t.TempDir(), append(os.Environ(), "GORACE=atexit_sleep_ms=0", "KLAMM_BOOTSTRAP_SERVER="+cluster.Addr(1), "DIR="+cluster.Dir(1),
		"OTHER="+rig.NewFaultyFrom(t, 10, 1, nil).Address(1))
	golden.File(t, "testdata/json/fields.txt", func(script string) string {
		var text strings.Builder
		for line := range strings.Lines(script) {
			command, isCommand := strings.CutPrefix(line, "$ ")
			if !isCommand {
				continue
			}
			var notices bytes.Buffer
			shell := exec.CommandContext(rig.Context(t), "sh", "-c", command)
			shell.Dir, shell.Env, shell.Stderr = dir, env, &notices
			out, err := shell.Output()
			if err != nil {
				t.Fatalf("%s%v: %s", line, err, &notices)
			}
			if text.WriteString(line); strings.Contains(command, "--json") {
				for _, field := range fieldsOf(t, out) {
					fmt.Fprintln(&text, "   ", field)
				}
			}
		}
		return text.String()
	})
}

func TestEveryCommandThatPrintsJSONHasItsFieldsListed(t *testing.T) {
	commands, err := os.ReadFile("testdata/commands.txt")
	fields, fieldsErr := os.ReadFile("testdata/json/fields.txt")
	if err = errors.Join(err, fieldsErr); err != nil {
		t.Fatal(err)
	}
	var command string
	for line := range strings.Lines(string(commands)) {
		if name := regexp.MustCompile(`^klamm( [a-z-]+)*`).FindString(line); name != "" {
			command = name
		} else if strings.HasPrefix(line, "  --json ") && !regexp.MustCompile(command+" .*--json").Match(fields) {
			t.Errorf("%s is not run with --json", command)
		}
	}
}

// keepBusy leaves the topic orders with a record, an open transaction, and a group that has a member.
func keepBusy(t *testing.T, cluster *klammtest.Cluster) {
	conn := rig.Dial(t, cluster.Addr(1))
	conn.Create(rig.Topic{Name: "orders", Replicas: [][]int32{{1}, {1}, {1}, {1}}, Config: map[string]string{"retention.ms": "86400000"}})
	record := func() *kgo.Record {
		return &kgo.Record{Topic: "orders", Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}}
	}
	first := kgo.RecordPartitioner(kgo.ManualPartitioner())
	producer := rig.NewClient(t, cluster.Addrs(), first)
	transactor := rig.NewClient(t, cluster.Addrs(), first, kgo.TransactionalID("pay"), kgo.TransactionTimeout(15*time.Minute))
	consumer := rig.NewClient(t, cluster.Addrs(), kgo.ConsumerGroup("busy"), kgo.ConsumeTopics("orders"), kgo.InstanceID("one"))
	ctx := rig.Context(t)
	err := errors.Join(producer.ProduceSync(ctx, record()).FirstErr(), consumer.PollFetches(ctx).Err(), consumer.CommitUncommittedOffsets(ctx),
		transactor.BeginTransaction(), transactor.ProduceSync(ctx, record()).FirstErr())
	if err != nil {
		t.Fatal(err)
	}
}

// fieldsOf returns the path and the type of every value in some JSON documents, in order and once each.
func fieldsOf(t *testing.T, documents []byte) []string {
	fields := map[string]bool{}
	var visit func(path string, value any)
	visit = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, part := range value {
				visit(path+"."+key, part)
			}
		case []any:
			for _, part := range value {
				visit(path+"[]", part)
			}
			if len(value) == 0 {
				fields[path+"[]"] = true
			}
		default:
			fields[path+strings.NewReplacer("float64", "number", "<nil>", "null").Replace(fmt.Sprintf(" %T", value))] = true
		}
	}
	for decoder := json.NewDecoder(bytes.NewReader(documents)); ; {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return slices.Sorted(maps.Keys(fields))
		} else if err != nil {
			t.Fatalf("%v in %s", err, documents)
		}
		visit("", document)
	}
}
