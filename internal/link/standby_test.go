package link_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

func paired(t *testing.T, brokers int, pairs ...string) (primary, standby *site) {
	t.Parallel()
	primary, standby = newSite(t, 0, brokers, pairs...), newSite(t, 10, brokers, pairs...)
	command := creating(primary)
	command.Standby = true
	standby.Link(command)
	return primary, standby
}

// awaitCopied waits until a standby has all that its primary has.
func (s *site) awaitCopied() {
	s.t.Helper()
	s.Link(admin.LinkCommand{Verb: admin.LinkSwitchover, Name: "l", DryRun: true})
}

func TestAStandbyHidesBehindItsPrimaryAndHasAllThatItHas(t *testing.T) {
	a, b := paired(t, 1, "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS")
	ctx, viaStandby := rig.Context(t), b.admin()
	must(viaStandby.CreateTopic(ctx, 2, 1, map[string]*string{"retention.ms": new("123456")}, "t"))(t)
	b.write("t", "through the standby's address")
	b.commit("g", "t", 1)
	must(viaStandby.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "u", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "p"}}))(t)
	acl := kadm.NewACLs().Allow("User:u").AllowHosts().Topics("t").Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral)
	must(viaStandby.CreateACLs(ctx, acl))(t)
	must(0, must(viaStandby.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("999999")}}))(t)[0].Err)(t)
	b.awaitCopied()
	a.awaitValues("t", "through the standby's address")
	awaitSame(a, "t", b, "t")
	awaitSame(a, protocol.OffsetsTopic, b, protocol.OffsetsTopic)
	own, other := b.Image(), a.Image()
	if own.Topic("t").ID != other.Topic("t").ID || own.Topic("t").Config["retention.ms"] != "123456" || own.PublicClusterID() != other.PublicClusterID() ||
		!own.User("u").Exists() || numACLs(own) != 1 || own.ClusterConfig()["log.retention.ms"] != "999999" {
		t.Errorf("the standby has %+v and %+v", own.Topic("t"), own.Shared())
	}
	must(viaStandby.DeleteACLs(ctx, acl))(t)
	if b.awaitCopied(); numACLs(b.Image()) != 0 {
		t.Error("a deleted ACL stays")
	}

	conn := b.Conn(1)
	if id := conn.Coordinator(0, "g"); id != 1 {
		t.Errorf("the standby names the coordinator %d", id)
	}
	refused := conn.Produce(rig.ProduceRequest("t", 0, -1, nil))
	if rig.ExpectCode(t, refused.ErrorCode, kerr.NotLeaderForPartition); refused.CurrentLeader.LeaderID != 1 {
		t.Errorf("the standby points to %+v", refused.CurrentLeader)
	}
	rig.ExpectCode(t, conn.Fetch(rig.FetchRequest("t", 0)).ErrorCode, kerr.NotLeaderForPartition)
	rig.ExpectCode(t, rig.Ask[*kmsg.HeartbeatResponse](conn, &kmsg.HeartbeatRequest{Group: "g"}).ErrorCode, kerr.NotCoordinator)
	rig.ExpectCode(t, rig.Ask[*kmsg.CreateTopicsResponse](conn, rig.Topic{Name: "direct"}.CreateRequest()).Topics[0].ErrorCode, nil)
	if a.Image().Topic("direct") == nil {
		t.Error("a change that was sent to the standby has not reached the primary")
	}
	controller := rig.Dial(t, b.Node(1).ControllerAddress())
	rig.ExpectCode(t, rig.Ask[*kmsg.CreateTopicsResponse](controller, rig.Topic{Name: "behind"}.CreateRequest()).Topics[0].ErrorCode, kerr.PolicyViolation)

	b.refuses(verb(admin.LinkFailover), "The primary answers")
	b.refuses(verb(admin.LinkDelete), "This cluster is standby")
	a.refuses(verb(admin.LinkFailback), "this cluster is primary")
	third := creating(a)
	third.Standby = true
	newSite(t, 20, 1).refuses(third, "already exists")
	used := newSite(t, 30, 1)
	used.create("mine", 1)
	used.refuses(third, "must start empty")

	// With no primary to show, its own epochs must not reach a client.
	a.Kill(1)
	b.Kill(1)
	b.Restart(1)
	described := rig.Ask[*kmsg.MetadataResponse](b.Conn(1), &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
	if p := described.Topics[0].Partitions[0]; p.Leader != -1 || p.LeaderEpoch != -1 {
		t.Errorf("the standby shows %+v", p)
	}
}

