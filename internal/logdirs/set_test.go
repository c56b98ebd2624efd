package logdirs

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestCleanMarkerVouchesForEverythingAndOnlyOnce(t *testing.T) {
	for _, syncDiskErr := range []error{nil, errors.ErrUnsupported} {
		disk := vfs.NewMem()
		write(t, open(t, Options{FS: disk}), id(0))
		disk = disk.Kill()
		disk.SetFault(failing(syncDiskErr, "", vfs.OpSyncDisk))
		s := open(t, Options{FS: disk})
		equal(t, "epoch after a kill", s.CleanBrokerEpoch(), -1)
		write(t, s, id(1)).SetHighWatermark(1)
		must(t, s.Close(5))

		disk = disk.Crash(0)
		s = open(t, Options{FS: disk})
		equal(t, "epoch after a stop", s.CleanBrokerEpoch(), 5)
		equal(t, "epoch after a power cut", open(t, Options{FS: disk.Crash(0)}).CleanBrokerEpoch(), -1)
		equal(t, "end of the log that stayed closed", endOffset(t, s, id(0)), 1)
		equal(t, "high watermark", write(t, s, id(1)).HighWatermark(), 1)
	}
}

func TestLostNeverLooksLikeEmpty(t *testing.T) {
	for name, lose := range map[string]func(*vfs.Mem){
		"removed":      func(disk *vfs.Mem) { must(t, disk.RemoveAll("/a/topic-0")) },
		"emptied":      func(disk *vfs.Mem) { must(t, errors.Join(disk.RemoveAll("/a/topic-0"), disk.MkdirAll("/a/topic-0"))) },
		"damaged meta": func(disk *vfs.Mem) { flipByte(t, disk, "/a/topic-0/partition.meta", 20) },
	} {
		disk := vfs.NewMem()
		s := open(t, Options{FS: disk})
		write(t, s, id(0))
		endOffset(t, s, id(1))
		must(t, s.Close(1))
		lose(disk)
		for range 2 {
			must(t, s.Close(1))
			if s = open(t, Options{FS: disk}); !slices.Equal(s.Lost(), []protocol.PartitionID{id(0)}) {
				t.Fatalf("%s: lost %v", name, s.Lost())
			}
			_, err := openLog(s, id(0))
			wantError(t, err, ErrLost)
		}
		equal(t, "records set aside", strings.Contains(snapshot(disk, "/a"), ".stray/00000000000000000000.log"), name == "damaged meta")
		must(t, s.Remove(id(0)))
		equal(t, "end once removed", endOffset(t, s, id(0)), 0)
		must(t, s.Close(1))
		equal(t, "lost once removed", len(open(t, Options{FS: disk}).Lost()), 0)
	}
}

func TestDamagedOrMissingJournalIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		s := open(t, Options{FS: disk})
		for partition := range int32(2) {
			write(t, s, id(partition))
			pass(defaultSyncInterval)
		}
		killed := disk.Kill()
		flipByte(t, killed, "/a/checkpoints", 20)
		_, err := Open(Options{FS: killed, Paths: []string{"/a"}})
		wantMessage(t, err, "/a/checkpoints is damaged at byte 0")

		must(t, errors.Join(s.Close(1), disk.Remove("/a/checkpoints")))
		_, err = Open(Options{FS: disk, Paths: []string{"/a"}})
		wantMessage(t, err, "/a/checkpoints is missing")
		must(t, vfs.Replace(disk, "/a/checkpoints", nil))
		equal(t, "end after the remedy", endOffset(t, open(t, Options{FS: disk}), id(1)), 1)
	})
}

func TestRecreatedTopicInheritsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, recreated := vfs.NewMem(), protocol.PartitionID{TopicID: protocol.UUID{2}}
		s := open(t, Options{FS: disk})
		must(t, disk.MkdirAll("/a/metadata/log"))
		old := write(t, s, id(0))
		pass(defaultSyncInterval)
		equal(t, "end", endOffset(t, s, recreated), 0)
		wantError(t, appendOne(old), commitlog.ErrClosed)

		killed := disk.Kill()
		s = open(t, Options{FS: killed})
		equal(t, "lost and stored", len(s.Lost())+len(s.Stored()), 0)
		pass(time.Second)
		for _, files := range []string{snapshot(disk, "/a"), snapshot(killed, "/a")} {
			if strings.Contains(files, ".log") || !strings.Contains(files, "metadata/log") {
				t.Fatalf("the directory holds\n%s", files)
			}
		}
	})
}

