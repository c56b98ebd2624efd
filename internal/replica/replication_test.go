package replica_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cluster has the topic "t", of one partition.
type cluster struct {
	*rig.Faulty
	t *testing.T
}

type settings = map[string]string

// Of six nodes the first three are the controllers, so the others can all be lost.
var brokersOnly = []int32{4, 5, 6}

func newCluster(t *testing.T, replicas []int32, topic settings, broker func(id int) settings) *cluster {
	t.Helper()
	t.Parallel()
	c := &cluster{Faulty: rig.NewFaulty(t, int(max(3, slices.Max(replicas))), broker), t: t}
	c.Conn(1).Create(rig.Topic{Name: "t", Replicas: [][]int32{replicas}, Config: topic})
	return c
}

func every(s settings) func(int) settings { return func(int) settings { return s } }

var (
	shortLag   = every(settings{"replica.lag.time.max.ms": "500"})
	stayingPut = every(settings{"auto.leader.rebalance.enable": "false"})
)

// await waits until a broker knows this leader and ISR. The leader, if any, is first in the ISR.
func (c *cluster) await(via int, isr ...int32) {
	c.t.Helper()
	conn, leader := c.Conn(via), append(slices.Clone(isr), -1)[0]
	rig.Eventually(c.t, func() error {
		p := conn.Describe("t")[0]
		if p.LeaderID != leader || !slices.Equal(slices.Sorted(slices.Values(p.ISR)), slices.Sorted(slices.Values(isr))) {
			return fmt.Errorf("the partition is %+v, want the leader and ISR %v", p, isr)
		}
		return nil
	})
}

func (c *cluster) produce(via int, acks int16, values ...string) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return c.Conn(via).Produce(rig.ProduceRequest("t", 0, acks, rig.Batch(batch.NoProducer, values...)))
}

// produceAside starts an acks=all produce, waits until it is appended, and returns the wait for its error code.
func (c *cluster) produceAside(via int, records []byte) func() int16 {
	conn, done := c.Conn(via), make(chan int16, 1)
	before := len(c.stored(via))
	go func() {
		resp, err := conn.Try(rig.ProduceRequest("t", 0, -1, records))
		if err != nil {
			done <- kerr.NetworkException.Code
		} else {
			done <- resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
		}
	}()
	rig.Eventually(c.t, func() error {
		if len(c.stored(via)) == before {
			return errors.New("the batch is not appended")
		}
		return nil
	})
	return func() int16 { return <-done }
}

func (c *cluster) expectVisible(via int, want ...string) {
	c.t.Helper()
	if got := rig.Values(c.t, c.Conn(via).Fetch(rig.FetchRequest("t", 0)).RecordBatches); !slices.Equal(got, want) {
		c.t.Fatalf("broker %d shows %q, want %q", via, got, want)
	}
}

func (c *cluster) stored(id int) []byte {
	stored, _ := rig.Stored(c.Disk(id), c.Dir(id), "t", 0) // a file may be going as it is read
	return stored
}

// awaitStored waits until the brokers' logs are the same bytes, and hold these values.
func (c *cluster) awaitStored(ids []int32, want ...string) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		first := c.stored(int(ids[0]))
		for _, id := range ids[1:] {
			if !bytes.Equal(c.stored(int(id)), first) {
				return fmt.Errorf("the logs of %d and %d differ", ids[0], id)
			}
		}
		if got := rig.Values(c.t, first); !slices.Equal(got, want) {
			return fmt.Errorf("the logs hold %.20q, want %.20q", got, want)
		}
		return nil
	})
}

