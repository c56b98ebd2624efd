package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// site is a cluster, as a test of mirrors sees it.
type site struct {
	*klammtest.Cluster
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
	// producing holds more lines for the producer.properties of a mirror to this site.
	producing string
}

func newSites(t *testing.T, pairs ...string) (a, b *site) {
	t.Parallel()
	settings := map[string]string{"group.min.session.timeout.ms": "500"}
	for pair := range slices.Chunk(pairs, 2) {
		settings[pair[0]] = pair[1]
	}
	return newSite(t, 1, settings), newSite(t, 1, settings)
}

func newSite(t *testing.T, brokers int, settings map[string]string) *site {
	cluster := klammtest.NewCluster(t, brokers, klammtest.WithSettings(settings))
	client := rig.NewClient(t, cluster.Addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	return &site{Cluster: cluster, t: t, client: client, admin: kadm.NewClient(client)}
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) create(topic rig.Topic) { rig.Dial(s.t, s.Addr(1)).Create(topic) }

func numbers(from, to int) (values []string) {
	for i := from; i < to; i++ {
		values = append(values, strconv.Itoa(i))
	}
	return values
}

func (s *site) write(topic string, partition int32, values ...string) {
	s.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)})
	}
	s.must(s.client.ProduceSync(rig.Context(s.t), records...).FirstErr())
}

func (s *site) deleteBefore(topic string, offset int64) {
	var deleted kadm.Offsets
	deleted.AddOffset(topic, 0, offset, -1)
	_, err := s.admin.DeleteRecords(rig.Context(s.t), deleted)
	s.must(err)
}

// read returns the first records of a partition that a consumer of committed records gets from an offset on.
func (s *site) read(topic string, partition int32, from int64, count int) (records []*kgo.Record) {
	s.t.Helper()
	consumer := rig.NewClient(s.t, s.Addrs(), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().At(from)}}))
	defer consumer.Close()
	for ctx := rig.Context(s.t); len(records) < count; {
		if records = append(records, consumer.PollFetches(ctx).Records()...); ctx.Err() != nil {
			s.t.Fatalf("%s-%d has %d records of %d", topic, partition, len(records), count)
		}
	}
	return records[:count]
}

func (s *site) expect(topic string, partition int32, want ...string) {
	s.t.Helper()
	for i, r := range s.read(topic, partition, 0, len(want)) {
		if string(r.Value) != want[i] {
			s.t.Fatalf("record %d of %s-%d is %q, want %q", i, topic, partition, r.Value, want[i])
		}
	}
}

// running is a mirror-maker.
type running struct {
	*exec.Cmd
	log string
}

func (r running) output() string {
	out, _ := os.ReadFile(r.log)
	return string(out)
}

func (r running) awaitOutput(t *testing.T, text string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if !strings.Contains(r.output(), text) {
			return fmt.Errorf("the mirror has not printed %q", text)
		}
		return nil
	})
}

func (r running) metrics(t *testing.T) string {
	return rig.NewWeb(t, regexp.MustCompile(`http://[^/]+`).FindString(r.output())).Get("/metrics").Body
}

func (r running) kill() { _, _ = r.Process.Kill(), r.Wait() }

func (s *site) mirrorTo(destination *site, args ...string) running {
	dir := s.t.TempDir()
	source, target := filepath.Join(dir, "consumer.properties"), filepath.Join(dir, "producer.properties")
	s.must(os.WriteFile(source, []byte("session.timeout.ms=1500\nheartbeat.interval.ms=100\nfetch.max.wait.ms=50\nbootstrap.servers="+s.Addr(1)), 0o600))
	s.must(os.WriteFile(target, []byte(destination.producing+"compression.type=zstd\nbootstrap.servers="+destination.Addr(1)), 0o600))
	r := running{klamm(append([]string{"mirror-maker", "--consumer.config", source, "--producer.config", target}, args...)...), filepath.Join(dir, "log")}
	log, err := os.Create(r.log)
	s.must(err)
	defer log.Close()
	r.Stderr, r.Env = log, append(r.Env, "GOMAXPROCS=1") // so that a callback which nobody waits for comes late
	s.must(r.Start())
	s.t.Cleanup(func() {
		if r.kill(); s.t.Failed() || strings.Contains(r.output(), "DATA RACE") {
			s.t.Errorf("the mirror printed:\n%s", r.output())
		}
	})
	return r
}