func TestBackgroundSyncOfManyLogsIsOneSyncOfTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		s := open(t, Options{FS: disk})
		calls := countCalls(disk)
		var last *commitlog.Log
		for partition := range int32(100) {
			last = write(t, s, id(partition))
			pass(time.Millisecond)
		}
		equal(t, "syncs while writing", calls.of(vfs.OpSync, vfs.OpSyncDir, vfs.OpSyncDisk), 0)
		pass(defaultSyncInterval)
		equal(t, "syncs of the disk, and others", [2]int{calls.of(vfs.OpSyncDisk), calls.of(vfs.OpSync, vfs.OpSyncDir)}, [2]int{1, 1})
		equal(t, "synced offset", last.SyncedOffset(), 1)
		equal(t, "partitions after a power cut", len(open(t, Options{FS: disk.Crash(0)}).Stored()), 100)

		calls = countCalls(disk)
		pass(time.Hour)
		equal(t, "calls while idle", calls.of(vfs.OpOpen, vfs.OpWrite, vfs.OpSync, vfs.OpSyncDisk), 0)
	})
}

func TestFlushIntervalHurriesOnlyItsOwnLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, Options{FS: vfs.NewMem(), SyncInterval: 1<<63 - 1})
		slow, quick := write(t, s, id(0)), write(t, s, id(1))
		quick.SetConfig(commitlog.Config{FlushInterval: time.Second})
		pass(time.Second)
		equal(t, "synced offsets", [2]int64{slow.SyncedOffset(), quick.SyncedOffset()}, [2]int64{0, 1})
	})
}

func TestFailedSyncTakesTheDirectoryOffline(t *testing.T) {
	for _, partitions := range []int32{1, manyLogs} {
		synctest.Test(t, func(t *testing.T) {
			disk, failed := vfs.NewMem(), make(chan protocol.UUID, 2)
			s := open(t, Options{FS: disk, Paths: []string{"/a", "/b"}, OnFailure: func(dirID protocol.UUID, _ error) { failed <- dirID }})
			idle, err := openLog(s, id(99))
			must(t, err)
			for partition := range partitions {
				write(t, s, id(partition))
			}
			disk.SetFault(failing(syscall.EIO, "/a", vfs.OpSync, vfs.OpSyncDisk))
			equal(t, "the failed directory", <-failed, s.Dirs()[0].ID())

			calls := countCalls(disk)
			pass(time.Minute)
			wantError(t, appendOne(idle), kerr.KafkaStorageError)
			_, err = openLog(s, id(100))
			wantError(t, err, syscall.EIO)
			equal(t, "syncs and reports since", calls.of(vfs.OpSync, vfs.OpSyncDisk)+len(failed), 0)
			must(t, errors.Join(s.Dirs()[1].Err(), s.Close(1)))
			equal(t, "clean epoch", open(t, Options{FS: disk}).CleanBrokerEpoch(), -1)
		})
	}
}

func TestFullDiskStillDeletesAndThenCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		s := open(t, Options{FS: disk})
		log := write(t, s, id(0))
		write(t, s, id(1))
		disk.SetFault(failing(syscall.ENOSPC, "", vfs.OpWrite))
		wantError(t, appendOne(log), kerr.KafkaStorageError)
		must(t, s.Remove(id(1)))
		pass(time.Minute)
		must(t, s.Dirs()[0].Err())
		equal(t, "segments", strings.Count(snapshot(disk, "/a"), ".log "), 1)

		disk.SetFault(nil)
		pass(defaultSyncInterval)
		crashed := disk.Crash(0)
		must(t, crashed.RemoveAll("/a/topic-0"))
		equal(t, "listed", len(open(t, Options{FS: crashed}).Lost()), 1)
	})
}

func TestJournalStaysSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		s := open(t, Options{FS: disk})
		write(t, s, id(1))
		log := write(t, s, id(0))
		for round := range int64(10_001) {
			log.SetHighWatermark((round + 1) % 2)
			pass(defaultSyncInterval)
		}
		info, err := disk.Stat("/a/checkpoints")
		if must(t, err); info.Size() > 300<<10 {
			t.Fatalf("the journal has %d bytes", info.Size())
		}
		crashed := disk.Crash(0)
		must(t, crashed.RemoveAll("/a/topic-1"))
		s = open(t, Options{FS: crashed})
		equal(t, "lost, and the high watermark", [2]int{len(s.Lost()), int(write(t, s, id(0)).HighWatermark())}, [2]int{1, 1})
	})
}

// TestPowerCutAtEveryStep keeps partition 0, and removes and remakes partition 1.
func TestPowerCutAtEveryStep(t *testing.T) {
	type cut struct {
		disk    *vfs.Mem
		step    string
		durable int64
	}
	var mu sync.Mutex
	var cuts []cut
	synctest.Test(t, func(t *testing.T) {
		disk, durable := vfs.NewMem(), int64(0)
		disk.SetFault(func(op vfs.Op, name string) error {
			mu.Lock()
			defer mu.Unlock()
			for range 4 {
				seed := uint64(len(cuts))
				cuts = append(cuts, cut{disk.Crash(seed), fmt.Sprint(op, " ", name, " seed ", seed), durable})
			}
			return nil
		})
		for range 2 {
			s := open(t, Options{FS: disk})
			for range 3 {
				write(t, s, id(0))
				kept := write(t, s, id(0))
				write(t, s, id(1))
				pass(defaultSyncInterval)
				mu.Lock()
				durable = kept.EndOffset()
				mu.Unlock()
				must(t, s.Remove(id(1)))
				write(t, s, id(1))
			}
			must(t, s.Close(1))
		}
	})
	for _, c := range cuts {
		s, err := Open(Options{FS: c.disk, Paths: []string{"/a"}})
		if err != nil {
			t.Fatalf("%s: %v", c.step, err)
		}
		kept, err := openLog(s, id(0))
		if err != nil || kept.EndOffset() < c.durable {
			t.Fatalf("%s: records are missing: %v", c.step, err)
		}
		if _, err := openLog(s, id(1)); err != nil && !errors.Is(err, ErrLost) {
			t.Fatalf("%s: %v", c.step, err)
		}
		must(t, s.Close(-1))
	}
}

func FuzzJournal(f *testing.F) {
	entry := appendEntry(nil, id(0), []byte{2, 2, 0, 2, 0, 0})
	f.Add(entry, []byte("KLMM"))
	f.Add(entry[:26], vfs.AppendChecked([]byte{0}, entry))
	f.Fuzz(func(t *testing.T, payload, tail []byte) {
		disk := vfs.NewMem()
		s := open(t, Options{FS: disk})
		write(t, s, id(0))
		must(t, s.Close(-1))
		must(t, vfs.Replace(disk, "/a/checkpoints", append(vfs.AppendChecked(nil, payload), tail...)))
		s, err := Open(Options{FS: disk, Paths: []string{"/a"}})
		if err != nil {
			wantMessage(t, err, "is damaged at byte")
			return
		}
		defer s.Close(-1)
		equal(t, "end", endOffset(t, s, id(0)), 1)
	})
}

func TestAMoveDoesNotReplaceAnotherTopicOfItsName(t *testing.T) {
	s := open(t, Options{FS: vfs.NewMem(), Paths: []string{"/a", "/b"}})
	name, successor := protocol.TopicPartition{Topic: "topic"}, protocol.PartitionID{TopicID: protocol.UUID{2}}
	m, err := s.dirs[1].BeginMove(id(0), name, write(t, s, id(0)))
	must(t, err)
	log, err := s.OpenLog(s.dirs[1].id, successor, name, commitlog.Config{})
	must(t, err)
	must(t, appendOne(log))
	wantMessage(t, m.Finish(commitlog.Config{}), "another topic")
	must(t, m.Abandon())
	must(t, appendOne(log))
}
