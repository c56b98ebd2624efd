package link_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
)

func linked(t *testing.T, brokers int, pairs ...string) (source, copy *site) {
	t.Parallel()
	source, copy = newSite(t, 0, brokers, pairs...), newSite(t, 0, brokers, pairs...)
	copy.Link(creating(source))
	return source, copy
}

// Scenarios 6, 8 and 9.
func TestAMirrorHasItsSourcesBytesSettingsAndPartitions(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, 0, 1, "log.retention.hours=1000"), newSite(t, 0, 3, "message.max.bytes=1000", "log.cleanup.policy=compact")
	command := creating(a)
	command.Topics, command.Prefix = new("t|kept"), "a."
	b.Link(command)
	a.create("other", 1)
	a.create("kept", 1, "cleanup.policy=compact", "min.insync.replicas=1")
	a.create("t", 2)
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		send(t, a.client(kgo.ProducerBatchCompression(codec)), "t", strings.Repeat("compressible ", 5000))
	}
	a.write("kept", "k=v")
	b.awaitValues("a.kept", "k=v")
	if got := b.Image().Topic("a.kept").Config; got["cleanup.policy"] != "compact" || got["retention.ms"] != "3600000000" || got["min.insync.replicas"] != "" {
		t.Errorf("the mirror has the settings %v", got)
	}
	awaitSame(a, "t", b, "a.t")
	if got := b.Image().Topic("a.t").Config["cleanup.policy"]; got != "delete" {
		t.Errorf("a mirror of a topic that is not compacted has cleanup.policy=%s", got)
	}
	read(t, b.client(kgo.ConsumeTopics("a.kept")), "k=v")

	ctx, there, here := rig.Context(t), a.admin(), b.admin()
	must(there.UpdatePartitions(ctx, 3, "t"))(t)
	must(there.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("500")}}, "t"))(t)
	a.Conn(1).Write("t", 2, "in a new partition")
	awaitSame(a, "t", b, "a.t")
	rig.Eventually(t, func() error {
		if got := b.Image().Topic("a.t").Config["max.message.bytes"]; got != "500" {
			return fmt.Errorf("max.message.bytes is %q", got)
		}
		return nil
	})
	if b.Image().Topic("a.other") != nil {
		t.Error("a topic that does not match is mirrored")
	}

	var from kadm.Offsets
	from.AddOffset("a.t", 0, 1, -1)
	for what, err := range map[string]error{
		"a write":         b.client().ProduceSync(ctx, &kgo.Record{Topic: "a.t", Key: []byte("k")}).FirstErr(),
		"more partitions": must(here.UpdatePartitions(ctx, 9, "a.t"))(t).Error(),
		"a setting":       must(here.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, "a.t"))(t)[0].Err,
		"a deletion":      must(here.DeleteRecords(ctx, from))(t).Error(),
	} {
		if !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("%s got %v", what, err)
		}
	}
	if err := must(here.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "min.insync.replicas", Value: new("3")}}, "a.t"))(t)[0].Err; err != nil {
		t.Errorf("a setting about replicas got %v", err)
	}

	must(here.DeleteTopics(ctx, "a.t"))(t) // copied afresh, its large batches are now over both clusters' limits
	awaitSame(a, "t", b, "a.t")
	for _, v := range b.Link(verb(admin.LinkVerify)).Verified {
		if v.Mismatch != "" || v.LagRecords != 0 {
			t.Errorf("verified %+v", v)
		}
	}
}

