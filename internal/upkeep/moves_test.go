package upkeep_test

import (
	"errors"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestReplicasMoveBetweenDirectoriesUnderLoad(t *testing.T) {
	c := newCluster(t, 3, settings{"internal.segment.bytes": "50000"}, twoDirs)
	load := rig.StartLoad(t, c.Addresses(), "t", 1)
	rig.ExpectCode(t, c.move(1, "/c"), kerr.LogDirNotFound)
	for _, id := range []int{1, 2, 1} {
		load.AwaitProgress()
		_, other := c.dirs(id)
		rig.ExpectCode(t, c.move(id, other), nil)
		c.awaitOnlyIn(id, other)
	}
	load.AwaitProgress()
	load.Verify()
	c.awaitISR(1, 1, 2, 3)
}

func TestAThrottledMoveCanBeCalledOffAndOutlastsARestart(t *testing.T) {
	c := newCluster(t, 1, nil, twoDirs)
	const rate = "replica.alter.log.dirs.io.max.bytes.per.second"
	c.set(kmsg.ConfigResourceTypeBroker, "", rate, "1")
	c.fill(100)
	home, other := c.dirs(1)
	c.move(1, other)
	if _, future := c.placement(1); future != other {
		t.Fatalf("the future replica is in %q", future)
	}
	c.move(1, home)
	c.awaitOnlyIn(1, home)

	c.move(1, other)
	rig.Eventually(t, func() error {
		if len(c.files(1, other, ".moving")) == 0 {
			return errors.New("the copy has not begun")
		}
		return nil
	})
	c.must(c.Stop(1))
	c.Restart(1)
	c.set(kmsg.ConfigResourceTypeBroker, "", rate, "1000000000")
	c.awaitOnlyIn(1, other)
	c.awaitCount(1, 100)
}

func TestAPowerCutAtAnyStepOfAMoveLosesNothing(t *testing.T) {
	c := newCluster(t, 1, smallSegments, twoDirs)
	c.fill(6)
	for cutAt, isDone := int64(1), false; !isDone; cutAt++ {
		home, other := c.dirs(1)
		var syncs atomic.Int64
		c.Disk(1).SetFault(func(op vfs.Op, _ string) error {
			if syncs.Load() >= cutAt || (op == vfs.OpSync || op == vfs.OpSyncDir) && syncs.Add(1) >= cutAt {
				return errors.New("the power is off")
			}
			return nil
		})
		c.move(1, other)
		rig.Eventually(t, func() error {
			_, err := c.Disk(1).Stat(home + "/t-0")
			if isDone = errors.Is(err, fs.ErrNotExist); !isDone && syncs.Load() < cutAt {
				return errors.New("the move goes on")
			}
			return nil
		})
		c.PowerCut(uint64(cutAt), 1)
		c.Restart(1)
		c.awaitCount(1, 6)
		rig.Eventually(t, func() error {
			if _, future := c.placement(1); future != "" {
				return errors.New("the move has been taken up again")
			}
			return nil
		})
		home, _ = c.dirs(1)
		c.awaitOnlyIn(1, home)
	}
}

func TestAPartitionMovedByHandIsFound(t *testing.T) {
	c := newCluster(t, 1, nil, twoDirs)
	c.fill(3)
	home, other := c.dirs(1)
	c.must(c.Stop(1))
	c.must(c.Disk(1).Rename(home+"/t-0", other+"/t-0"))
	c.Restart(1)
	c.awaitCount(1, 3)
	c.awaitOnlyIn(1, other)
}

func (c *cluster) awaitNoMove(id int) {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		if _, future := c.placement(id); future != "" {
			return errors.New("the move goes on")
		}
		return nil
	})
}

