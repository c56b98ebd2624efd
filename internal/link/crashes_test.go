package link_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// begin sends a command to one node, and does not mind what becomes of the reply.
func (s *site) begin(id int, command admin.LinkCommand) (wait func()) {
	var sending sync.WaitGroup
	broker, ctx := wire.NewClient(wire.DialTCP, s.Address(id), "test"), rig.Context(s.t)
	sending.Go(func() {
		defer broker.Close()
		_, err := admin.CommandLinks(ctx, broker, command)
		s.t.Logf("%s: %v", command.Verb, err)
	})
	s.t.Cleanup(sending.Wait)
	return sending.Wait
}

// await waits for a signal.
func await(t *testing.T, signal <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-signal:
	case <-time.After(rig.Patience):
		t.Fatalf("%s never came", what)
	}
}

// crashAt has a command bring the site to a role, and crashes just as that step has been committed.
func (s *site) crashAt(role metadata.Role, command string, crash func(*site)) {
	s.t.Helper()
	reached := make(chan struct{})
	reach := sync.OnceFunc(func() {
		close(reached)
		time.Sleep(20 * time.Millisecond) // the step's reply is held back meanwhile
	})
	s.OnLog(func(line string) {
		if strings.Contains(strings.ReplaceAll(line, `"`, ""), "role="+role.String()) {
			reach()
		}
	})
	defer s.OnLog(nil)
	defer s.begin(s.LastRunning(), verb(command))()
	await(s.t, reached, "the step to "+role.String())
	crash(s)
}

func (s *site) beginTransaction(topic string, partition int32, value string) *kgo.Client {
	s.t.Helper()
	client := s.client(kgo.TransactionalID(value))
	must(0, client.BeginTransaction())(s.t)
	must(0, client.ProduceSync(rig.Context(s.t), &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}).FirstErr())(s.t)
	return client
}

func killCoordinator(s *site) {
	s.Kill(1)
	s.Restart(1)
}

func cutPower(s *site) {
	s.PowerCut(3, s.IDs()...) // a seed that keeps little
	s.Restart(s.IDs()...)
}

func TestAPromotionKeepsItsCopiesThroughAPowerCut(t *testing.T) {
	for command, step := range map[string]metadata.Role{admin.LinkSwitchover: metadata.Demoting, admin.LinkFailover: metadata.Recovering} {
		t.Run(command, func(t *testing.T) {
			a, b := paired(t, 1)
			a.create("t", 8)
			for partition := range int32(8) {
				a.Conn(1).Write("t", partition, "acknowledged")
			}
			if b.awaitCopied(); command == admin.LinkFailover {
				cut(a, b)
			}
			b.crashAt(step, command, cutPower)
			b.AwaitRole(metadata.Primary)
			for partition, values := range rig.ReadCommitted(t, b.Addresses(), "t", 8) {
				if len(values) != 1 {
					t.Errorf("partition %d holds %q", partition, values)
				}
			}
		})
	}
}

func TestAFailoverAndAFailbackSyncTheFollowersToo(t *testing.T) {
	a, b := paired(t, 2, "log.flush.interval.ms=3600000")
	expectSynced := func(s *site, topic string) {
		t.Helper()
		for _, id := range s.IDs() {
			log := must(s.Node(id).Replicas().Find(s.Image().Topic(topic), 0))(t).Log()
			if log.SyncedOffset() == 0 {
				t.Errorf("node %d has synced none of %s", id, topic)
			}
		}
	}
	a.create("t", 1)
	a.write("t", "shared")
	b.awaitCopied()
	b.AwaitInSync()
	cut(a, b)
	a.write("t", "lost")
	b.Link(verb(admin.LinkFailover))
	expectSynced(b, "t")
	a.Heal()
	b.Heal()
	a.Link(verb(admin.LinkFailback))
	expectSynced(a, a.status().Salvage[0].Topic)
}

func TestAFailoverGoesOnWithoutTheReplicasOfAFailedDisk(t *testing.T) {
	a, b := paired(t, 3, "log.dirs=/a,/b", "metadata.log.dir=/metadata", "log.flush.interval.ms=3600000")
	a.create("t", 1)
	a.write("t", "shared")
	b.awaitCopied()
	b.AwaitInSync()
	var refused atomic.Int32
	b.Disk(3).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpSync && strings.Contains(name, "/t-0/") {
			refused.Add(1)
			return syscall.EIO
		}
		return nil
	})
	cut(a, b)
	b.Link(verb(admin.LinkFailover))
	b.write("t", "after")
	if refused.Load() == 0 {
		t.Error("the disk never failed")
	}
}