// Scenarios 1 and 11.
func TestPromotionWaitsForAQuietSourceAndThenTakesWrites(t *testing.T) {
	a, b := linked(t, 1)
	a.create("t", 1)
	a.create("open", 1)
	load := rig.StartLoad(t, a.Addresses(), "t", 1)
	load.AwaitProgress()
	b.refuses(verb(admin.LinkPromote), "t-0: it is still written to at the source")
	load.Verify()

	inside := a.client(kgo.TransactionalID("tx"))
	must(0, inside.BeginTransaction())(t)
	send(t, inside, "open", "never committed")
	b.refuses(verb(admin.LinkPromote), "has a transaction open")
	b.refuses(verb(admin.LinkDelete), "is still a mirror")

	command := verb(admin.LinkPromote)
	command.Topics = new("t")
	end := b.Link(command).Ends[0].End
	awaitSame(a, "t", b, "t")
	// A new cluster's first producer would have the id of the source's first, if each counted from zero.
	record := &kgo.Record{Topic: "t", Value: []byte("here")}
	if err := b.client().ProduceSync(rig.Context(t), record).FirstErr(); err != nil || record.Offset != end {
		t.Fatalf("stored at %d, want %d: %v", record.Offset, end, err)
	}
	a.write("t", "too late")

	if report := b.Link(forced(admin.LinkDelete)); len(report.Torn) != 1 {
		t.Errorf("the open transactions are %q", report.Torn)
	}
	if got := rig.ReadCommitted(t, b.Addresses(), "open", 1)[0]; len(got) != 0 {
		t.Errorf("read %q", got)
	}
	read(t, b.client(kgo.ConsumeTopics("t"), kgo.ConsumeResetOffset(kgo.NewOffset().At(end))), "here")
	b.refuses(verb(admin.LinkStatus), `link "l" does not exist`)
}

// Scenario 2.
func TestStartOffsetsFollow(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, 0, 3), newSite(t, 0, 3)
	a.create("t", 1)
	deleteBelow := func(offset int64) {
		t.Helper()
		var offsets kadm.Offsets
		offsets.AddOffset("t", 0, offset, -1)
		admin := a.admin()
		rig.Eventually(t, func() error {
			deleted, err := admin.DeleteRecords(rig.Context(t), offsets)
			return errors.Join(err, deleted.Error())
		})
	}
	awaitStart := func(want int64) {
		t.Helper()
		rig.Eventually(t, func() error {
			for _, id := range b.IDs() {
				if b.Node(id) == nil {
					continue
				}
				if p, err := b.Node(id).Replicas().Find(b.Image().Topic("t"), 0); err != nil || p.Log().StartOffset() != want {
					return fmt.Errorf("the replica on %d does not start at %d: %w", id, want, err)
				}
			}
			return nil
		})
	}
	leaderOf := func(s *site) int { return int(s.Image().Topic("t").Partition(0).Leader) }
	a.Conn(leaderOf(a)).Write("t", 0, "0", "1", "2", "3")
	deleteBelow(1) // in the middle of a batch, and before the link is made
	b.Link(creating(a))
	awaitStart(1)
	deleteBelow(2)
	awaitStart(2)
	a.Kill(leaderOf(a))
	b.Kill(leaderOf(b))
	deleteBelow(3)
	awaitStart(3)

	busy := a.client()
	for i := range 200 {
		busy.Produce(t.Context(), &kgo.Record{Topic: "t", Value: []byte("more")}, nil)
		if i == 100 {
			deleteBelow(4)
		}
	}
	awaitStart(4)
}

// Scenario 3, and the other two halts.
func TestAMirrorHaltsAndKeepsItsCopyUntilTheLossIsAccepted(t *testing.T) {
	accept := admin.LinkCommand{Verb: admin.LinkResume, Name: "l", AcceptLoss: true}
	for name, c := range map[string]struct {
		damage func(a *site)
		reason string
		after  []string
	}{
		"made again": {func(a *site) {
			must(a.admin().DeleteTopics(rig.Context(a.t), "t"))(a.t)
			a.create("t", 1)
			a.write("t", "x", "y", "z", "new")
		}, "deleted at the source and made again", []string{"x", "y", "z", "new"}},
		"passed": {func(a *site) {
			a.write("t", "missed")
			var offsets kadm.Offsets
			offsets.AddOffset("t", 0, 3, -1)
			must(a.admin().DeleteRecords(rig.Context(a.t), offsets))(a.t)
			a.write("t", "new")
		}, "deleted offsets 2 to 3 before they were copied", []string{"new"}},
		"truncated": {func(a *site) {
			p := must(a.Node(1).Replicas().Find(a.Image().Topic("t"), 0))(a.t)
			must(0, p.Log().Truncate(1))(a.t) // as a power cut would
			a.Kill(1)
			a.Restart(1)
			a.write("t", "new", "newer")
		}, "lost the records that this copy holds from offset 1 to 2", []string{"one", "new", "newer"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := newSite(t, 0, 1), newSite(t, 0, 3)
			a.create("t", 1, "retention.ms=-1")
			a.create("other", 1)
			a.write("t", "one", "two")
			b.Link(creating(a))
			b.awaitValues("t", "one", "two")
			b.Link(verb(admin.LinkPause))
			c.damage(a)
			b.Link(verb(admin.LinkResume))
			b.awaitStatus(c.reason)
			b.refuses(verb(admin.LinkPromote), c.reason)
			a.write("other", "goes on")
			b.awaitValues("other", "goes on")
			if v := b.Link(verb(admin.LinkVerify)).Verified; name != "passed" && v[1].Mismatch == "" || v[0].Mismatch != "" {
				t.Errorf("verified %+v", v)
			}

			b.Kill(int(b.Image().Topic("t").Partition(0).Leader)) // the next leader halts too
			rig.Eventually(t, func() error {
				if p := b.Image().Topic("t").Partition(0); p.Leader == metadata.NoLeader || b.Node(int(p.Leader)) == nil {
					return errors.New("no new leader")
				}
				return nil
			})
			b.awaitStatus(c.reason)
			b.awaitValues("t", "one", "two")
			b.Link(accept)
			b.Restart(slices.DeleteFunc(b.IDs(), func(id int) bool { return b.Node(id) != nil })...)
			b.awaitValues("t", c.after...)
			b.awaitStatus("State:running")
		})
	}
}

