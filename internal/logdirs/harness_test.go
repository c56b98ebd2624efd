package logdirs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testCluster, testTopic = protocol.UUID{0xc}, protocol.UUID{1}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func wantMessage(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got the error %v, want one line with %q", err, want)
	}
}

// open returns a set that has adopted the test's cluster, by default of the one directory /a.
func open(t *testing.T, options Options) *Set {
	t.Helper()
	if options.Paths == nil {
		options.Paths = []string{"/a"}
	}
	s, err := Open(options)
	must(t, err)
	t.Cleanup(func() { _ = s.Close(-1) })
	must(t, s.Adopt(testCluster))
	return s
}

func id(partition int32) protocol.PartitionID {
	return protocol.PartitionID{TopicID: testTopic, Partition: partition}
}

func openLog(s *Set, id protocol.PartitionID) (*commitlog.Log, error) {
	return s.OpenLog(s.dirs[0].id, id, protocol.TopicPartition{Topic: "topic", Partition: id.Partition}, commitlog.Config{SegmentBytes: 2000})
}

func appendOne(log *commitlog.Log) error {
	b, err := batch.Build(nil, batch.NoProducer, batch.None, []batch.Record{{Value: make([]byte, 600)}})
	if err == nil {
		_, err = log.Append(b, 0, time.Now())
	}
	return err
}

// write appends one record to a partition in the first directory.
func write(t *testing.T, s *Set, id protocol.PartitionID) *commitlog.Log {
	t.Helper()
	log, err := openLog(s, id)
	must(t, err)
	must(t, appendOne(log))
	return log
}

func endOffset(t *testing.T, s *Set, id protocol.PartitionID) int64 {
	t.Helper()
	log, err := openLog(s, id)
	must(t, err)
	return log.EndOffset()
}

// pass moves the test's clock on, and lets the background work finish.
func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// calls counts what reaches a disk.
type calls struct {
	mu   sync.Mutex
	byOp map[vfs.Op]int
}

func countCalls(disk *vfs.Mem) *calls {
	c := &calls{byOp: map[vfs.Op]int{}}
	disk.SetFault(func(op vfs.Op, _ string) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.byOp[op]++
		return nil
	})
	return c
}

func (c *calls) of(ops ...vfs.Op) (total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, op := range ops {
		total += c.byOp[op]
	}
	return total
}

func failing(err error, prefix string, ops ...vfs.Op) vfs.Fault {
	return func(op vfs.Op, name string) error {
		if slices.Contains(ops, op) && strings.HasPrefix(name, prefix) {
			return err
		}
		return nil
	}
}

// snapshot describes every file below a directory.
func snapshot(fsys vfs.FS, dir string) (all string) {
	entries, _ := fsys.ReadDir(dir)
	for _, entry := range entries {
		name := dir + "/" + entry.Name()
		content, _ := vfs.ReadFile(fsys, name)
		all += fmt.Sprintf("%s %x\n", name, content) + snapshot(fsys, name)
	}
	return all
}

func flipByte(t *testing.T, fsys vfs.FS, name string, position int64) {
	t.Helper()
	f, err := fsys.OpenFile(name, os.O_RDWR)
	must(t, err)
	var b [1]byte
	_, err = f.ReadAt(b[:], position)
	must(t, err)
	_, err = f.WriteAt([]byte{b[0] ^ 1}, position)
	must(t, errors.Join(err, f.Close()))
}