func TestAcksAllTakesOneBrokerDownAndNeverTwo(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, nil)
	c.Kill(6)
	c.Conn(4).Write("t", 0, "two copies")
	c.Kill(5)
	if code := c.produce(4, -1, "one copy").ErrorCode; code != kerr.NotEnoughReplicas.Code && code != kerr.NotEnoughReplicasAfterAppend.Code {
		t.Fatalf("with one replica left, acks=all got %v", kerr.ErrorForCode(code))
	}
	c.await(4, 4)
	rig.ExpectCode(t, c.produce(4, -1, "refused").ErrorCode, kerr.NotEnoughReplicas)
	rig.ExpectCode(t, c.produce(4, 1, "acks=1").ErrorCode, nil)
	c.expectVisible(4, "two copies") // the high watermark is frozen

	c.Restart(5, 6)
	c.await(4, 4, 5, 6)
	c.Conn(4).Write("t", 0, "three copies")
	values := rig.Values(t, c.stored(4))
	c.awaitStored(brokersOnly, values...)
	if c.expectVisible(4, values...); slices.Contains(values, "refused") {
		t.Error("a refused batch was stored")
	}
}

func TestALaggingFollowerLeavesTheISRAndComesBack(t *testing.T) {
	c := newCluster(t, []int32{1, 2, 3}, nil, shortLag)
	c.Cut(1, 3)
	c.Conn(1).Write("t", 0, "a")
	c.await(1, 1, 2)
	c.Heal()
	c.await(3, 1, 2, 3)
	c.awaitStored([]int32{1, 2, 3}, "a")
}

func TestUnreplicatedRecordsAreHiddenAndTruncatedByEpoch(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, stayingPut)
	c.Conn(4).Write("t", 0, "committed")
	c.Cut(4, 5, 6)
	rig.ExpectCode(t, c.produce(4, 1, "doomed", "doomed too").ErrorCode, nil)
	c.expectVisible(4, "committed")
	if answer := c.Conn(4).Fetch(rig.FetchRequest("t", 2)); answer.ErrorCode != 0 || len(answer.RecordBatches) > 0 {
		t.Errorf("a fetch between the high watermark and the end got %+v", answer)
	}
	c.Kill(4)
	c.await(5, 5, 6)
	c.Conn(5).Write("t", 0, "later")
	c.Heal()
	c.Restart(4)
	c.await(5, 5, 4, 6)
	c.awaitStored(brokersOnly, "committed", "later")
}

func TestAFollowerKeepsNothingOfAHistoryThatPartedAmongDeletedRecords(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, stayingPut)
	c.Conn(4).Write("t", 0, "committed")
	c.Cut(4, 5, 6)
	doomed := rig.Batch(batch.Producer{ID: 7}, "doomed")
	rig.ExpectCode(t, c.Conn(4).Produce(rig.ProduceRequest("t", 0, 1, doomed)).ErrorCode, nil)
	c.Kill(4)
	c.await(5, 5, 6)
	c.Conn(5).Write("t", 0, "deleted")
	rig.Ask[*kmsg.DeleteRecordsResponse](c.Conn(5), &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}}},
	}})
	c.Heal()
	c.Restart(4)
	c.await(5, 5, 4, 6)
	c.stop(5)
	c.await(4, 4, 6)
	if retry := c.Conn(4).Produce(rig.ProduceRequest("t", 0, -1, doomed)); retry.ErrorCode != 0 || retry.BaseOffset != 2 {
		t.Errorf("the retry of a batch that was never committed got %+v, want it stored at 2", retry)
	}
}

func TestAFollowerThatDamageKeepsFromTruncatingCopiesAnew(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, stayingPut)
	c.Conn(4).Write("t", 0, "committed")
	c.Cut(4, 5, 6)
	rig.ExpectCode(t, c.produce(4, 1, "doomed").ErrorCode, nil)
	c.Cut(5, 4) // or it might truncate as it stops
	c.stop(4)
	const formatAt = 16
	segment, err := c.Disk(4).OpenFile(c.Dir(4)+"/t-0/00000000000000000000.log", os.O_RDWR)
	if err == nil {
		_, err = segment.WriteAt([]byte{9}, formatAt)
	}
	if err != nil {
		t.Fatal(err)
	}
	c.await(5, 5, 6)
	c.Conn(5).Write("t", 0, "later")
	c.Heal()
	c.Restart(4)
	c.await(5, 5, 4, 6)
	c.awaitStored(brokersOnly, "committed", "later")
}