// Scenarios 4 and 5.
func TestGroupsResumeAtTheirOwnOffsets(t *testing.T) {
	a, b := linked(t, 1)
	a.create("t", 1)
	a.write("t", "0", "1", "2", "3")
	for group, offset := range map[string]int64{"zero": 0, "behind": 1, "ahead": 99, "busy": 1} {
		a.commit(group, "t", offset)
	}
	b.awaitOffset("zero", "t", 0)
	b.awaitOffset("behind", "t", 1)
	b.awaitOffset("ahead", "t", 4)
	b.awaitOffset("busy", "t", 1)
	busy := b.client(kgo.ConsumerGroup("busy"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	read(t, busy, "1")

	cut(a, b)
	b.awaitStatus("State:failing")
	a.write("t", "4")
	a.commit("busy", "t", 4)
	a.commit("behind", "t", 0)
	b.Heal()
	b.awaitOffset("behind", "t", 0)
	b.awaitOffset("ahead", "t", 5)
	b.awaitOffset("busy", "t", 1)
	b.awaitStatus("State:running")

	// A group that moves after its topic still resumes at its record, and then the source has no more say.
	b.Link(verb(admin.LinkPromote))
	a.commit("zero", "t", 3)
	b.awaitOffset("zero", "t", 3)
	b.commit("zero", "t", 4)
	a.commit("zero", "t", 2)
	a.commit("behind", "t", 2)
	b.awaitOffset("behind", "t", 2)
	b.awaitOffset("zero", "t", 4)
}

// Scenario 7, and a group that moves between two sites that are both written to.
func TestActiveActiveNeitherLoopsNorLosesAGroupsPlace(t *testing.T) {
	t.Parallel()
	a, b, c := newSite(t, 0, 1), newSite(t, 0, 1), newSite(t, 0, 1)
	link := func(to, from *site, name, prefix string) {
		command := creating(from)
		command.Name, command.Prefix = name, prefix
		to.Link(command)
	}
	a.create("orders", 1)
	b.create("orders", 1)
	link(b, a, "l", "A.")
	link(a, b, "l", "B.")
	a.awaitValues("B.orders") // else a second-hand copy could come first, and the site have both
	link(c, b, "l", "b-")
	link(b, c, "odd", "from_c_")
	link(a, c, "odd", "")
	a.refuses(admin.LinkCommand{Verb: admin.LinkCreate, Name: "self", Source: new(a.Address(1)), Prefix: "again."}, "this very cluster")
	a.write("orders", "a0", "a1", "a2")
	b.write("orders", "b0", "b1")
	c.awaitValues("b-A.orders", "a0", "a1", "a2")
	a.awaitValues("B.orders", "b0", "b1")

	a.commit("g", "orders", 2)
	a.commit("g", "B.orders", 1)
	b.awaitOffset("g", "A.orders", 2)
	b.awaitOffset("g", "orders", 1)
	b.commit("g", "A.orders", 3)
	b.commit("g", "orders", 0)
	a.awaitOffset("g", "orders", 3)
	a.awaitOffset("g", "B.orders", 0)

	// One more topic goes all the way round, and by then any echo has had its chance.
	c.create("last", 1)
	c.write("last", "c0")
	a.awaitValues("last", "c0")
	b.awaitValues("from_c_last", "c0")
	b.awaitOffset("g", "A.orders", 3)
	a.awaitOffset("g", "orders", 3)
	for s, want := range map[*site]int{a: 3, b: 3, c: 3} {
		var names []string
		for topic := range s.Image().Topics() {
			if !strings.HasPrefix(topic.Name, "__") && topic.Name != "B.from_c_last" && topic.Name != "A.last" {
				names = append(names, topic.Name)
			}
		}
		if len(names) != want {
			t.Errorf("a site has the topics %q", names)
		}
	}
}

// Scenario 10.
func TestLogsEndIdenticalThroughKillsCutsAndMoves(t *testing.T) {
	a, b := linked(t, 3)
	a.create("t", 3)
	load := rig.StartLoad(t, a.Addresses(), "t", 3)
	awaitCopying := func() {
		t.Helper()
		load.AwaitProgress()
		before := make([]int64, 3)
		rig.Eventually(t, func() error {
			mirrors := b.status().Mirrors
			for i := range before {
				if len(mirrors) == 0 {
					return errors.New("no mirror")
				}
				if end := mirrors[0].Partitions[i].EndOffset; before[i] <= 0 || end <= before[i] {
					before[i] = max(before[i], end)
					return fmt.Errorf("partition %d is not copied: %+v", i, mirrors[0].Partitions[i])
				}
			}
			return nil
		})
	}
	awaitCopying()
	for id := 1; id <= 3 && (id == 1 || !testing.Short()); id++ {
		a.Kill(id)
		b.Kill(id%3 + 1)
		awaitCopying()
		a.Restart(id)
		b.Restart(id%3 + 1)
		cut(a, b)
		load.AwaitProgress()
		b.Heal()
		a.AwaitInSync()
		b.AwaitInSync()
		_, _ = a.admin().ElectLeaders(rig.Context(t), kadm.ElectPreferredReplica, nil) // some need none
		awaitCopying()
	}
	load.Verify()
	awaitSame(a, "t", b, "t")
}

// Scenario 12.
func TestAConsumerMovesFromHighLeaderEpochsWithoutAReset(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, 0, 1), newSite(t, 0, 1)
	a.create("t", 1)
	b.Link(creating(a))
	for _, value := range []string{"0", "1", "2"} {
		a.Kill(1)
		a.Restart(1)
		a.write("t", value)
	}
	consumer := a.client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	read(t, consumer, "0", "1")
	must(0, consumer.CommitUncommittedOffsets(rig.Context(t)))(t)
	consumer.Close()
	b.awaitValues("t", "0", "1", "2")
	b.awaitOffset("g", "t", 2)
	committed, _ := must(b.admin().FetchOffsets(rig.Context(t), "g"))(t).Lookup("t", 0)
	source := a.Image().Topic("t").Partition(0).LeaderEpoch
	if own := b.Image().Topic("t").Partition(0).LeaderEpoch; committed.LeaderEpoch < 2 || own < source {
		t.Fatalf("the commit has epoch %d, the mirror %d and its source %d", committed.LeaderEpoch, own, source)
	}
	moved := b.client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.ConsumeResetOffset(kgo.NewOffset().AtCommitted()))
	read(t, moved, "2")
	b.Link(verb(admin.LinkPromote))
	b.write("t", "3")
	read(t, moved, "3")
	if own := b.Image().Topic("t").Partition(0).LeaderEpoch; own < source+65536 {
		t.Errorf("promotion has left the epoch at %d", own)
	}
}

