package upkeep_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

var smallSegments = settings{"internal.segment.bytes": "4500", "flush.messages": "1"}

func (c *cluster) awaitIdentical(ids ...int) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		first, err := rig.Stored(c.Disk(ids[0]), c.Dir(ids[0]), "t", 0)
		for _, id := range ids[1:] {
			if other, _ := rig.Stored(c.Disk(id), c.Dir(id), "t", 0); err == nil && !bytes.Equal(first, other) {
				err = fmt.Errorf("the logs of %d and %d differ", ids[0], id)
			}
		}
		return err
	})
}

func TestTheScrubHasDamageRepairedFromOtherReplicas(t *testing.T) {
	c := newCluster(t, 3, smallSegments, settings{"log.scrub.interval.ms": "20"})
	c.fill(12)
	c.awaitIdentical(1, 2, 3)
	c.edit(1, c.segments(1)[1], overwrite(2500))
	c.edit(2, c.segments(2)[1], overwrite(500))
	c.edit(2, c.segments(2)[2], overwrite(3))
	c.awaitMetric(1, "klamm_log_repairs_total", 1)
	c.awaitMetric(2, "klamm_log_repairs_total", 1)
	c.awaitIdentical(1, 2, 3)
	c.awaitCount(1, 12)
}

func TestAFetchOfDamagedDataFailsAndLaterSegmentsAreKept(t *testing.T) {
	c := newCluster(t, 1, smallSegments, nil)
	c.fill(12)
	c.must(c.Stop(1))
	c.edit(1, c.segments(1)[1], overwrite(7)) // offset 4 now claims to be 127
	c.Restart(1)
	if records, err := read(c.Conn(1)); len(records) != 4 || !errors.Is(err, kerr.KafkaStorageError) {
		t.Fatalf("read %v, then: %v", records, err)
	}
	c.awaitMetric(1, "klamm_log_damaged_replicas", 1)
	rig.ExpectCode(t, c.deleteRecords(1, 8, 0).ErrorCode, nil) // the way out that the log names
	c.awaitRecords("8:=8 9:=9 10:=10 11:=11", 1)
	if c.metric(1, "klamm_log_damaged_replicas") != 0 {
		t.Error("the replica still counts as damaged")
	}
}

func TestAReplicaThatCannotBeOpenedGivesWayAndIsCopiedAnew(t *testing.T) {
	c := newCluster(t, 3, smallSegments, nil)
	c.fill(6)
	for _, id := range []int{3, 2, 1} { // broker 1 is the last in the ISR, and the first choice afterwards
		c.must(c.Stop(id))
	}
	c.edit(1, c.segments(1)[1], func(file vfs.File) error { return file.Truncate(100) })
	c.Restart(1, 2, 3)
	c.awaitISR(2, 1, 2, 3)
	c.awaitIdentical(1, 2, 3)
	c.awaitCount(1, 6)
	if kept := c.files(1, c.Dir(1), ".stray"); len(kept) != 1 {
		t.Errorf("the damaged files should have been kept, but there are %v", kept)
	}
}

var twoDirs = settings{"log.dirs": "/a,/b", "metadata.log.dir": "/metadata"}

// dirs returns the directory that holds a broker's replica, and the one that does not.
func (c *cluster) dirs(id int) (home, other string) {
	c.t.Helper()
	if home, _ = c.placement(id); home == "/a" {
		return home, "/b"
	}
	return home, "/a"
}

func (c *cluster) placement(id int) (home, future string) {
	for _, dir := range rig.Ask[*kmsg.DescribeLogDirsResponse](c.Conn(id), &kmsg.DescribeLogDirsRequest{Version: 4}).Dirs {
		for _, topic := range dir.Topics {
			if topic.Topic == "t" && topic.Partitions[0].IsFuture {
				future = dir.Dir
			} else if topic.Topic == "t" {
				home = dir.Dir
			}
		}
	}
	return home, future
}

func (c *cluster) move(id int, dir string) int16 {
	return rig.Ask[*kmsg.AlterReplicaLogDirsResponse](c.Conn(id), &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
		{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: "t", Partitions: []int32{0}}}},
	}}).Topics[0].Partitions[0].ErrorCode
}

// awaitOnlyIn waits until a broker's replica is in one directory, and nothing of it in the other.
func (c *cluster) awaitOnlyIn(id int, want string) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		home, future := c.placement(id)
		copies := 0
		for _, dir := range []string{"/a", "/b"} {
			copies += len(c.files(id, dir, "t-0")) + len(c.files(id, dir, ".moving"))
		}
		if home != want || future != "" || copies != 1 {
			return fmt.Errorf("the replica is in %q, on its way to %q, with %d copies", home, future, copies)
		}
		return nil
	})
}

