//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/rig"
)

// visit is a client that comes, does one thing under names that were never used before, and goes.
type visit struct {
	ctx context.Context
	// vanish ends ctx, so that the client goes without a word.
	vanish context.CancelFunc
	seeds  []string
	n      int
}

var visitors = []struct {
	name  string
	pause time.Duration
	do    func(visit) error
}{
	{"connections", 100 * time.Millisecond, visit.connect},
	{"producers", 200 * time.Millisecond, visit.produce},
	{"transactional ids", 300 * time.Millisecond, visit.transact},
	{"groups", 300 * time.Millisecond, visit.consume},
	{"topics", time.Second, visit.useTopic},
}

// startChurn has each kind of visitor come again and again, until stop. The test fails if one in a hundred does.
func startChurn(t *testing.T, seeds []string) (stop func()) {
	conn := rig.Dial(t, seeds[0])
	conn.Create(rig.Topic{Name: "stream", Partitions: 3, Config: map[string]string{"retention.ms": "15000", "segment.bytes": "1048576"}})
	conn.Create(rig.Topic{Name: "table", Partitions: 3, Config: map[string]string{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.1"}})
	churning, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, visitor := range visitors {
		running.Go(func() {
			var failures []error
			n := 0
			for ; flow.Pause(churning, visitor.pause); n++ {
				v := visit{seeds: seeds, n: n}
				v.ctx, v.vanish = context.WithTimeout(t.Context(), rig.Patience)
				if err := visitor.do(v); err != nil {
					failures = append(failures, err)
				}
				v.vanish()
			}
			if t.Logf("%s: %d, of which %d failed", visitor.name, n, len(failures)); 100*len(failures) >= n {
				t.Errorf("too few %s have succeeded: %v", visitor.name, failures[:min(len(failures), 3)])
			}
		})
	}
	return func() { cancel(); running.Wait() }
}

func (v visit) with(use func(*kgo.Client) error, options ...kgo.Opt) error {
	made, err := kgo.NewClient(append(options, kgo.SeedBrokers(v.seeds...), kgo.WithContext(v.ctx), kgo.ClientID(fmt.Sprint("client-", v.n)),
		client.ForgetDeadBrokers(), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(100*time.Millisecond), kgo.UnknownTopicRetries(-1))...)
	if err != nil {
		return err
	}
	defer made.Close()
	return use(made)
}

// connect leaves in the middle of a frame, or of a fetch that waits.
func (v visit) connect() error {
	socket, err := net.Dial("tcp", v.seeds[v.n%len(v.seeds)])
	if err != nil {
		return err
	}
	fetch := rig.FetchRequest("table", 0)
	fetch.MinBytes, fetch.MaxWaitMillis, fetch.SessionEpoch = 1<<30, 3_600_000, 0
	frame := new(kmsg.RequestFormatter).AppendRequest(nil, fetch, 1)
	_, err = socket.Write(frame[:len(frame)-v.n%2])
	return errors.Join(err, socket.Close())
}

// records are some for stream, and for table new keys and the deletion of older ones.
func (v visit) records(writer string) (all []*kgo.Record) {
	for i := range 20 {
		all = append(all, &kgo.Record{Topic: "stream", Key: fmt.Append(nil, i), Value: fmt.Appendf(nil, "%1000d", i)},
			&kgo.Record{Topic: "table", Key: fmt.Append(nil, writer, v.n, "-", i), Value: []byte("value")},
			&kgo.Record{Topic: "table", Key: fmt.Append(nil, writer, v.n-30, "-", i)})
	}
	return all
}

func (v visit) produce() error {
	return v.with(func(c *kgo.Client) error { return c.ProduceSync(v.ctx, v.records("producer")...).FirstErr() },
		kgo.ProducerBatchCompression([]kgo.CompressionCodec{kgo.NoCompression(), kgo.SnappyCompression(), kgo.ZstdCompression()}[v.n%3]))
}

// transact commits, aborts, or leaves its transaction to time out.
func (v visit) transact() error {
	return v.with(func(c *kgo.Client) error {
		if err := errors.Join(c.BeginTransaction(), c.ProduceSync(v.ctx, v.records("transaction")...).FirstErr()); err != nil || v.n%10 == 0 {
			return err
		}
		return c.EndTransaction(v.ctx, v.n%5 > 0)
	}, kgo.TransactionalID(fmt.Sprint("id-", v.n)), kgo.TransactionTimeout(5*time.Second))
}

// consume joins a new group by either protocol, commits, and sometimes does not leave.
func (v visit) consume() error {
	options := []kgo.Opt{
		kgo.ConsumerGroup(fmt.Sprint("group-", v.n)), kgo.ConsumeTopics("stream"), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxPartitionBytes(64 << 10), kgo.SessionTimeout(10 * time.Second),
	}
	if v.n%2 == 0 {
		options = append(options, kgo.ServerSideBalancer())
	}
	return v.with(func(c *kgo.Client) error {
		if v.n%5 == 0 {
			defer v.vanish()
		}
		return errors.Join(c.PollFetches(v.ctx).Err(), c.CommitUncommittedOffsets(v.ctx))
	}, options...)
}

// useTopic makes a topic, writes, reads and commits, and deletes it.
func (v visit) useTopic() error {
	name := fmt.Sprint("topic-", v.n)
	if err := v.with(func(c *kgo.Client) error {
		_, err := kadm.NewClient(c).CreateTopic(v.ctx, 2, 3, nil, name)
		return err
	}); err != nil {
		return err
	}
	return v.with(func(c *kgo.Client) error {
		err := errors.Join(c.ProduceSync(v.ctx, &kgo.Record{Topic: name}).FirstErr(), c.PollFetches(v.ctx).Err(), c.CommitUncommittedOffsets(v.ctx))
		_, deleteErr := kadm.NewClient(c).DeleteTopic(v.ctx, name)
		return errors.Join(err, deleteErr)
	}, kgo.ConsumerGroup("lasting"), kgo.ConsumeTopics(name))
}
