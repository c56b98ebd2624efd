//go:build linux

package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// mount returns a new file system of 256 MiB. That takes root.
func mount(t *testing.T, kind string) string {
	dir, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	steps := [][]string{{"mount", "-t", "tmpfs", "-o", "size=256m", "klamm", dir}}
	if kind == "ext4" {
		steps = [][]string{{"mkfs.ext4", "-q", "-m", "0", image, "256M"}, {"mount", "-o", "loop", image, dir}}
	}
	for _, step := range steps {
		if out, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			t.Skipf("this machine cannot mount %s: %v: %s", kind, err, out)
		}
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return dir
}

// takeEveryByte is the other program on the disk.
func takeEveryByte(t *testing.T, name string) {
	t.Helper()
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for range 2 { // writing back lets go of the blocks that were booked to be safe
		for size := 1 << 20; size > 0; size /= 16 {
			for chunk := make([]byte, size); err == nil; {
				_, err = file.Write(chunk)
			}
			if !errors.Is(err, syscall.ENOSPC) {
				t.Fatal(err)
			}
			err = nil
		}
		_ = file.Sync()
	}
}

func TestAFullDiskThatHoldsTheMetadataToo(t *testing.T) {
	binary := klamm(t)
	for _, kind := range []string{"tmpfs", "ext4"} {
		t.Run(kind, func(t *testing.T) { fillUp(t, binary, mount(t, kind)) })
	}
}

func fillUp(t *testing.T, binary, disk string) {
	c := harness.LayOut(t, rig.Klamm(binary), rig.Combined(1, map[string]string{"log.dirs": filepath.Join(disk, "data")}))
	node, hog := c.Node(1), filepath.Join(disk, "hog")
	conn := func() *rig.Conn { return rig.Dial(t, node.Address) }
	start := func() {
		if err := c.Start(rig.Context(t)); err != nil {
			t.Fatal(err)
		}
	}
	write := func() error {
		return kerr.ErrorForCode(conn().Produce(rig.ProduceRequest("t", 0, -1, rig.Batch(batch.NoProducer, strings.Repeat("x", 900_000)))).ErrorCode)
	}
	expectOnlyReads := func(from, end int64) {
		t.Helper()
		takeEveryByte(t, hog)
		rig.Eventually(t, func() error {
			if first, last := conn().ListOffset("t", 0, -2).Offset, conn().ListOffset("t", 0, -1).Offset; first != from || last != end {
				return fmt.Errorf("the log runs from %d to %d, want %d to %d", first, last, from, end)
			}
			return nil
		})
		takeEveryByte(t, hog)
		if err := write(); !errors.Is(err, kerr.KafkaStorageError) {
			t.Fatalf("a write got: %v", err)
		}
		if got := rig.Values(t, conn().Fetch(rig.FetchRequest("t", end-1)).RecordBatches); len(got) != 1 {
			t.Fatalf("read %d records", len(got))
		}
	}

	start()
	conn().Create(rig.Topic{Name: "t", Config: map[string]string{"segment.bytes": "1048576"}})
	conn().Create(rig.Topic{Name: "old"})
	conn().Write("old", 0, "x")
	var end int64
	for ; write() == nil; end++ { // the broker fills the disk itself
	}
	expectOnlyReads(0, end)

	consumer := rig.NewClient(t, c.Addrs(), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("old"))
	if err := errors.Join(consumer.PollFetches(rig.Context(t)).Err(), consumer.CommitUncommittedOffsets(rig.Context(t))); err != nil {
		t.Fatalf("a new group: %v", err)
	}
	consumer.Close()
	takeEveryByte(t, hog)
	rig.ExpectCode(t, rig.Ask[*kmsg.DeleteTopicsResponse](conn(), &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"old"}}).Topics[0].ErrorCode, nil)
	takeEveryByte(t, hog)
	rig.ExpectCode(t, rig.Ask[*kmsg.DeleteRecordsResponse](conn(), &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
	}}).Topics[0].Partitions[0].ErrorCode, nil)
	expectOnlyReads(1, end)

	for _, stop := range []func(){func() { node.Terminate() }, node.Kill} {
		stop()
		takeEveryByte(t, hog)
		start()
		expectOnlyReads(1, end)
	}

	rig.Ask[*kmsg.IncrementalAlterConfigsResponse](conn(), &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.bytes", Value: new("50000000")}},
	}}})
	rig.Eventually(t, write) // retention has made room
}
