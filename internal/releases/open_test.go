package releases

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestTheDataOfEachReleaseOpensWhole(t *testing.T) {
	names, err := filepath.Glob("testdata/*.zip")
	if err != nil || len(names) == 0 {
		t.Fatalf("no release is kept: %v", err)
	}
	for _, name := range names {
		archive, err := os.ReadFile(name)
		must(t, err)
		t.Run(filepath.Base(name), func(t *testing.T) { checkRelease(t, archive) })
	}
}

func checkRelease(t *testing.T, archive []byte) {
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	must(t, err)
	// After a crash a node reads what it would otherwise take on trust.
	for _, stop := range []string{"clean", "crash"} {
		t.Run(stop, func(t *testing.T) {
			t.Chdir(t.TempDir())
			must(t, os.CopyFS(".", files))
			if stop == "crash" {
				must(t, errors.Join(os.Remove("main/clean.stop"), os.Truncate("main/checkpoints", 0)))
			}
			s := start(t, "main")
			s.checkTopics()
			s.checkGroups()
			s.checkAccess()
			s.checkTransactions()
			s.checkLink(start(t, "source"))
			s.tool("cluster status")
		})
	}
}

// pairs prints records as offset:key=value.
func pairs(records []*kgo.Record) string {
	var all []string
	for _, r := range records {
		text := fmt.Sprintf("%d:%s", r.Offset, r.Key)
		if r.Value != nil {
			text += "=" + string(r.Value)
		}
		all = append(all, text)
	}
	return strings.Join(all, " ")
}

func (s *site) expectRecords(records []*kgo.Record, want string) {
	s.t.Helper()
	if got := pairs(records); got != want {
		s.t.Errorf("got the records %q, want %q", got, want)
	}
}

func (s *site) expectOutput(line, pattern string) {
	s.t.Helper()
	if out := s.tool(line); !regexp.MustCompile(pattern).MatchString(out) {
		s.t.Errorf("klamm %s: %q is not in: %s", line, pattern, out)
	}
}

func (s *site) checkTopics() {
	s.expectOutput("topics --list --exclude-internal", `^compacted east\.orders gzip lz4 none snappy transactions trimmed unwritten zstd$`)
	for codec, topic := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		records := s.read(topic, fmt.Sprint(samples-1))
		for offset, r := range records {
			want := sample(topic, offset)
			if r.Offset != int64(offset) || !bytes.Equal(r.Key, want.Key) || !bytes.Equal(r.Value, want.Value) || !r.Timestamp.Equal(want.Timestamp) ||
				!reflect.DeepEqual(r.Headers, want.Headers) || int(r.Attrs.CompressionType()) != codec {
				s.t.Fatalf("%s has at offset %d: %+v", topic, offset, r)
			}
		}
		found, err := s.admin.ListOffsetsAfterMilli(rig.Context(s.t), sample(topic, 45).Timestamp.UnixMilli(), topic)
		if err != nil || found[topic][0].Offset != 45 {
			s.t.Errorf("a lookup by time in %s finds %+v: %v", topic, found, err)
		}
	}
	s.expectRecords(s.read("compacted", "end"), "2:c=1 3:a=2 4:b 5:end=1")
	s.write(s.client(), "trimmed", "d=4")
	s.expectRecords(s.read("trimmed", "d"), "2:c=3 3:d=4")
	s.expectOutput("topics --describe --topic unwritten", "PartitionCount: 3 .*deletion.protection=true")
	s.expectOutput("configs --describe --entity-type brokers --entity-default", "message.max.bytes=2000000")
}

func (s *site) checkGroups() {
	for group, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		s.expectOutput("consumer-groups --list --type "+group, "(?i) "+group+" "+group+"$")
		client := s.client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics("gzip"))...)
		if records := client.PollRecords(rig.Context(s.t), 1).Records(); len(records) != 1 || records[0].Offset != 7 {
			s.t.Errorf("group %s goes on with %s, not at offset 7", group, pairs(records))
		}
		client.Close()
	}
	s.expectOutput("configs --describe --entity-type groups --entity-name consumer", "consumer.session.timeout.ms=50000")
}

func (s *site) checkAccess() {
	for _, login := range []sasl.Mechanism{scram.Auth{User: "ann", Pass: "tea"}.AsSha256Mechanism(), scram.Auth{User: "ann", Pass: "cake"}.AsSha512Mechanism()} {
		for topic, want := range map[string]error{"gzip": nil, "zstd": kerr.TopicAuthorizationFailed} {
			client := s.client(kgo.SASL(login), kgo.ConsumeTopics(topic))
			if err := client.PollRecords(rig.Context(s.t), 1).Err(); !errors.Is(err, want) {
				s.t.Errorf("ann reads %s with %s: got %v, want %v", topic, login.Name(), err, want)
			}
			client.Close()
		}
	}
	s.expectOutput("configs --describe --user ann", "producer_byte_rate=1000000")
}

// By the clock, the transaction is still open or has timed out. Either way the coordinator must know its producer and
// its partition, for only the coordinator's marker lets a reader past it.
func (s *site) checkTransactions() {
	ctx, written := rig.Context(s.t), s.read("transactions", "open")
	s.expectRecords(written, "0:committed=1 2:aborted=1 4:open=1")
	successor := s.client(kgo.TransactionalID("shop"))
	must(s.t, successor.BeginTransaction())
	if id, _, err := successor.ProducerID(ctx); err != nil || id != written[2].ProducerID {
		s.t.Errorf("the transactional id has producer id %d, not %d: %v", id, written[2].ProducerID, err)
	}
	s.write(successor, "transactions", "next=1")
	must(s.t, successor.EndTransaction(ctx, kgo.TryCommit))
	s.expectRecords(s.read("transactions", "next", kgo.FetchIsolationLevel(kgo.ReadCommitted())), "0:committed=1 6:next=1")
}

func (s *site) checkLink(source *site) {
	s.expectOutput("link status east", "east is paused.* 5000000 bytes a second")
	if err := s.client().ProduceSync(rig.Context(s.t), &kgo.Record{Topic: "east.orders"}).FirstErr(); !errors.Is(err, kerr.PolicyViolation) {
		s.t.Errorf("a write to the mirror: %v", err)
	}
	source.write(source.client(), "orders", "c=3")
	s.tool("link alter east --source " + source.Addr())
	s.tool("link resume east")
	s.expectRecords(s.read("east.orders", "c"), "0:a=1 1:b=2 2:c=3")
}