// pipeline is a consume-transform-produce loop and a plain group, both on the topic "in".
type pipeline struct {
	t       *testing.T
	seeds   []string
	stop    func()
	copied  atomic.Int64
	watched atomic.Int64
}

// groupErrors logs why a client has left its group.
type groupErrors struct{ t *testing.T }

func (g groupErrors) OnGroupManageError(err error) {
	g.t.Logf("a client's group session has ended: %v", err)
}

func startPipeline(t *testing.T, seeds []string, partitions int) *pipeline {
	p := &pipeline{t: t, seeds: seeds}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	p.stop = func() { cancel(); running.Wait() }
	common := func(group string) []kgo.Opt {
		var assigned atomic.Int32
		return []kgo.Opt{
			rig.RetryDials(), kgo.ConsumerGroup(group), kgo.ConsumeTopics("in"), kgo.HeartbeatInterval(50 * time.Millisecond), kgo.Balancers(kgo.RangeBalancer()),
			kgo.WithHooks(groupErrors{t}),
			kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
				if assigned.Add(1) > 1 {
					t.Errorf("group %s has rebalanced", group)
				}
			}),
		}
	}
	session := must(kgo.NewGroupTransactSession(append(common("copy"), kgo.SeedBrokers(seeds...), client.ForgetDeadBrokers(), kgo.AlwaysRetryEOF(), kgo.TransactionalID("copy"),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.FetchMaxWait(100*time.Millisecond), kgo.MetadataMinAge(20*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.RequestRetries(10_000), kgo.UnknownTopicRetries(-1))...))(t)
	t.Cleanup(session.Close)
	watcher := rig.NewClient(t, seeds, append(common("watch"), kgo.AutoCommitInterval(100*time.Millisecond), kgo.RequestRetries(10_000))...)
	t.Cleanup(p.stop)
	running.Go(func() {
		for ctx.Err() == nil {
			records := session.PollFetches(ctx).Records()
			err := session.Begin()
			for _, r := range records {
				session.Produce(t.Context(), &kgo.Record{Topic: "out", Partition: r.Partition, Value: r.Value}, nil)
			}
			isCommitted, endErr := session.End(t.Context(), kgo.TryCommit)
			if err = errors.Join(err, endErr); err != nil || !isCommitted && len(records) > 0 {
				t.Errorf("a transaction has failed: %v", err)
				return
			}
			p.copied.Add(int64(len(records)))
		}
	})
	running.Go(func() {
		for next := make([]int64, partitions); ctx.Err() == nil; {
			for r := range watcher.PollFetches(ctx).RecordsAll() {
				if r.Offset != next[r.Partition] {
					t.Errorf("partition %d gave offset %d, not %d", r.Partition, r.Offset, next[r.Partition])
				}
				next[r.Partition] = r.Offset + 1
				p.watched.Add(1)
			}
		}
	})
	return p
}

func (p *pipeline) awaitCount(copied, watched int64) {
	p.t.Helper()
	rig.Eventually(p.t, func() error {
		if !p.t.Failed() && (p.copied.Load() < copied || p.watched.Load() < watched) {
			return fmt.Errorf("%d of %d records are copied, and %d of %d watched", p.copied.Load(), copied, p.watched.Load(), watched)
		}
		return nil
	})
}

func (p *pipeline) awaitProgress() { p.t.Helper(); p.awaitCount(p.copied.Load()+1, p.watched.Load()+1) }

// verify is for when the load has ended.
func (p *pipeline) verify(partitions int) {
	p.t.Helper()
	var total int64
	must(kadm.NewClient(rig.NewClient(p.t, p.seeds)).ListEndOffsets(rig.Context(p.t), "in"))(p.t).Each(func(o kadm.ListedOffset) { total += o.Offset })
	p.awaitCount(total, total)
	p.stop()
	for partition, values := range rig.ReadCommitted(p.t, p.seeds, "out", partitions) {
		for i, value := range values {
			if total--; value != strconv.Itoa(i) {
				p.t.Fatalf("record %d of out-%d is %q", i, partition, value)
			}
		}
	}
	if total != 0 {
		p.t.Fatalf("%d records are missing", total)
	}
}