func TestAMirrorCopiesTopicsWholeAndGoesOnWhereItStopped(t *testing.T) {
	a, b := newSites(t)
	a.create(rig.Topic{Name: "orders", Partitions: 3, Config: map[string]string{"retention.ms": "-1", "deletion.protection": "true"}})
	a.create(rig.Topic{Name: "other"})
	whole := &kgo.Record{Topic: "orders", Partition: 2, Key: []byte("k"), Timestamp: time.UnixMilli(12345), Headers: []kgo.RecordHeader{{Key: "h"}}}
	a.must(a.client.ProduceSync(rig.Context(t), whole).FirstErr())
	transactor := rig.NewClient(t, a.Addrs(), kgo.TransactionalID("x"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for value, outcome := range map[string]kgo.TransactionEndTry{"aborted": kgo.TryAbort, "committed": kgo.TryCommit} {
		a.must(transactor.BeginTransaction())
		a.must(transactor.ProduceSync(rig.Context(t), &kgo.Record{Topic: "orders", Value: []byte(value)}).FirstErr())
		a.must(transactor.EndTransaction(rig.Context(t), outcome))
	}
	args := []string{"--whitelist", "orders,new.*", "--new.consumer", "--num.streams=2", "--metrics-listener", "127.0.0.1:0"}
	mirror := a.mirrorTo(b, args...)
	b.expect("orders", 0, "committed")
	if r := b.read("orders", 2, 0, 1)[0]; string(r.Key) != "k" || r.Value != nil || r.Timestamp.UnixMilli() != 12345 ||
		len(r.Headers) != 2 || r.Headers[0].Key != "h" || !strings.HasSuffix(string(r.Headers[1].Value), "/2/0") {
		t.Fatalf("the copy is %+v", r)
	}
	if out, _ := klamm("topics", "--describe", "--bootstrap-server", b.Addr(1)).Output(); !regexp.MustCompile(`orders.*PartitionCount: 3.*Configs: retention.ms=-1\n`).Match(out) ||
		strings.Contains(string(out), "other") {
		t.Fatalf("the destination has:\n%s", out)
	}

	a.create(rig.Topic{Name: "new"})
	b.Stop(1)
	a.write("new", 0, "first")
	a.write("orders", 0, strings.Repeat("while it was down", 100))
	b.Start(1)
	b.expect("new", 0, "first")
	rig.Eventually(t, func() error {
		if page := mirror.metrics(t); !strings.Contains(page, "klamm_mirror_maker_records_total 4\n") {
			return errors.New(page)
		}
		return nil
	})
	if batches := rig.Dial(t, b.Addr(1)).Fetch(rig.FetchRequest("orders", 1)).RecordBatches; len(batches) > 500 {
		t.Errorf("a batch of %d bytes is not compressed", len(batches))
	}

	a.must(errors.Join(mirror.Process.Signal(os.Interrupt), mirror.Wait()))
	a.write("new", 0, "second")
	a.mirrorTo(b, args...)
	b.expect("new", 0, "first", "second")
}

func TestMirroringOneNameBothWaysNeverLoops(t *testing.T) {
	a, b := newSites(t)
	a.create(rig.Topic{Name: "t"})
	a.write("t", 0, "from a")
	a.mirrorTo(b, "--include", "*")
	b.expect("t", 0, "from a")
	b.write("t", 0, "from b")
	b.mirrorTo(a, "--include", "*")
	a.expect("t", 0, "from a", "from b")
	a.write("t", 0, "last")
	b.expect("t", 0, "from a", "from b", "last")

	self := a.mirrorTo(a, "--include", "*")
	if self.Wait() == nil || !strings.Contains(self.output(), "are both cluster") {
		t.Fatalf("a mirror onto itself printed: %s", self.output())
	}
}

func TestAKilledMirrorLosesNothingAndOnRequestRepeatsNothing(t *testing.T) {
	for _, flags := range [][]string{{"--exactly-once", "--offset.commit.interval.ms=20"}, nil} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			a, b := newSites(t)
			a.create(rig.Topic{Name: "t"})
			const rounds, each = 3, 2000
			for round := range rounds {
				conn := rig.Dial(t, b.Addr(1))
				before := max(0, conn.ListOffset("t", 0, -1).Offset) + 1 // an abort takes an offset too
				mirror := a.mirrorTo(b, append(flags, "--include", "t")...)
				a.write("t", 0, numbers(round*each, (round+1)*each)...)
				rig.Eventually(t, func() error { // stored, whether or not committed
					if conn.ListOffset("t", 0, -1).Offset <= before {
						return errors.New("nothing new is copied")
					}
					return nil
				})
				mirror.kill()
			}
			a.write("t", 0, "end")
			a.mirrorTo(b, append(flags, "--include", "t")...)
			var got []string
			consumer, ctx := rig.NewClient(t, b.Addrs(), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), rig.Context(t)
			for !slices.Contains(got, "end") {
				consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
				b.must(ctx.Err())
			}
			want := append(numbers(0, rounds*each), "end")
			if flags == nil && len(got) > len(want) {
				got = got[len(got)-len(want):] // nothing was committed, so the last run began again
			}
			if !slices.Equal(got, want) {
				t.Fatalf("the copy has %d records, want %d", len(got), len(want))
			}
		})
	}
}

