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
