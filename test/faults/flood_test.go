//go:build linux

package faults

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
	"github.com/klamm-io/klamm/test/harness"
)

const (
	capBytes  = 512 << 20
	stallers  = 10_000
	floodTime = 15 * time.Second
)

// flood is the peers that misbehave towards one node.
type flood struct {
	t       *testing.T
	address string
	ctx     context.Context
	running sync.WaitGroup
}

// send opens a connection that sends some bytes, and then neither sends nor reads.
func (f *flood) send(stream []byte) {
	socket, err := net.Dial("tcp", f.address)
	if err != nil {
		f.t.Fatal(err)
	}
	_ = socket.(*net.TCPConn).SetReadBuffer(4096)
	context.AfterFunc(f.ctx, func() { socket.Close() })
	f.running.Go(func() { _, _ = socket.Write(stream) })
}

// halfSent returns the start of a frame.
func halfSent(key kmsg.Key, announcedBytes, sentBytes int) []byte {
	stream := make([]byte, sentBytes)
	binary.BigEndian.PutUint32(stream, uint32(announcedBytes))
	binary.BigEndian.PutUint16(stream[4:], uint16(key))
	return stream
}

func (f *flood) stall() {
	kinds := [][]byte{
		halfSent(kmsg.Produce, 100<<20, 6), halfSent(kmsg.Produce, 100<<20, 2<<10), halfSent(kmsg.Produce, 100<<20, 40<<10),
		halfSent(kmsg.Metadata, 16<<20, 40<<10), halfSent(kmsg.Produce, 1<<20, 40<<10), halfSent(kmsg.Produce, 30<<10, 29<<10),
	}
	nearlyWhole := halfSent(kmsg.Produce, 100<<20, 99<<20)
	for i := range stallers {
		if i%1000 == 0 {
			f.send(nearlyWhole)
		} else {
			f.send(kinds[i%len(kinds)])
		}
	}
}

func (f *flood) neverRead(req kmsg.Request, connections int) {
	stream := bytes.Repeat(new(kmsg.RequestFormatter).AppendRequest(nil, req, 1), 100)
	for range connections {
		f.send(stream)
	}
}

// bomb returns a batch of records of 1 MiB of zeros each. They all have the same number, so the node must also encode
// them again.
func bomb(codec batch.Codec, mebibytes int) []byte {
	one, _ := batch.Build(nil, batch.NoProducer, batch.None, []batch.Record{{Timestamp: time.Now().UnixMilli(), Value: make([]byte, 1<<20)}})
	var packed bytes.Buffer
	var w io.WriteCloser
	if w, _ = gzip.NewWriterLevel(&packed, gzip.BestCompression); codec == batch.Zstd {
		w, _ = zstd.NewWriter(&packed)
	}
	_, _ = w.Write(one[batch.HeaderBytes:])
	_ = w.Close()

	var b kmsg.RecordBatch
	_ = b.ReadFrom(one)
	b.Attributes, b.NumRecords, b.LastOffsetDelta, b.Records = int16(codec), int32(mebibytes), int32(mebibytes-1), bytes.Repeat(packed.Bytes(), mebibytes)
	const lengthAt, crcAt, checkedFrom = 8, 17, 21
	out := b.AppendTo(nil)
	binary.BigEndian.PutUint32(out[lengthAt:], uint32(len(out)-lengthAt-4))
	binary.BigEndian.PutUint32(out[crcAt:], crc32.Checksum(out[checkedFrom:], crc32.MakeTable(crc32.Castagnoli)))
	return out
}

// keepProducing sends a batch again and again, and counts the answers, which must be the one wanted.
func (f *flood) keepProducing(records []byte, connections int, want *kerr.Error) *atomic.Int32 {
	answers := new(atomic.Int32)
	for range connections {
		f.running.Go(func() {
			client := wire.NewClient(wire.DialTCP, f.address, "flood")
			defer client.Close()
			for f.ctx.Err() == nil {
				if resp, err := client.Request(f.ctx, rig.ProduceRequest("bombs", 0, 1, records)); err == nil {
					answer := resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
					if answers.Add(1); kerr.TypedErrorForCode(answer.ErrorCode) != want {
						f.t.Errorf("a batch of %d bytes got %v, want %v", len(records), kerr.ErrorForCode(answer.ErrorCode), want)
						return
					}
				}
			}
		})
	}
	return answers
}

