package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

type quorumState = kmsg.DescribeQuorumResponseTopicPartition

func (n *testNode) seat() protocol.UUID { return n.controller.quorum.Self().DirID }

func holds(states []replicaState, n *testNode) bool {
	return slices.ContainsFunc(states, func(s replicaState) bool { return s.ReplicaID == n.id && s.ReplicaDirectoryID == n.seat() })
}

func (c *testCluster) addVoter(via, n *testNode) error {
	return kerr.ErrorForCode(forward[*kmsg.AddRaftVoterResponse](c, via,
		&kmsg.AddRaftVoterRequest{VoterID: n.id, VoterDirectoryID: n.seat(), TimeoutMillis: 30_000}).ErrorCode)
}

func (c *testCluster) removeVoter(via *testNode, id int32, seat protocol.UUID) error {
	return kerr.ErrorForCode(forward[*kmsg.RemoveRaftVoterResponse](c, via, &kmsg.RemoveRaftVoterRequest{VoterID: id, VoterDirectoryID: seat}).ErrorCode)
}

// awaitCopy waits until the node's own controller holds all that via's broker has seen.
func (c *testCluster) awaitCopy(n, via *testNode) {
	c.t.Helper()
	index := via.member.Image().Index()
	must(c.t, n.controller.history.grown.await(c.ctx, func() bool { return n.controller.Image().Index() >= index }))
}

func TestFoundingWaitsForEveryListedVoter(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	first := c.add(1, combined)
	c.add(2, combined)
	ctx, cancel := context.WithTimeout(c.ctx, 300*time.Millisecond)
	defer cancel()
	if first.controller.Ready(ctx) == nil {
		t.Fatal("two of three empty voters founded a cluster, though the third might hold one")
	}
	c.add(3, combined)
	c.awaitUnfenced(1, 2, 3)
	if id := first.member.Image().ClusterID(); id.IsZero() || id != c.nodes[3].member.Image().ClusterID() {
		t.Fatal("the nodes are not of one cluster")
	}
}

func TestVotersAreAddedAndRemoved(t *testing.T) {
	c := newCluster(t)
	c.settings = map[string]string{"controller.quorum.bootstrap.servers": controllerAddress(1) + "," + controllerAddress(2)}
	outsider := c.add(3, combined) // it is not listed, so it must not found
	c.startCombined(1, 2)
	c.awaitUnfenced(1, 2, 3)
	via := c.nodes[1]
	c.createTopic(via, "orders", 3, 3)
	c.awaitQuorum(via, func(q quorumState) bool { return holds(q.Observers, outsider) })

	must(t, c.addVoter(via, outsider))
	if err := c.addVoter(via, outsider); !errors.Is(err, kerr.DuplicateVoter) {
		t.Fatalf("want DUPLICATE_VOTER, got %v", err)
	}
	if err := c.removeVoter(via, 3, protocol.NewUUID()); !errors.Is(err, kerr.VoterNotFound) {
		t.Fatalf("want VOTER_NOT_FOUND, got %v", err)
	}
	leader, _ := c.active()
	must(t, c.removeVoter(via, leader.id, leader.seat()))
	c.awaitQuorum(via, func(q quorumState) bool { return len(q.CurrentVoters) == 2 && holds(q.Observers, leader) })

	// The members must outlast a power cut, which loses the commit index.
	for _, n := range c.nodes {
		c.kill(n)
	}
	for _, n := range c.nodes {
		c.start(n)
	}
	if q := c.describeQuorum(via); len(q.CurrentVoters) != 2 || holds(q.CurrentVoters, leader) {
		t.Fatalf("after a restart: %+v", q)
	}
}

func TestTheLastVoterIsNotRemoved(t *testing.T) {
	c := newCluster(t)
	c.startCombined(1)
	if err := c.removeVoter(c.nodes[1], 1, c.nodes[1].seat()); !errors.Is(err, kerr.InvalidRequest) {
		t.Fatalf("want INVALID_REQUEST, got %v", err)
	}
}