func TestARefusedRecordStopsTheMirrorUnlessItMayBeDropped(t *testing.T) {
	a, b := newSites(t)
	a.create(rig.Topic{Name: "t"})
	b.create(rig.Topic{Name: "t", Config: map[string]string{"max.message.bytes": "1000"}})
	a.write("t", 0, strings.Repeat("x", 2000))
	if strict := a.mirrorTo(b, "--include", "t"); strict.Wait() == nil || !strings.Contains(strict.output(), "did not store offset 0 of t-0") {
		t.Fatalf("it printed: %s", strict.output())
	}
	a.write("t", 0, "small")
	lenient := a.mirrorTo(b, "--include", "t", "--abort.on.send.failure", "false")
	b.expect("t", 0, "small")
	lenient.awaitOutput(t, "did not store offset 0 of t-0")
}

func TestOnlyTheRecordThatABrokerRefusesIsDropped(t *testing.T) {
	a, b := newSites(t)
	a.create(rig.Topic{Name: "t"})
	b.create(rig.Topic{Name: "t", Config: map[string]string{"cleanup.policy": "compact", "max.message.bytes": "1000"}})
	var records []*kgo.Record
	for _, value := range numbers(0, 40) {
		records = append(records, &kgo.Record{Topic: "t", Key: []byte(value), Value: []byte(value)})
	}
	records[5].Key = nil
	a.must(a.client.ProduceSync(rig.Context(t), records...).FirstErr())
	mirror := a.mirrorTo(b, "--include", "t", "--abort.on.send.failure", "false")
	if b.expect("t", 0, slices.Delete(numbers(0, 40), 5, 6)...); strings.Count(mirror.output(), "did not store offset") != 1 {
		t.Fatalf("it printed: %s", mirror.output())
	}
}

func TestAMirrorCommitsNothingPastRecordsThatItsProducerRefusesAtOnce(t *testing.T) {
	a, b := newSites(t)
	a.create(rig.Topic{Name: "t"})
	a.write("t", 0, slices.Repeat([]string{strings.Repeat("x", 200)}, 3000)...)
	b.producing = "buffer.memory=100\n"
	mirror := a.mirrorTo(b, "--include", "t", "--offset.commit.interval.ms=1")
	if mirror.Wait() == nil || !strings.Contains(mirror.output(), "did not store offset 0 of t-0") {
		t.Fatalf("it printed: %s", mirror.output())
	}
	b.producing = ""
	a.write("t", 0, "last")
	a.mirrorTo(b, "--include", "t")
	b.expect("t", 0, strings.Repeat("x", 200))
}

func TestAMirrorSaysWhatTheSourceDeletedBeforeItWasCopied(t *testing.T) {
	for _, flags := range [][]string{{"--exactly-once", "--offset.commit.interval.ms=20", "--include", "t"}, {"--include", "t"}} {
		t.Run(flags[0], func(t *testing.T) {
			a, b := newSites(t)
			a.create(rig.Topic{Name: "t"})
			a.write("t", 0, "0")
			mirror := a.mirrorTo(b, flags...)
			b.expect("t", 0, "0")
			a.must(errors.Join(mirror.Process.Signal(os.Interrupt), mirror.Wait()))
			a.write("t", 0, "1", "2", "3")
			a.deleteBefore("t", 3)
			mirror = a.mirrorTo(b, flags...)
			if b.expect("t", 0, "0", "3"); !strings.Contains(mirror.output(), "offsets 1 to 2 of t-0 were deleted at the source") {
				t.Fatalf("it printed: %s", mirror.output())
			}
		})
	}
}

func TestAMirrorForgetsTheLagOfADeletedTopic(t *testing.T) {
	a, b := newSites(t)
	a.create(rig.Topic{Name: "t"})
	a.write("t", 0, "only")
	mirror := a.mirrorTo(b, "--include", "t", "--exactly-once", "--offset.commit.interval.ms=20", "--metrics-listener", "127.0.0.1:0")
	if b.expect("t", 0, "only"); !strings.Contains(mirror.metrics(t), `lag_records{topic="t"} 0`) {
		t.Fatal(mirror.metrics(t))
	}
	_, err := a.admin.DeleteTopic(rig.Context(t), "t")
	a.must(err)
	rig.Eventually(t, func() error {
		if page := mirror.metrics(t); strings.Contains(page, `{topic="t"}`) {
			return errors.New(page)
		}
		return nil
	})
}