func TestASwitchoverUnderLoadLosesAndRepeatsNothingWhicheverStepANodeDiesAt(t *testing.T) {
	primary, standby := paired(t, 3)
	primary.create("in", 2)
	primary.create("out", 2)
	// The clients know only the first primary.
	load, work := rig.StartLoad(t, primary.Addresses(), "in", 2), startPipeline(t, primary.Addresses(), 2)
	progress := func() {
		load.AwaitProgress()
		work.awaitProgress()
	}
	progress()
	for _, crash := range slices.Concat([]*rig.Crash{nil, nil}, rig.Crashes(false), rig.Crashes(true)) {
		rig.SwitchOver("l", primary.Faulty, standby.Faulty, crash, progress)
		primary, standby = standby, primary
	}
	load.Verify()
	work.verify(2)
	for _, topic := range []string{"in", "out", protocol.TransactionTopic} {
		awaitSame(primary, topic, standby, topic)
	}
}

func TestATombstoneWaitsForTheStandby(t *testing.T) {
	a, b := paired(t, 1, "log.cleaner.backoff.ms=10")
	a.create("t", 1, "cleanup.policy=compact", "delete.retention.ms=1", "min.cleanable.dirty.ratio=0", "max.compaction.lag.ms=20")
	a.write("t", "gone=1")
	b.awaitCopied()
	b.Link(verb(admin.LinkPause))
	must(0, a.client().ProduceSync(rig.Context(t), &kgo.Record{Topic: "t", Key: []byte("gone")}).FirstErr())(t)
	for _, value := range []string{"k=1", "k=2", "k=3", "k=4"} { // rounds of cleaning that are past its horizon
		a.write("t", value)
		a.awaitValues("t", "", value)
	}
	b.Link(verb(admin.LinkResume))
	b.awaitValues("t", "k=4")
	a.awaitValues("t", "k=4")
}

func TestATombstoneWaitsForAReplicaOfTheStandbyThatIsDown(t *testing.T) {
	a, b := paired(t, 3, "log.cleaner.backoff.ms=10")
	a.create("t", 1, "cleanup.policy=compact", "delete.retention.ms=1", "min.cleanable.dirty.ratio=0", "max.compaction.lag.ms=20")
	a.write("t", "gone=1")
	b.awaitCopied()
	b.Kill(3)
	must(0, a.client().ProduceSync(rig.Context(t), &kgo.Record{Topic: "t", Key: []byte("gone")}).FirstErr())(t)
	for _, value := range []string{"k=1", "k=2", "k=3", "k=4"} {
		a.write("t", value)
		b.awaitCopied()
		a.awaitValues("t", "", value)
	}
	b.Restart(3)
	a.awaitValues("t", "k=4")
}

func TestAPrimaryTakesWritesAgainWhenItsStandbyGivesUp(t *testing.T) {
	a, b := paired(t, 1)
	a.create("t", 1)
	load := rig.StartLoad(t, a.Addresses(), "t", 1)
	load.AwaitProgress()
	a.OnLog(func(line string) {
		if strings.Contains(line, "role=yielding") {
			cut(a, b)
		}
	})
	b.refuses(verb(admin.LinkSwitchover), "the switchover was given up")
	a.AwaitRole(metadata.Primary)
	load.AwaitProgress()
	a.OnLog(nil)
	a.Heal()
	b.Heal()
	b.Link(verb(admin.LinkSwitchover))
	load.AwaitProgress()
	load.Verify()
}