func TestEachVoterInTurnIsWipedAndRetakesItsSeat(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	c.createTopic(c.nodes[1], "orders", 3, 3)
	id := c.nodes[1].member.Image().Topic("orders").ID
	for _, n := range c.nodes {
		c.kill(n)
		n.wipe()
		c.start(n)
		c.awaitUnfenced(1, 2, 3)
		c.awaitQuorum(n, func(q quorumState) bool { return len(q.CurrentVoters) == 3 && holds(q.CurrentVoters, n) })
		c.awaitCopy(n, n)
		if n.controller.Image().TopicByID(id) == nil {
			t.Fatalf("node %d came back without the topic", n.id)
		}
	}
}

func TestAFollowerBehindTheSnapshotCatchesUp(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.settings["metadata.log.max.record.bytes.between.snapshots"] = "2000"
	c.startCombined(1, 2, 3)
	leader, behind := c.active()
	c.kill(behind)
	for i := range 100 {
		c.createTopic(leader, fmt.Sprint("topic-", i), 1, 1)
	}
	if _, err := leader.disk.Stat(metadataDir + "/snapshot"); err != nil {
		t.Fatal("the leader took no snapshot:", err)
	}
	for range 2 { // once from the leader, and once from its own disk
		c.start(behind)
		c.awaitUnfenced(1, 2, 3)
		c.awaitCopy(behind, leader)
		if !bytes.Equal(behind.controller.Image().Snapshot(), behind.member.Image().Snapshot()) || behind.member.Image().NumTopics() != 100 {
			t.Fatal("the follower's image differs from the leader's")
		}
		c.kill(behind)
	}
}

func TestAnsweredChangesSurviveAPowerCutAtEveryWrite(t *testing.T) {
	c := newCluster(t)
	c.settings["metadata.log.max.record.bytes.between.snapshots"] = "400"
	type crash struct {
		disk     *vfs.Mem
		answered int
	}
	var crashes []crash
	n := &testNode{id: 1, roles: combined, dir: protocol.NewUUID(), disk: vfs.NewMem(), cleanEpoch: -1, fatal: make(chan error, 2)}
	c.nodes[1] = n
	answered, disk := 0, n.disk
	disk.SetFault(func(vfs.Op, string) error {
		n.mu.Lock()
		defer n.mu.Unlock()
		crashes = append(crashes, crash{disk.Crash(uint64(len(crashes) % 3 * len(crashes))), answered})
		return nil
	})
	c.start(n)
	c.awaitUnfenced(1)
	for i := range 8 {
		c.createTopic(n, fmt.Sprint("topic-", i), 1, 1)
		n.mu.Lock()
		answered++
		n.mu.Unlock()
	}
	c.kill(n)
	for i, crash := range crashes {
		n.disk, n.clusterID = crash.disk, protocol.UUID{}
		c.start(n)
		c.awaitUnfenced(1)
		if got := n.member.Image().NumTopics(); got < crash.answered {
			t.Fatalf("cut at write %d: %d of %d topics are left", i, got, crash.answered)
		}
		c.kill(n)
	}
}

func TestAFailedSyncStopsTheController(t *testing.T) {
	c := newCluster(t, 1, 2, 3)
	c.startCombined(1, 2, 3)
	leader, broken := c.active()
	broken.disk.SetFault(func(vfs.Op, string) error { return syscall.EIO })
	c.createTopic(leader, "orders", 1, 1)
	broken.wantFatal(c, metadataDir)
}

func TestMissingOrDamagedMetadataNeverLooksLikeANewCluster(t *testing.T) {
	c := newCluster(t)
	c.startCombined(1)
	n := c.nodes[1]
	c.kill(n)
	must(t, vfs.Replace(n.disk, metadataDir+"/state", []byte("not what was written")))
	if err := c.tryStart(n); !errors.Is(err, vfs.ErrDamaged) {
		t.Fatalf("with a damaged file: %v", err)
	}
	must(t, n.disk.RemoveAll(metadataDir))
	if err := c.tryStart(n); err == nil || !strings.Contains(err.Error(), "holds no metadata") {
		t.Fatalf("without the directory: %v", err)
	}
}

type viaBroker struct{ *Member }

func (b viaBroker) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	return b.Forward(ctx, req)
}