func TestUncompressedBatchesCrossCompressedAndWithinTheBandwidth(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, 0, 1), newSite(t, 0, 1)
	a.create("text", 1)
	a.create("noise", 1)
	command := creating(a)
	command.BytesPerSecond = new(int64(4 << 10))
	b.Link(command)
	// As they are, these would take eight minutes.
	for range 4 {
		a.Conn(1).Write("text", 0, strings.Repeat("text ", 100_000))
	}
	awaitSame(a, "text", b, "text")

	a.Conn(1).Write("noise", 0, noise(500_000))
	awaitSame(a, "noise", b, "noise")
	a.Conn(1).Write("text", 0, "waits two minutes for the debt")
	b.awaitStatus("State:running")
	rig.Eventually(t, func() error {
		if status := b.status(); status.LagSeconds < 1 || status.Mirrors[1].Partitions[0].EndOffset != 4 {
			return fmt.Errorf("the link is not held back: %+v", status)
		}
		return nil
	})
	b.Link(admin.LinkCommand{Verb: admin.LinkAlter, Name: "l", BytesPerSecond: new(int64(0))})
	awaitSame(a, "text", b, "text")
}

func TestACompactedSourceIsCopiedWithItsGapsAndALongOutageIsToldOf(t *testing.T) {
	a, b := linked(t, 1, "log.cleaner.backoff.ms=10")
	a.create("t", 1, "cleanup.policy=compact", "delete.retention.ms=1", "min.cleanable.dirty.ratio=0", "max.compaction.lag.ms=20")
	a.write("t", "gone=1")
	b.awaitValues("t", "gone=1")
	b.Link(verb(admin.LinkPause))
	must(0, a.client().ProduceSync(rig.Context(t), &kgo.Record{Topic: "t", Key: []byte("gone")}).FirstErr())(t)
	a.write("t", "k=1", "k=2")
	a.awaitValues("t", "k=2")
	b.awaitStatus("LagRecords:3")
	b.Link(verb(admin.LinkResume))
	b.awaitStatus("may have missed tombstones")
	b.awaitValues("t", "gone=1", "k=2")

	must(b.admin().DeleteTopics(rig.Context(t), "t"))(t)
	b.awaitValues("t", "k=2")
	if v := b.Link(verb(admin.LinkVerify)).Verified[0]; v.Mismatch != "" || v.End != 4 {
		t.Errorf("verified %+v", v)
	}
}