func TestACommitFollowsASyncThatWaitedForDescriptors(t *testing.T) {
	c := newCluster(t, []int32{1}, settings{"flush.messages": "1"}, nil)
	var isShort atomic.Bool
	isShort.Store(true)
	c.Disk(1).SetFault(func(op vfs.Op, name string) error {
		// A new log's first sync opens the file that its first write has made.
		if op == vfs.OpOpen && strings.HasSuffix(filepath.ToSlash(name), "t-0/partition.meta") && len(c.stored(1)) > 0 && isShort.Swap(false) {
			return syscall.EMFILE
		}
		return nil
	})
	rig.ExpectCode(t, c.produce(1, 1, "a").ErrorCode, nil)
	conn := c.Conn(1)
	rig.Eventually(t, func() error {
		if end := conn.ListOffset("t", 0, -1).Offset; end != 1 {
			return fmt.Errorf("the high watermark is %d", end)
		}
		return nil
	})
	if isShort.Load() {
		t.Error("the sync never met the shortage")
	}
}

func TestAWaitingProduceFailsWhenLeadershipMoves(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, nil)
	c.Cut(4, 5, 6)
	outcome := c.produceAside(4, rig.Batch(batch.NoProducer, "uncommitted"))
	c.reassign(5, 6)
	rig.ExpectCode(t, outcome(), kerr.NotLeaderForPartition)
	c.await(4, 5, 6)
	if answer := c.produce(4, -1, "x"); answer.CurrentLeader.LeaderID != 5 {
		t.Errorf("the former leader answers %+v, want a pointer to broker 5", answer)
	}
}

func TestAProduceTimesOutAndItsRetryWaitsForReplicasToo(t *testing.T) {
	c := newCluster(t, []int32{1, 2, 3}, nil, nil)
	c.Cut(1, 2, 3)
	req := rig.ProduceRequest("t", 0, -1, rig.Batch(batch.Producer{ID: 7}, "once"))
	req.TimeoutMillis = 20
	for range 2 {
		rig.ExpectCode(t, c.Conn(1).Produce(req).ErrorCode, kerr.RequestTimedOut)
	}
	c.Heal()
	req.TimeoutMillis = 30_000
	rig.ExpectCode(t, c.Conn(1).Produce(req).ErrorCode, nil)
	c.Kill(1)
	c.await(2, 2, 3)
	if answer := c.Conn(2).Produce(req); answer.ErrorCode != 0 || answer.BaseOffset != 0 {
		t.Errorf("the new leader answers the retry with %+v", answer)
	}
	c.awaitStored([]int32{2, 3}, "once")
}

func TestANewLeaderWithholdsItsEndUntilItIsCommitted(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, nil)
	c.Cut(4, 6)
	rig.ExpectCode(t, c.produce(4, 1, "a").ErrorCode, nil)
	c.awaitStored([]int32{4, 5}, "a")
	c.Cut(5, 6)
	c.Kill(4)
	c.await(5, 5, 6)
	rig.ExpectCode(t, c.Conn(5).ListOffset("t", 0, -1).ErrorCode, kerr.OffsetNotAvailable)
	c.Heal()
	c.Conn(5).Write("t", 0, "b")
	if end := c.Conn(5).ListOffset("t", 0, -1); end.ErrorCode != 0 || end.Offset != 2 {
		t.Errorf("the end is %+v, want 2", end)
	}
}