func TestAFailoverAndAFailbackGoOnThroughCrashes(t *testing.T) {
	a, b := paired(t, 3)
	a.create("t", 1)
	var want []string
	for i, c := range []struct {
		failover, failback metadata.Role
		crash              func(*site)
	}{
		{metadata.Recovering, metadata.Cutting, cutPower},
		{metadata.FailingOver, metadata.Salvaging, killCoordinator},
	} {
		shared, lost := fmt.Sprint("shared ", i), fmt.Sprint("lost ", i)
		a.AwaitInSync()
		b.AwaitInSync()
		a.write("t", shared)
		open := a.beginTransaction("t", 0, fmt.Sprint("open ", i))
		a.commit("ahead", "t", 1000)
		b.awaitCopied()
		open.Close()
		end := must(a.Node(1).Replicas().Find(a.Image().Topic("t"), 0))(t).Log().EndOffset()
		cut(a, b)
		a.write("t", lost)

		b.crashAt(c.failover, admin.LinkFailover, c.crash)
		b.AwaitRole(metadata.Primary)
		b.awaitOffset("ahead", "t", end)
		b.write("t", "new")
		want = append(want, shared, "new")
		a.Heal()
		b.Heal()
		a.AwaitRole(metadata.Superseded)

		a.crashAt(c.failback, admin.LinkFailback, c.crash)
		a.AwaitRole(metadata.Standby)
		awaitSame(a, "t", b, "t")
		if got := rig.ReadCommitted(t, b.Addresses(), "t", 1)[0]; !slices.Equal(got, want) {
			t.Fatalf("read %q, want %q", got, want)
		}
		a.awaitValues(a.status().Salvage[0].Topic, lost)
		a, b = b, a
	}
}

func TestAFailbackEmptiesWhatACrashHasLeftOfACompactedLog(t *testing.T) {
	a, b := paired(t, 1)
	a.create("t", 2, "cleanup.policy=compact")
	a.write("t", "k=1", "j=1")
	b.awaitCopied()
	cut(a, b)
	must(0, a.client().ProduceSync(rig.Context(t), &kgo.Record{Topic: "t", Partition: 1, Key: []byte("lost")}).FirstErr())(t)
	b.Link(verb(admin.LinkFailover))
	a.Heal()
	b.Heal()
	a.AwaitRole(metadata.Superseded)

	// It is as if a tail had replaced k=1, and the emptying had come no further than that tail.
	log := must(a.Node(1).Replicas().Find(a.Image().Topic("t"), 0))(t).Log()
	left := must(batch.Build(nil, batch.NoProducer, batch.None, []batch.Record{{Key: []byte("j"), Value: []byte("j=1")}}))(t)
	left.Stamp(1, log.LastEpoch())
	must(0, errors.Join(log.Reset(0), log.AppendStamped(left, time.Now())))(t)
	log.SetHighWatermark(log.EndOffset())

	a.Link(verb(admin.LinkFailback))
	a.awaitValues("t", "k=1", "j=1")
}

func TestAFailoverWritesAgainWhatADyingLeaderTookWithIt(t *testing.T) {
	a, b := paired(t, 3)
	a.Conn(1).Create(rig.Topic{Name: "t", Partitions: 6, Factor: 2, Config: map[string]string{"min.insync.replicas": "1"}})
	b.awaitCopied()
	topic, index := b.Image().Topic("t"), int32(0)
	for slices.Contains(topic.Partition(index).Replicas, 11) { // which coordinates
		index++
	}
	leader, follower := int(topic.Partition(index).Replicas[0])-10, int(topic.Partition(index).Replicas[1])-10
	a.beginTransaction("t", index, "open").Close()
	b.awaitCopied()
	cut(a, b)

	marked := make(chan struct{})
	mark := sync.OnceFunc(func() {
		b.Cut(leader, follower)
		close(marked)
	})
	b.Disk(leader).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpWrite && strings.Contains(name, fmt.Sprintf("/t-%d/", index)) && strings.HasSuffix(name, ".log") {
			mark()
		}
		return nil
	})
	defer b.begin(1, verb(admin.LinkFailover))()
	await(t, marked, "the marker")
	b.status() // by its answer, the leader has mostly said that the marker is written
	b.Kill(leader)
	b.AwaitRole(metadata.Primary)
	rig.Eventually(t, func() error {
		if p := must(b.Node(follower).Replicas().Find(topic, index))(t); !p.IsLeader() || !p.IsWritable() {
			return errors.New("the follower does not lead")
		} else if open := p.Log().OpenTransactions(); len(open) > 0 {
			t.Errorf("the failover has left %+v open", open)
		}
		return nil
	})
}