func TestRecoveryAfterTheMajorityIsGone(t *testing.T) {
	for _, source := range []string{"own directory", "backup"} {
		t.Run(source, func(t *testing.T) {
			c := newCluster(t, 7, 8, 9)
			for _, id := range []int32{7, 8, 9} {
				c.add(id, controllerOnly)
			}
			short, long := c.add(1, brokerOnly), c.add(2, brokerOnly)
			c.awaitUnfenced(1, 2)
			c.createTopic(short, "orders", 2, 2)
			survivor := c.nodes[7]
			c.awaitCopy(survivor, short)
			options := RecoverOptions{Dir: metadataDir, NodeID: 7, ClusterID: short.member.Image().ClusterID()}
			if source == "backup" {
				var err error
				options.Backup, err = FetchBackup(c.ctx, viaBroker{short.member})
				must(t, err)
			}
			options.Files = vfs.NewCache(survivor.disk, 16)
			if _, _, err := Recover(options); !errors.Is(err, vfs.ErrLocked) {
				t.Fatalf("recovering a running controller: %v", err)
			}

			// The brokers see more than the survivor and the backup know of.
			c.kill(survivor)
			producerID, err := short.member.NextProducerID(c.ctx)
			must(t, err)
			c.stop(long)
			seen := short.member.Image()
			c.kill(c.nodes[8])
			c.kill(c.nodes[9])

			options.Files = vfs.NewCache(survivor.disk, 16)
			_, kept, err := Recover(options)
			must(t, err)
			if _, err := survivor.disk.Stat(kept + "/state"); err != nil {
				t.Fatal("the former directory was not kept:", err)
			}
			c.start(survivor)
			short.wantFatal(c, "restart the broker")
			c.kill(short)
			short.logEnd, long.logEnd = 3, 8
			c.start(short)
			c.start(long)
			c.awaitUnfenced(1, 2)
			image := c.await(short, ledWithout(metadata.NoLeader))
			for i, p := range image.Topic("orders").Partitions() {
				if p.Leader != long.id || p.LeaderEpoch <= seen.Topic("orders").Partition(i).LeaderEpoch {
					t.Fatalf("want the longer log to lead in a new epoch, got %+v", p)
				}
			}
			next, err := short.member.NextProducerID(c.ctx)
			if err != nil || next>>40 == producerID>>40 || image.Recoveries() != 1 || image.ClusterID() != seen.ClusterID() {
				t.Fatalf("producer id %d after %d, %d recoveries, %v", next, producerID, image.Recoveries(), err)
			}
			fresh := c.nodes[8]
			fresh.wipe()
			c.start(fresh)
			must(t, c.addVoter(short, fresh))
		})
	}
}

func TestADamagedBackupIsRefused(t *testing.T) {
	c := newCluster(t)
	c.startCombined(1)
	content, err := FetchBackup(c.ctx, viaBroker{c.nodes[1].member})
	must(t, err)
	if _, _, err := Recover(RecoverOptions{Files: vfs.NewCache(vfs.NewMem(), 4), Dir: metadataDir, ClusterID: protocol.NewUUID(), Backup: content}); err == nil {
		t.Fatal("another cluster's backup was taken")
	}
	content[len(content)/2] ^= 1
	if _, err := ReadBackup(content); err == nil {
		t.Fatal("a flipped bit went unnoticed")
	}
}

func TestABackupDoesNotReplaceALaterCopyThatHasMoreTopics(t *testing.T) {
	c := newCluster(t, 7)
	controller, broker := c.add(7, controllerOnly), c.add(1, brokerOnly)
	c.awaitUnfenced(1)
	backup, err := FetchBackup(c.ctx, viaBroker{broker.member})
	must(t, err)
	c.createTopic(broker, "later", 1, 1)
	c.kill(controller)
	options := RecoverOptions{Files: vfs.NewCache(controller.disk, 16), Dir: metadataDir, NodeID: 7, Backup: backup}
	if _, _, err := Recover(options); err == nil || !strings.Contains(err.Error(), "lacks topic later") {
		t.Fatalf("got %v", err)
	}
	options.Backup = nil
	if image, _, err := Recover(options); err != nil || image.Topic("later") == nil {
		t.Fatalf("the own copy was harmed: %v", err)
	}
}