func TestAFailedSyncTakesTheDirectoryOfflineAndMovesLeadership(t *testing.T) {
	c := newCluster(t, 3, settings{"flush.messages": "1"}, twoDirs)
	load := rig.StartLoad(t, c.Addresses(), "t", 1)
	load.AwaitProgress()
	home, other := c.dirs(1)
	c.Disk(1).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpSync && strings.HasPrefix(name, home) {
			return syscall.EIO
		}
		return nil
	})
	c.awaitISR(1, 2, 3)
	load.AwaitProgress()
	load.Verify()
	rig.ExpectCode(t, c.move(1, home), kerr.KafkaStorageError)
	c.Conn(1).Create(rig.Topic{Name: "new", Replicas: [][]int32{{1}}})
	if c.Conn(1).Write("new", 0, "x"); len(c.files(1, other, "new-0")) != 1 {
		t.Error("a new replica did not go to the directory that is left")
	}
}

func TestAFullDiskRefusesRecordsAndDoesAllElse(t *testing.T) {
	c := newCluster(t, 1, smallSegments, settings{"log.dir.reserve.bytes": "4194304"})
	c.Conn(1).Create(rig.Topic{Name: "old"})
	c.Conn(1).Write("old", 0, "x")
	c.fill(12)
	c.Disk(1).SetCapacity(64 << 20)
	takeEveryByte := func() {
		c.edit(1, "/hog", func(file vfs.File) error {
			if err := vfs.Allocate(file, 1<<30); !vfs.IsFull(err) {
				return fmt.Errorf("the disk is not full: %w", err)
			}
			return nil
		})
	}
	expectRefusal := func() {
		t.Helper()
		takeEveryByte()
		if err := c.produce(1, rig.Batch(batch.NoProducer, "refused")); !errors.Is(err, kerr.KafkaStorageError) || !kerr.IsRetriable(err) {
			t.Fatalf("a write got: %v", err)
		}
	}
	expectRefusal()
	consumer := rig.NewClient(t, c.Addresses(), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
	c.must(consumer.PollFetches(rig.Context(t)).Err())
	c.must(consumer.CommitUncommittedOffsets(rig.Context(t)))
	consumer.Close()

	expectRefusal()
	rig.ExpectCode(t, c.deleteRecords(1, 1, 0).ErrorCode, nil)
	takeEveryByte()
	deleted := rig.Ask[*kmsg.DeleteTopicsResponse](c.Conn(1), &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"old"}})
	rig.ExpectCode(t, deleted.Topics[0].ErrorCode, nil)
	takeEveryByte()
	c.setTopic("retention.bytes", "5000")
	c.awaitCount(1, 8)

	for _, stop := range []func(){func() { c.must(c.Stop(1)) }, func() { c.Kill(1) }} {
		takeEveryByte()
		stop()
		takeEveryByte()
		c.Restart(1)
		c.awaitCount(1, 8)
		expectRefusal()
	}
	c.must(c.Disk(1).Remove("/hog"))
	rig.Eventually(t, func() error { return c.produce(1, rig.Batch(batch.NoProducer, "taken")) })
	if info, err := c.Disk(1).Stat(c.Dir(1) + "/reserve"); err != nil || info.Size() != 4<<20 {
		t.Fatalf("the reserve is not whole again: %v, %v", info, err)
	}
}

func TestAFollowerOnAFullDiskStillDeletesRecords(t *testing.T) {
	c := newCluster(t, 3, smallSegments, settings{"log.dir.reserve.bytes": "4194304"})
	c.fill(12)
	c.awaitSegments(3, 3)
	c.Disk(3).SetCapacity(64 << 20)
	c.edit(3, "/hog", func(file vfs.File) error { _ = vfs.Allocate(file, 1<<30); return nil })
	for range 2 { // the first may fit in what its roll frees of the reserve
		c.Conn(1).Produce(rig.ProduceRequest("t", 0, 1, rig.Batch(batch.NoProducer, strings.Repeat("x", 4000))))
	}
	c.deleteRecords(1, 8, 0)
	rig.Eventually(t, func() error {
		if first := c.segments(3)[0]; !strings.HasSuffix(first, "08.log") {
			return fmt.Errorf("the follower still has %s", first)
		}
		return nil
	})
	c.must(c.Disk(3).Remove("/hog"))
	c.awaitIdentical(1, 3)
}