// isolateFirst cuts the node that a link asks first off from the rest of its site. It still answers, with what it knew.
func (s *site) isolateFirst() (id int) {
	id = 1 + slices.Index(s.Addresses(), slices.Min(s.Addresses()))
	for _, other := range slices.DeleteFunc(s.IDs(), func(other int) bool { return other == id }) {
		for _, pair := range [][2]int{{id, other}, {other, id}} {
			s.CutFrom(s.Address(pair[0]), pair[1])
			s.CutFrom(s.Node(pair[0]).ControllerAddress(), pair[1])
		}
	}
	return id
}

var shortSessions = []string{"broker.session.timeout.ms=1000", "broker.heartbeat.interval.ms=100"}

// Scenario 10, for a leader that does not know that it is one no more.
func TestALinkLeavesASourceBrokerThatIsCutOffFromItsCluster(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, 0, 3, shortSessions...), newSite(t, 0, 1)
	first := int32(1 + slices.Index(a.Addresses(), slices.Min(a.Addresses())))
	next := first%3 + 1
	a.Conn(1).Create(rig.Topic{Name: "t", Replicas: [][]int32{{first, next, next%3 + 1}}})
	a.write("t", "before")
	b.Link(creating(a))
	b.awaitValues("t", "before")
	a.isolateFirst()
	rig.Eventually(t, func() error {
		if leader := a.Node(int(next)).Replicas().Image().Topic("t").Partition(0).Leader; leader != next {
			return fmt.Errorf("broker %d leads", leader)
		}
		return nil
	})
	a.Conn(int(next)).Write("t", 0, "after")
	b.awaitValues("t", "before", "after")
	a.Heal()
}

func TestAPrimaryHearsOfAFailoverThoughOneBrokerOfItsPeerHasNot(t *testing.T) {
	t.Parallel()
	a, b := newSite(t, 0, 1), newSite(t, 10, 3, shortSessions...)
	command := creating(a)
	command.Standby = true
	b.Link(command)
	b.awaitCopied()
	defer b.begin(b.isolateFirst()%3+1, forced(admin.LinkFailover))()
	a.AwaitRole(metadata.Superseded)
	b.Heal()
}

func TestAPrimaryThatStartsBeforeItsLineIsUpWaitsForItsPeer(t *testing.T) {
	a, b := paired(t, 1)
	a.create("t", 1)
	b.awaitCopied()
	a.Kill(1)
	b.Link(verb(admin.LinkFailover))
	cut(a, b)
	began := time.Now()
	a.Restart(1)
	a.awaitStatus("the link is cut")
	p := must(a.Node(1).Replicas().Find(a.Image().Topic("t"), 0))(t)
	if _, err := p.Produce(replica.Produce{Records: rig.Batch(batch.NoProducer, "second writer"), Version: 9}, time.Now()); err == nil && time.Since(began) < 4*time.Second {
		t.Error("it has taken a write")
	}
	a.Heal()
	a.AwaitRole(metadata.Superseded)
}

func TestRecordsThatWereDeletedJustBeforeASwitchoverStayDeleted(t *testing.T) {
	a, b := paired(t, 1)
	a.create("t", 1)
	a.write("t", "secret")
	b.awaitCopied()
	// After this record the link rests for a second.
	b.Link(admin.LinkCommand{Verb: admin.LinkAlter, Name: "l", BytesPerSecond: new(int64(8 << 10))})
	a.write("t", noise(10<<10))
	awaitSame(a, "t", b, "t")
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 1, -1)
	must(0, must(a.admin().DeleteRecords(rig.Context(t), offsets))(t).Error())(t)
	b.Link(verb(admin.LinkSwitchover))
	if start := b.Conn(1).ListOffset("t", 0, -2).Offset; start != 1 {
		t.Errorf("the new primary's log starts at %d", start)
	}
}