// Scenario 11, and the way back.
func TestAFailoverEndsAllTransactionsAndAFailbackSalvagesTheRest(t *testing.T) {
	a, b := paired(t, 3, "log.cleaner.backoff.ms=10")
	a.create("t", 1)
	a.create("table", 1, "cleanup.policy=compact", "max.compaction.lag.ms=20", "min.cleanable.dirty.ratio=0")
	a.write("t", "0", "1")
	a.write("table", "k=old")
	a.commit("behind", "t", 1)
	a.commit("ahead", "t", 50) // as if its commit had been copied, and its records had not
	done, open := a.client(kgo.TransactionalID("done")), a.client(kgo.TransactionalID("open"))
	must(0, errors.Join(done.BeginTransaction(), open.BeginTransaction()))(t)
	send(t, done, "t", "committed")
	must(0, done.EndTransaction(rig.Context(t), kgo.TryCommit))(t)
	rig.Eventually(t, func() error {
		if stable, _ := a.Conn(int(a.Image().Topic("t").Partition(0).Leader)).StableOffset("t", 0); stable != 4 {
			return errors.New("the marker is not written")
		}
		return nil
	})
	send(t, open, "t", "left open")
	b.awaitCopied()

	cut(a, b)
	a.write("t", "unmirrored")
	a.write("table", "k=unmirrored")
	a.awaitValues("table", "k=unmirrored") // which the cleaner has put in the place of a mirrored record
	a.create("late", 1)
	a.write("late", "only here")
	for _, id := range a.IDs() {
		a.Kill(id)
	}

	preview := b.Link(admin.LinkCommand{Verb: admin.LinkFailover, Name: "l", DryRun: true})
	b.AwaitRole(metadata.Standby)
	for _, report := range []*admin.LinkReport{preview, b.Link(verb(admin.LinkFailover))} {
		if !slices.Contains(report.Ends, admin.OffsetRange{Topic: "t", End: 5}) || !slices.Contains(report.Torn, "open") {
			t.Errorf("the report is %+v", report)
		}
	}
	b.awaitOffset("behind", "t", 1)
	b.awaitOffset("ahead", "t", 5)
	b.write("t", "new")
	committed := b.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	read(t, committed, "0", "1", "committed", "new")

	// The old primary asks before it takes a write.
	a.Heal()
	b.Heal()
	a.Restart(a.IDs()...)
	for _, id := range a.IDs() {
		rig.ExpectCode(t, a.Conn(id).Produce(rig.ProduceRequest("t", 0, 1, nil)).ErrorCode, kerr.NotLeaderForPartition)
	}
	a.AwaitRole(metadata.Superseded)
	if err := open.EndTransaction(rig.Context(t), kgo.TryCommit); err == nil {
		t.Error("a transaction that was aborted at the failover commits")
	}
	a.refuses(verb(admin.LinkFailover), "this cluster is superseded")

	a.Kill(1)
	rig.Eventually(t, func() error {
		if !a.Image().Broker(1).Fenced {
			return errors.New("broker 1 is not fenced")
		}
		return nil
	})
	a.refuses(verb(admin.LinkFailback), "Start broker 1")
	a.Restart(1)
	a.AwaitInSync()
	want := []admin.OffsetRange{{Topic: "t", Start: 5, End: 6}, {Topic: "table", Start: 1, End: 2}}
	if got := a.Link(admin.LinkCommand{Verb: admin.LinkFailback, Name: "l", DryRun: true}).Tails; !slices.Equal(got, want) {
		t.Errorf("the tails are %v", got)
	}
	a.Link(verb(admin.LinkFailback))
	awaitSame(b, "t", a, "t")
	a.awaitValues("table", "k=old")
	salvage := a.status().Salvage
	if len(salvage) != 3 {
		t.Fatalf("salvaged %+v", salvage)
	}
	for i, value := range []string{"only here", "unmirrored", "k=unmirrored"} {
		if a.awaitValues(salvage[i].Topic, value); salvage[i].ExpiresMs != 0 {
			t.Errorf("%+v expires", salvage[i])
		}
	}
	a.copySalvage(salvage[1], "t")
	read(t, committed, "unmirrored")

	a.Link(verb(admin.LinkSwitchover))
	b.write("t", "back")
	read(t, committed, "back")
	a.awaitOffset("ahead", "t", 5)
}

func (s *site) copySalvage(from admin.SalvageTopic, to string) {
	s.t.Helper()
	var properties client.Properties
	properties.Set("bootstrap.servers", s.Address(s.LastRunning()), "the test")
	primary := must(client.Connect(rig.Context(s.t), client.Admin, properties, func(string) {}))(s.t)
	defer primary.Close()
	broker := wire.NewClient(wire.DialTCP, s.Address(s.LastRunning()), "test")
	defer broker.Close()
	must(admin.CopySalvage(rig.Context(s.t), broker, "l", from, primary, to))(s.t)
}