func TestARetryAfterPromotionGetsItsFirstOffset(t *testing.T) {
	a, b := linked(t, 1)
	a.create("t", 1)
	a.write("t", "before")
	retried := rig.Batch(batch.Producer{ID: 7, BaseSequence: 0}, "once")
	produce := func(s *site) int64 {
		answer := s.Conn(1).Produce(rig.ProduceRequest("t", 0, -1, slices.Clone(retried)))
		rig.ExpectCode(t, answer.ErrorCode, nil)
		return answer.BaseOffset
	}
	first := produce(a)
	b.Link(verb(admin.LinkPromote))
	if again := produce(b); again != first {
		t.Errorf("the retry got offset %d, not %d", again, first)
	}
	b.awaitValues("t", "before", "once")
}

func TestBadLinksAreRefused(t *testing.T) {
	a, b := linked(t, 1)
	b.create("mine", 1)
	a.create("mine", 1)
	b.awaitStatus("mine:topic mine exists here")
	for want, edit := range map[string]func(*admin.LinkCommand){
		"already exists":        func(*admin.LinkCommand) {},
		"no regular expression": func(c *admin.LinkCommand) { c.Topics = new("a)|(b") },
		"may hold only":         func(c *admin.LinkCommand) { c.Name = "a b" },
		"prefix":                func(c *admin.LinkCommand) { c.Name, c.Prefix = "m", "a/" },
		"bandwidth":             func(c *admin.LinkCommand) { c.BytesPerSecond = new(int64(-1)) },
		"Both clusters have":    func(c *admin.LinkCommand) { c.Name, c.Standby = "m", true },
		"security.protocol":     func(c *admin.LinkCommand) { c.Client = &map[string]string{"security.protocol": "TLS"} },
	} {
		command := creating(a)
		edit(&command)
		b.refuses(command, want)
	}
	b.refuses(verb(admin.LinkSwitchover), "is a topic link")
	b.refuses(admin.LinkCommand{Verb: admin.LinkAlter, Name: "l", Source: new(b.Address(1))}, "is not cluster")
	began := time.Now().UnixMilli()
	a.create("t", 1)
	a.commit("g", "t", 0)
	rig.Eventually(t, func() error {
		if copied := b.status().GroupsCopiedMs; copied < began {
			return fmt.Errorf("the groups were copied at %d", copied)
		}
		return nil
	})
}