func TestAStandbyRepairsItsOwnDamage(t *testing.T) {
	a, b := paired(t, 2, "log.scrub.interval.ms=50")
	a.create("t", 1)
	a.write("t", "first", "second")
	b.awaitCopied()
	awaitSame(a, "t", b, "t")
	segment := must(b.Disk(1).OpenFile(filepath.Join(b.Dir(1), "t-0", strings.Repeat("0", 20)+".log"), os.O_RDWR))(t)
	must(segment.WriteAt([]byte("damage"), batch.HeaderBytes))(t)
	segment.Close()
	awaitSame(a, "t", b, "t")
}

func TestAFailoverGoesOnPastTheCoordinatorsThatItCannotAmend(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out three limits")
	}
	a, b := paired(t, 1, "log.cleaner.enable=false", "transaction.state.log.num.partitions=1")
	a.create("t", 1)
	producer := a.client(kgo.TransactionalID("tx"))
	must(0, producer.BeginTransaction())(t)
	send(t, producer, "t", "open")
	a.commit("ahead", "t", 50)
	oneBatchEach := []kadm.AlterConfig{{Name: "internal.segment.bytes", Value: new("200")}}
	must(0, must(a.admin().AlterTopicConfigs(rig.Context(t), oneBatchEach, protocol.OffsetsTopic))(t)[0].Err)(t)
	b.awaitCopied()
	for range 2 {
		a.commit("ahead", "t", 50)
		b.awaitCopied()
	}
	a.Kill(1)
	segment := must(b.Disk(1).OpenFile(filepath.Join(b.Dir(1), protocol.TransactionTopic+"-0", strings.Repeat("0", 20)+".log"), os.O_RDWR))(t)
	must(segment.WriteAt([]byte("damage"), batch.HeaderBytes))(t)
	segment.Close()
	b.Disk(1).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpWrite && strings.Contains(name, protocol.OffsetsTopic) && strings.HasSuffix(name, ".log") {
			return syscall.ENOSPC
		}
		return nil
	})

	if report := fmt.Sprint(b.Link(verb(admin.LinkFailover))); !strings.Contains(report, "cannot be read") || !strings.Contains(report, "could not repair") {
		t.Errorf("the report is %s", report)
	}
	// There is room again, but the groups' log takes longer to read than any other task may last.
	var lastRead atomic.Value
	reading, hurry := context.WithCancel(t.Context())
	defer hurry()
	b.Disk(1).SetFault(func(op vfs.Op, name string) error {
		isSegment := op == vfs.OpRead && strings.Contains(name, protocol.OffsetsTopic) && strings.HasSuffix(name, ".log")
		if isSegment && lastRead.Swap(name) != name && !strings.HasSuffix(name, "2.log") {
			flow.Pause(reading, 16*time.Second)
		}
		return nil
	})
	b.write("t", "new")
	time.Sleep(16 * time.Second) // which leaves the patience for the rest
	rig.Eventually(t, func() error {
		if waiting := b.Image().Topic(protocol.OffsetsTopic).Unamended; len(waiting) > 0 {
			return fmt.Errorf("the groups' partitions %v are not amended", waiting)
		}
		return nil
	})
	hurry()
	groups := b.admin()
	rig.Eventually(t, func() error {
		offsets, err := groups.FetchOffsets(rig.Context(t), "ahead")
		if got, _ := offsets.Lookup("t", 0); err == nil && got.At != 1 {
			t.Errorf("the group resumes at %d, past records that it has not read", got.At)
		}
		return err
	})

	// The transactions' log is still damaged, so the other cluster must not be told that it is ready to take over.
	a.Restart(1)
	if report := fmt.Sprint(a.Link(verb(admin.LinkFailback))); !strings.Contains(report, "yet to catch up") {
		t.Errorf("the failback's report is %s", report)
	}
	a.refuses(admin.LinkCommand{Verb: admin.LinkSwitchover, Name: "l", DryRun: true}, "yet to finish its own failover")
}