func TestGroupsResumeAtTheDestinationOnTheirExactRecord(t *testing.T) {
	a, b := newSites(t)
	a.create(rig.Topic{Name: "t"})
	for from := 0; from < 3000; from += 100 {
		a.write("t", 0, numbers(from, from+100)...)
	}
	a.deleteBefore("t", 250)
	commit := func(s *site, group string, offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset("t", 0, offset, -1)
		s.must(s.admin.CommitAllOffsets(rig.Context(t), group, offsets))
	}
	awaitNext := func(group, want string) {
		t.Helper()
		rig.Eventually(t, func() error {
			offsets, _ := b.admin.FetchOffsets(rig.Context(t), group)
			if at, ok := offsets.Lookup("t", 0); !ok || string(b.read("t", 0, at.At, 1)[0].Value) != want {
				return fmt.Errorf("%s is at %d, which is not record %s", group, at.At, want)
			}
			return nil
		})
	}
	for group, offset := range map[string]int64{"zero": 0, "middle": 1777, "done": 3000, "unwanted": 1} {
		commit(a, group, offset)
	}
	a.mirrorTo(b, "--include", "t", "--exactly-once", "--sync-groups", "zero,middle,done")
	awaitNext("zero", "250")
	awaitNext("middle", "1777")
	a.write("t", 0, "3000")
	awaitNext("done", "3000")
	commit(a, "middle", 300)
	awaitNext("middle", "300")
	if groups, err := b.admin.ListGroups(rig.Context(t)); err != nil || len(groups) != 3 {
		t.Fatalf("the destination has the groups %v (%v)", groups.Groups(), err)
	}
}

func TestAnExactlyOnceMirrorRepeatsNothingOfATopicThatWasOutOfSight(t *testing.T) {
	a, b := newSites(t, "authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found", "true")
	a.create(rig.Topic{Name: "t"})
	a.write("t", 0, "before")
	a.mirrorTo(b, "--exactly-once", "--offset.commit.interval.ms=20", "--include", "t,later")
	b.expect("t", 0, "before")
	acl := kadm.NewACLs().Deny("User:*").DenyHosts().Topics("t").Operations(kadm.OpAll).ResourcePatternType(kadm.ACLPatternLiteral)
	_, err := a.admin.CreateACLs(rig.Context(t), acl)
	a.must(err)
	a.create(rig.Topic{Name: "later"})
	a.write("later", 0, "so the mirror has looked again")
	b.expect("later", 0, "so the mirror has looked again")
	_, err = a.admin.DeleteACLs(rig.Context(t), acl)
	a.must(err)
	rig.Dial(t, a.Addr(1)).Write("t", 0, "after") // the client remembers the refusal
	b.expect("t", 0, "before", "after")
}

func TestAnExactlyOnceMirrorWaitsForCheckpointsThatHaveNoLeader(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, 1, nil), newSite(t, 3, nil)
	a.create(rig.Topic{Name: "t"})
	a.write("t", 0, "copied")
	b.create(rig.Topic{Name: "t", Replicas: [][]int32{{1}}})
	b.create(rig.Topic{Name: "__klamm_mirror_checkpoints", Replicas: [][]int32{{3}}})
	b.Kill(3)
	a.mirrorTo(b, "--exactly-once", "--offset.commit.interval.ms=20", "--include", "t").awaitOutput(t, "waiting for the checkpoints")
	b.Start(3)
	b.expect("t", 0, "copied")
}

func TestAMirrorThatCannotSaveItsProgressAtAStopFails(t *testing.T) {
	a, b := newSites(t, "authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found", "true")
	a.create(rig.Topic{Name: "t"})
	a.write("t", 0, "copied")
	mirror := a.mirrorTo(b, "--include", "t")
	b.expect("t", 0, "copied")
	for _, acl := range []*kadm.ACLBuilder{
		kadm.NewACLs().Allow("User:*").AllowHosts().Operations(kadm.OpAll), kadm.NewACLs().Deny("User:*").DenyHosts().Operations(kadm.OpRead),
	} {
		_, err := a.admin.CreateACLs(rig.Context(t), acl.Topics("t").ResourcePatternType(kadm.ACLPatternLiteral))
		a.must(err)
	}
	a.must(mirror.Process.Signal(os.Interrupt))
	if mirror.Wait() == nil || !strings.Contains(mirror.output(), "the next run repeats") {
		t.Fatalf("it printed: %s", mirror.output())
	}
}
