package logdirs

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestDirectoriesOfOthersAreRefusedUntouched(t *testing.T) {
	use := func(disk *vfs.Mem, nodeID int32, cluster protocol.UUID) {
		s, err := Open(Options{FS: disk, Paths: []string{"/b"}, NodeID: nodeID})
		must(t, err)
		must(t, s.Adopt(cluster))
		must(t, s.Close(1))
	}
	for cause, prepare := range map[string]func(*vfs.Mem){
		"/b is locked":               func(disk *vfs.Mem) { open(t, Options{FS: disk, Paths: []string{"/b"}}) },
		"/b belongs to node 7":       func(disk *vfs.Mem) { use(disk, 7, testCluster) },
		"/b belongs to cluster":      func(disk *vfs.Mem) { use(disk, 0, protocol.UUID{9}) },
		"/b belongs to Apache Kafka": func(disk *vfs.Mem) { must(t, vfs.Replace(disk, "/b/meta.properties", nil)) },
		"/b is in format 2":          func(disk *vfs.Mem) { must(t, vfs.WriteChecked(disk, "/b/identity", []byte{0, 0, 0, 2})) },
		"/b holds the partition t-0": func(disk *vfs.Mem) { must(t, disk.MkdirAll("/b/t-0")) },
		"/b is a copy of /a": func(disk *vfs.Mem) {
			content, _ := vfs.ReadFile(disk, "/a/identity")
			must(t, vfs.Replace(disk, "/b/identity", content))
		},
	} {
		disk := vfs.NewMem()
		must(t, open(t, Options{FS: disk}).Close(3))
		must(t, disk.MkdirAll("/b"))
		prepare(disk)
		before := snapshot(disk, "/")
		_, err := Open(Options{FS: disk, Paths: []string{"/a", "/b"}})
		wantMessage(t, err, cause)
		equal(t, "the files", snapshot(disk, "/"), before)
		equal(t, "clean epoch", open(t, Options{FS: disk}).CleanBrokerEpoch(), 3)
	}
}

func TestSameDirectoryTwiceIsRefused(t *testing.T) {
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	_, err := Open(Options{Paths: []string{dir, dir + "/."}})
	wantMessage(t, err, "listed twice")
	if err := os.Symlink(dir, link); err != nil {
		t.Skip(err)
	}
	_, err = Open(Options{Paths: []string{dir, link}})
	wantMessage(t, err, "the same directory as")
}

func TestRestartOnARealDisk(t *testing.T) {
	options := Options{Paths: []string{filepath.Join(t.TempDir(), "new", "data")}, OpenFiles: vfs.NewCache(nil, 3), Metrics: prometheus.NewRegistry()}
	s := open(t, options)
	for partition := range int32(5) {
		write(t, s, id(partition))
	}
	equal(t, "open files", s.Files().Len(), 3)
	must(t, s.Close(8))

	options.Metrics = nil
	again := open(t, options)
	equal(t, "last partition", again.Stored()[4], Stored{id(4), protocol.TopicPartition{Topic: "topic", Partition: 4}, s.Dirs()[0].ID(), true})
	equal(t, "clean epoch and end", [2]int64{again.CleanBrokerEpoch(), endOffset(t, again, id(4))}, [2]int64{8, 1})
}

func TestIdentityIsDurableAndCheap(t *testing.T) {
	disk := vfs.NewMem()
	must(t, vfs.MkdirSynced(disk, "/a"))
	calls := countCalls(disk)
	s := open(t, Options{FS: disk})
	equal(t, "syncs to open and adopt", calls.of(vfs.OpSync, vfs.OpSyncDir, vfs.OpSyncDisk), 4)

	crashed := disk.Crash(0)
	grown, err := Open(Options{FS: crashed, Paths: []string{"/a", "/b"}})
	must(t, err)
	equal(t, "directory id", grown.Dirs()[0].ID(), s.Dirs()[0].ID())
	wantMessage(t, grown.Adopt(protocol.UUID{9}), "belongs to cluster")
	must(t, grown.Close(-1))
	added, err := Open(Options{FS: crashed.Crash(0), Paths: []string{"/b"}})
	must(t, err)
	equal(t, "cluster of the added directory", added.ClusterID(), testCluster)
	must(t, added.Close(-1))
}

func TestUnreadableDirectoryIsOfflineWhileAnotherServes(t *testing.T) {
	disk, paths := vfs.NewMem(), []string{"/a", "/b"}
	must(t, open(t, Options{FS: disk, Paths: paths}).Close(3))
	disk.SetFault(failing(syscall.EIO, "/b", vfs.OpRead))
	s := open(t, Options{FS: disk, Paths: paths})
	wantError(t, s.Dirs()[1].Err(), kerr.KafkaStorageError)
	equal(t, "clean epoch", s.CleanBrokerEpoch(), -1)
	write(t, s, id(0))
	_, err := Open(Options{FS: disk, Paths: []string{"/b"}})
	wantError(t, err, syscall.EIO)
}

func TestNamesCannotLeaveTheDirectory(t *testing.T) {
	s := open(t, Options{FS: vfs.NewMem()})
	for _, name := range []protocol.TopicPartition{{Topic: "../x"}, {Topic: "a/b"}, {Topic: ""}, {Topic: "a", Partition: -1}} {
		_, err := s.OpenLog(s.Dirs()[0].ID(), id(0), name, commitlog.Config{})
		wantError(t, err, kerr.InvalidTopicException)
	}
}

// caseBlind is a disk that takes upper case for lower, as those of macOS and Windows do.
type caseBlind struct{ vfs.FS }

func (c caseBlind) Stat(name string) (fs.FileInfo, error) { return c.FS.Stat(strings.ToLower(name)) }
func (c caseBlind) MkdirAll(name string) error            { return c.FS.MkdirAll(strings.ToLower(name)) }
func (c caseBlind) SyncDir(name string) error             { return c.FS.SyncDir(strings.ToLower(name)) }

func (c caseBlind) OpenFile(name string, flag int) (vfs.File, error) {
	return c.FS.OpenFile(strings.ToLower(name), flag)
}

func (c caseBlind) Rename(oldName, newName string) error {
	return c.FS.Rename(strings.ToLower(oldName), strings.ToLower(newName))
}

func TestNamesThatDifferOnlyInCaseNeverShareADirectory(t *testing.T) {
	other := protocol.PartitionID{TopicID: protocol.UUID{2}}
	openOther := func(s *Set) error {
		_, err := s.OpenLog(s.dirs[0].id, other, protocol.TopicPartition{Topic: "Topic"}, commitlog.Config{})
		return err
	}
	s := open(t, Options{FS: vfs.NewMem()})
	write(t, s, id(0))
	must(t, openOther(s))

	disk := caseBlind{vfs.NewMem()}
	s = open(t, Options{FS: disk})
	write(t, s, id(0))
	refusal := openOther(s)
	must(t, s.Remove(other))
	_, err := disk.Stat("/a/topic-0/00000000000000000000.log")
	must(t, err)
	wantMessage(t, refusal, "differs only in case")
	must(t, s.Remove(id(0)))
	must(t, openOther(s))
}