func peakBytes(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		t.Fatalf("the node is gone: %v", err)
	}
	kibibytes, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	return kibibytes << 10
}

// roundTrips returns what writes a small and a large record through new clients, and reads them back in a group.
func roundTrips(t *testing.T, address string) func() {
	client := rig.NewClient(t, []string{address}, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("good"))
	return func() {
		ctx := rig.Context(t)
		for _, size := range []int{100, 900_000} {
			value := make([]byte, size)
			_, _ = rand.Read(value)
			if err := client.ProduceSync(ctx, &kgo.Record{Topic: "good", Value: value}).FirstErr(); err != nil {
				t.Fatalf("writing %d bytes: %v", size, err)
			}
			var got []*kgo.Record
			for len(got) == 0 && ctx.Err() == nil {
				got = client.PollFetches(ctx).Records()
			}
			if len(got) != 1 || !bytes.Equal(got[0].Value, value) {
				t.Fatalf("read %d records, want the one of %d bytes", len(got), size)
			}
		}
	}
}

// The cap is checked against the process's peak of resident memory, which needs no privilege. The node is given the
// limit that it would take from a control group of that size.
func TestANodeOutlastsAFloodWithinItsMemoryWhileAClientWorks(t *testing.T) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil || files.Max < 2*stallers {
		t.Skipf("a process may open only %d files", files.Max)
	}
	program := klamm(t)
	t.Setenv("GOMEMLIMIT", strconv.Itoa(capBytes/8*5))
	t.Setenv("GOMAXPROCS", "2")
	c := harness.LayOut(t, rig.Klamm(program), rig.Combined(1, map[string]string{"offsets.topic.num.partitions": "1"}))
	if err := c.Start(rig.Context(t)); err != nil {
		t.Fatal(err)
	}
	node := c.Node(1)
	admin := rig.Dial(t, node.Address)
	for _, topic := range []rig.Topic{{Name: "good"}, {Name: "bombs"}, {Name: "long"}, {Name: "wide", Partitions: 20_000}} {
		admin.Create(topic)
	}
	for range 10 {
		admin.Write("long", 0, string(make([]byte, 900_000)))
	}

	ctx, stop := context.WithCancel(t.Context())
	f := &flood{t: t, address: node.Address, ctx: ctx}
	defer f.running.Wait()
	defer stop()
	bombs := []*atomic.Int32{
		f.keepProducing(bomb(batch.Gzip, 900), 5, kerr.MessageTooLarge),
		f.keepProducing(bomb(batch.Zstd, 4096), 5, kerr.MessageTooLarge),
		f.keepProducing(bomb(batch.Gzip, 60), 5, kerr.MessageTooLarge),
		f.keepProducing(bomb(batch.Gzip, 31), 5, nil),
		f.keepProducing(bomb(batch.Gzip, 10), 20, nil),
	}
	f.stall()
	f.neverRead(rig.FetchRequest("long", 0), 50)
	f.neverRead(&kmsg.MetadataRequest{Version: 12}, 150)

	roundTrip, rounds, slowest := roundTrips(t, node.Address), 0, time.Duration(0)
	for end := time.Now().Add(floodTime); time.Now().Before(end); rounds++ {
		began := time.Now()
		roundTrip()
		slowest = max(slowest, time.Since(began))
	}
	rig.Eventually(t, func() error {
		if i := slices.IndexFunc(bombs, func(answers *atomic.Int32) bool { return answers.Load() == 0 }); i >= 0 {
			return fmt.Errorf("bomb %d has had no answer", i)
		}
		return nil
	})
	peak := peakBytes(t, node.PID())
	if t.Logf("the peak was %d MiB; the slowest of %d rounds took %v", peak>>20, rounds, slowest); peak > capBytes {
		t.Errorf("the node took %d MiB", peak>>20)
	}
}
