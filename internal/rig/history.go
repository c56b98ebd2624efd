package rig

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Load is an idempotent producer with acks=all that writes 0, 1, 2 and so on to each partition of a topic.
type Load struct {
	t      testing.TB
	seeds  []string
	topic  string
	client *kgo.Client
	stop   func()

	mu      sync.Mutex
	offsets [][]int64 // by partition, where each value was acknowledged
	failure error
}

// NewClient returns a client that closes with the test, and that looks for a new leader without delay.
func NewClient(t testing.TB, seeds []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	made, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), client.ForgetDeadBrokers(), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(20 * time.Millisecond), kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.ProducerLinger(0),
	}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(made.Close)
	return made
}

// RetryDials has franz-go take a refused connection for one that timed out. It gives up looking for a coordinator when
// it picks the same refusing broker twice in a row, and a member of a classic group then leaves it.
func RetryDials() kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil && ctx.Err() == nil {
			err = &net.OpError{Op: "dial", Net: network, Err: os.ErrDeadlineExceeded}
		}
		return socket, err
	})
}

// StartLoad writes until Verify is called.
func StartLoad(t testing.TB, seeds []string, topic string, partitions int) *Load {
	l := &Load{t: t, seeds: seeds, topic: topic, offsets: make([][]int64, partitions)}
	l.client = NewClient(t, seeds, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1),
		kgo.MaxBufferedRecords(2000), kgo.ProducerOnDataLossDetected(func(_ string, partition int32) {
			t.Errorf("the producer saw partition %d lose acknowledged records", partition)
		}))
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	l.stop = func() { cancel(); writing.Wait() }
	t.Cleanup(l.stop)
	writing.Go(func() {
		for value := 0; ctx.Err() == nil; value++ {
			for p := range int32(partitions) {
				l.client.Produce(t.Context(), &kgo.Record{Topic: topic, Partition: p, Value: []byte(strconv.Itoa(value))}, l.record)
			}
			if value%10 == 0 {
				time.Sleep(time.Millisecond) // leave the processors to the brokers
			}
		}
	})
	return l
}

func (l *Load) record(r *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.failure = err
	} else {
		l.offsets[r.Partition] = append(l.offsets[r.Partition], r.Offset)
	}
}

func (l *Load) counts() (counts []int, failure error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, offsets := range l.offsets {
		counts = append(counts, len(offsets))
	}
	return counts, l.failure
}

// AwaitProgress waits until every partition has acknowledged records that were sent after the call.
func (l *Load) AwaitProgress() {
	l.t.Helper()
	before, _ := l.counts()
	buffered := int(l.client.BufferedProduceRecords())
	Eventually(l.t, func() error {
		now, failure := l.counts()
		if failure != nil {
			l.t.Fatalf("a send failed: %v", failure)
		}
		for p := range now {
			if now[p] <= before[p]+buffered {
				return fmt.Errorf("partition %d takes no writes", p)
			}
		}
		return nil
	})
}

// Verify stops the load. It checks that no send failed, and that the topic holds each record once, in order, at the
// offset that was acknowledged.
func (l *Load) Verify() {
	l.t.Helper()
	l.stop()
	ctx := Context(l.t)
	if err := l.client.Flush(ctx); err != nil {
		l.t.Fatalf("sends are stuck: %v", err)
	}
	counts, failure := l.counts()
	if failure != nil {
		l.t.Fatalf("a send failed: %v", failure)
	}
	left := 0
	for p, offsets := range l.offsets {
		left += counts[p]
		for value, offset := range offsets {
			if offset != int64(value) {
				l.t.Fatalf("value %d of partition %d was acknowledged at offset %d", value, p, offset)
			}
		}
	}
	consumer, next := NewClient(l.t, l.seeds, kgo.ConsumeTopics(l.topic)), make([]int, len(counts))
	for left > 0 {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			l.t.Fatalf("read %v of %v acknowledged records: %v", next, counts, err)
		}
		for r := range fetches.RecordsAll() {
			if want := next[r.Partition]; r.Offset != int64(want) || string(r.Value) != strconv.Itoa(want) || want >= counts[r.Partition] {
				l.t.Fatalf("partition %d holds %q at offset %d, want value %d of %d", r.Partition, r.Value, r.Offset, want, counts[r.Partition])
			}
			next[r.Partition]++
			left--
		}
	}
}

// Stored returns the bytes of a partition's segments under a data directory.
func Stored(fs vfs.FS, dataDir, topic string, partition int) ([]byte, error) {
	dir := filepath.Join(dataDir, topic+"-"+strconv.Itoa(partition))
	entries, err := fs.ReadDir(dir)
	if os.IsNotExist(err) {
		return nil, nil
	}
	var segments [][]byte
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".log") && err == nil {
			var segment []byte
			segment, err = vfs.ReadFile(fs, filepath.Join(dir, entry.Name()))
			segments = append(segments, segment)
		}
	}
	return bytes.Join(segments, nil), err
}