func TestAMoveToABadDiskLeavesTheReplicaWhereItWas(t *testing.T) {
	for name, fault := range map[string]struct {
		op        vfs.Op
		err       error
		isOffline bool
	}{"full": {vfs.OpWrite, syscall.ENOSPC, false}, "failing": {vfs.OpSync, syscall.EIO, true}} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1, smallSegments, twoDirs)
			c.fill(6)
			home, other := c.dirs(1)
			c.Disk(1).SetFault(func(op vfs.Op, name string) error {
				if op == fault.op && strings.Contains(name, ".moving") {
					return fault.err
				}
				return nil
			})
			c.move(1, other)
			c.awaitNoMove(1)
			c.awaitOnlyIn(1, home)
			c.fill(1)
			c.awaitCount(1, 7)
			if isOffline := c.metric(1, "klamm_log_dirs_offline") == 1; isOffline != fault.isOffline {
				t.Errorf("the target is offline: %v", isOffline)
			}
		})
	}
}

func TestATargetThatFailsAtTheLastMomentDoesNotTakeTheOnlyCopy(t *testing.T) {
	c := newCluster(t, 1, smallSegments, twoDirs)
	c.fill(6)
	home, other := c.dirs(1)
	listing, deciding := newGate(t), newGate(t)
	c.Disk(1).SetFault(func(op vfs.Op, name string) error {
		switch {
		case op == vfs.OpSync && name == other+"/checkpoints":
			listing.pass()
			return syscall.EIO
		case op == vfs.OpSync && strings.HasPrefix(name, "/metadata") && len(c.files(1, other, "t-0")) > 0:
			deciding.pass()
		}
		return nil
	})
	c.move(1, other)
	deciding.await(t)
	listing.open()
	c.awaitMetric(1, "klamm_log_dirs_offline", 1)
	deciding.open()
	c.Conn(1).Create(rig.Topic{Name: "later"})
	if stored, err := rig.Stored(c.Disk(1), home, "t", 0); err != nil || len(rig.Values(t, stored)) != 6 {
		t.Fatalf("%d bytes are left on the sound disk (%v)", len(stored), err)
	}
	c.Kill(1)
	c.Disk(1).SetFault(nil)
	c.Restart(1)
	c.awaitCount(1, 6)
}

// gate holds up the calls on a disk that it is put in the way of.
type gate struct {
	isReached atomic.Bool
	opened    chan struct{}
	open      func()
}

func newGate(t *testing.T) *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) pass() {
	g.isReached.Store(true)
	<-g.opened
}

func (g *gate) await(t *testing.T) {
	t.Helper()
	rig.Eventually(t, func() error {
		if !g.isReached.Load() {
			return errors.New("the gate has not been reached")
		}
		return nil
	})
}

func TestAMoveKeepsWhatWasCommittedDuringItsLastStep(t *testing.T) {
	c := newCluster(t, 2, settings{"internal.segment.bytes": "1100"}, twoDirs)
	c.fill(1)
	_, other := c.dirs(1)
	second, third, frozen := newGate(t), newGate(t), newGate(t)
	c.Disk(2).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpWrite && strings.HasSuffix(name, "t-0/00000000000000000001.log") {
			second.pass()
		} else if op == vfs.OpWrite && strings.HasSuffix(name, "t-0/00000000000000000002.log") {
			third.pass()
		}
		return nil
	})
	c.Disk(1).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpSyncDir && strings.HasSuffix(name, ".moving") {
			frozen.pass()
		}
		return nil
	})
	for range 2 {
		c.Conn(1).Produce(rig.ProduceRequest("t", 0, 1, rig.Batch(batch.NoProducer, strings.Repeat("x", 1000))))
	}
	c.move(1, other)
	frozen.await(t)
	second.open()
	third.await(t)
	frozen.open()
	c.awaitOnlyIn(1, other)
	if answer := c.Conn(1).Fetch(rig.FetchRequest("t", 0)); answer.HighWatermark != 2 {
		t.Fatalf("the high watermark was 2, and is now %d", answer.HighWatermark)
	}
}