func TestAFailoverIsJudgedAfreshIfThePairChangesWhileItAsksThePrimary(t *testing.T) {
	a, b := paired(t, 1)
	b.awaitCopied()
	a.Kill(1)
	silent := must(net.Listen("tcp", a.Address(1)))(t)
	defer silent.Close()
	var once sync.Once
	commanded := make(chan struct{})
	b.OnLog(func(line string) {
		if strings.Contains(line, "command=failover") {
			once.Do(func() { close(commanded) })
		}
	})
	var other sync.WaitGroup
	defer other.Wait()
	other.Go(func() {
		<-commanded
		b.Link(forced(admin.LinkFailover))
	})
	if report := fmt.Sprint(b.Link(verb(admin.LinkFailover))); !strings.Contains(report, "primary") {
		t.Errorf("the report is %s", report)
	}
}

func TestAPrimaryThatWasCutOffStepsDownWhenItHears(t *testing.T) {
	a, b := paired(t, 1)
	a.create("t", 1)
	a.write("t", "shared")
	b.awaitCopied()
	cut(a, b)
	b.Link(verb(admin.LinkFailover))
	a.write("t", "at the second writer")
	b.write("t", "at the new primary")
	a.Heal()
	b.Heal()
	a.AwaitRole(metadata.Superseded)
	a.write("t", "redirected")
	a.Link(verb(admin.LinkFailback))
	a.awaitValues("t", "shared", "at the new primary", "redirected")
	a.awaitValues(a.status().Salvage[0].Topic, "at the second writer")

	b.Link(verb(admin.LinkDelete))
	a.awaitStatus("deleted at its other end")
	a.Link(verb(admin.LinkFailover))
	a.Link(verb(admin.LinkDelete))
	a.write("t", "on its own")
	b.awaitValues("t", "shared", "at the new primary", "redirected")
}

func TestATopicThatIsDeletedByMistakeCanBeBroughtBack(t *testing.T) {
	a, b := paired(t, 3)
	a.create("t", 1, "retention.ms=-1")
	aborted := a.client(kgo.TransactionalID("tx"))
	must(0, aborted.BeginTransaction())(t)
	send(t, aborted, "t", "aborted")
	must(0, aborted.EndTransaction(rig.Context(t), kgo.TryAbort))(t)
	a.write("t", "precious")
	b.awaitCopied()
	awaitSame(a, "t", b, "t")
	must(0, b.Stop(1))(t) // it finds its replica renamed, and another in its place
	must(a.admin().DeleteTopics(rig.Context(t), "t"))(t)
	a.create("t", 1)
	a.write("t", "new")
	b.awaitValues("t", "new")
	b.Restart(1)
	b.awaitValues("t", "new")

	kept := b.status().Salvage[0]
	if left := time.Until(time.UnixMilli(kept.ExpiresMs)); kept.Of != "t" || left < 23*time.Hour || left > 24*time.Hour {
		t.Errorf("kept %+v", kept)
	}
	for _, id := range b.IDs() {
		if stored := must(rig.Stored(b.Disk(id), b.Dir(id), kept.Topic, 0))(t); !strings.Contains(string(stored), "precious") {
			t.Errorf("node %d has lost its replica", id)
		}
	}
	b.copySalvage(kept, "restored")
	a.awaitValues("restored", "precious")
	if got := a.Image().Topic("restored").Config; len(got) != 1 || got["retention.ms"] != "-1" {
		t.Errorf("it is restored with the settings %v, so its old records may expire at once", got)
	}
	b.Link(admin.LinkCommand{Verb: admin.LinkDeleteSalvage, Name: "l", Topic: kept.Topic})
	if left := b.status().Salvage; left != nil {
		t.Errorf("%+v is left", left)
	}
}

func TestAStandbyTakesOverItsPrimarysTopicLinks(t *testing.T) {
	a, b := paired(t, 1)
	spoke := newSite(t, 0, 1)
	spoke.create("t", 1)
	command := creating(spoke)
	command.Name = "spoke"
	a.Link(command)
	spoke.write("t", "before")
	b.awaitValues("t", "before")
	b.Link(verb(admin.LinkSwitchover))
	spoke.write("t", "after")
	a.awaitValues("t", "before", "after")
	if err := b.client().ProduceSync(rig.Context(t), &kgo.Record{Topic: "t"}).FirstErr(); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a write to the mirror got %v", err)
	}
}