func TestOnlyAFetchOfTheRightEpochsAndHistoryIsCounted(t *testing.T) {
	c := newCluster(t, []int32{4, 5}, settings{"min.insync.replicas": "1"}, stayingPut)
	id := rig.Ask[*kmsg.MetadataResponse](c.Conn(1), &kmsg.MetadataRequest{Version: 12}).Topics[0].TopicID
	c.Conn(4).Write("t", 0, "a")
	c.Kill(4)
	c.Restart(4)
	c.await(5, 5, 4)
	c.Cut(5, 4)
	rig.ExpectCode(t, c.produce(5, 1, "b").ErrorCode, nil)

	epoch := c.Conn(5).Describe("t")[0].LeaderEpoch
	claimBoth := func(leaderEpoch, lastEpoch int32, brokerEpoch int64) kmsg.FetchResponseTopicPartition {
		req := rig.FetchRequest("", 2)
		req.Version, req.ReplicaState.ID, req.ReplicaState.Epoch, req.Topics[0].TopicID = 16, 4, brokerEpoch, id
		req.Topics[0].Partitions[0].CurrentLeaderEpoch, req.Topics[0].Partitions[0].LastFetchedEpoch = leaderEpoch, lastEpoch
		return c.Conn(5).Fetch(req)
	}
	const laterRun = 1 << 60
	rig.ExpectCode(t, claimBoth(epoch-1, epoch, laterRun).ErrorCode, kerr.FencedLeaderEpoch)
	rig.ExpectCode(t, claimBoth(epoch+1, epoch, laterRun).ErrorCode, kerr.UnknownLeaderEpoch)
	rig.ExpectCode(t, claimBoth(epoch, epoch, 0).ErrorCode, kerr.NotLeaderForPartition)
	if got := claimBoth(epoch, 0, laterRun).DivergingEpoch; got.Epoch != 0 || got.EndOffset != 1 {
		t.Errorf("a diverging follower is told %+v, want epoch 0 to end at 1", got)
	}
	c.expectVisible(5, "a")
	claimBoth(epoch, epoch, laterRun)
	c.expectVisible(5, "a", "b")
}

func TestANewPartitionDoesNotWaitBehindAParkedFetch(t *testing.T) {
	c := newCluster(t, []int32{1, 2, 3}, nil, every(settings{"replica.fetch.wait.max.ms": "600000", "replica.lag.time.max.ms": "600000", "replica.socket.timeout.ms": "600000"}))
	conn := c.Conn(1)
	conn.Write("t", 0, "parks the followers")
	for i := range 10 {
		name := fmt.Sprint("topic", i)
		conn.Create(rig.Topic{Name: name, Replicas: [][]int32{{1, 2, 3}}})
		conn.Write(name, 0, "x")
	}
}

func TestAWipedBrokerCopiesEverythingBeforeItCounts(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, nil)
	c.Conn(4).Write("t", 0, "a", "b")
	c.Wipe(4)
	c.Cut(5, 4)
	c.Restart(4)
	c.await(4, 5, 6)
	c.Heal()
	c.await(4, 4, 5, 6) // and, being preferred, it leads again
	c.awaitStored(brokersOnly, "a", "b")
}

func TestAWipedBrokerRejoinsAnIdlePartitionWhoseLeaderHearsOfItLate(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, every(settings{"broker.session.timeout.ms": "600000", "replica.fetch.wait.max.ms": "10"}))
	c.Conn(4).Write("t", 0, "a", "b")
	c.Wipe(6)
	c.await(4, 4, 5)
	quorum := rig.Ask[*kmsg.DescribeQuorumResponse](c.Conn(1), &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}})
	for _, controller := range quorum.Nodes {
		c.CutFrom(protocol.Address(controller.Listeners[0].Host, controller.Listeners[0].Port), 4)
	}
	c.Restart(6)
	c.awaitStored(brokersOnly, "a", "b")
	time.Sleep(100 * time.Millisecond) // for the fetch that says so to end, of which nothing shows
	c.Heal()
	c.await(4, 4, 5, 6)
}

func TestAReplicaWhoseFilesAreGoneIsNotTakenForEmpty(t *testing.T) {
	c := newCluster(t, []int32{4}, nil, nil)
	c.Conn(4).Write("t", 0, "a")
	if err := errors.Join(c.Stop(4), c.Disk(4).RemoveAll(c.Dir(4)+"/t-0")); err != nil {
		t.Fatal(err)
	}
	c.Restart(4)
	c.await(4)
	c.electUnclean()
	c.await(4, 4)
}

func TestATopicDeletedWhileABrokerWasDownGoesWhenItReturns(t *testing.T) {
	c := newCluster(t, brokersOnly, nil, nil)
	c.Conn(4).Write("t", 0, "old")
	c.Kill(6)
	rig.Ask[*kmsg.DeleteTopicsResponse](c.Conn(1), &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}, TimeoutMillis: 30_000})
	c.Restart(6)
	c.awaitStored(brokersOnly)
}
