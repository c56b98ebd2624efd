package link_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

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

func TestAForcedPromotionSaysWhereTheCopyOfABusySourceEnded(t *testing.T) {
	a, b := linked(t, 1)
	a.create("t", 4)
	load := rig.StartLoad(t, a.Addresses(), "t", 4)
	b.awaitStatus("Topic:t")
	b.awaitStatus("State:running")
	load.AwaitProgress()
	b.Disk(1).SetFault(func(op vfs.Op, _ string) error {
		if op == vfs.OpSync {
			time.Sleep(20 * time.Millisecond) // so the controller takes long enough for more to be copied
		}
		return nil
	})
	for _, reported := range b.Link(forced(admin.LinkPromote)).Ends {
		end, stored := b.Conn(1).Write("t", reported.Partition, "here"), b.Image().Topic("t").Mirror.Ends[reported.Partition]
		if reported.End != end || stored.Offset != end {
			t.Errorf("the copy ended at %d; reported are %+v, and stored %+v", end, reported, stored)
		}
	}
	b.Disk(1).SetFault(func(vfs.Op, string) error { return nil })
	load.Verify()
}
