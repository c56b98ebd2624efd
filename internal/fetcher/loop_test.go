package fetcher_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/fetcher"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

// dropping is at the end of a log of one record, and drops its first answer.
type dropping struct {
	hasDropped    bool
	highWatermark atomic.Int64
}

func (*dropping) Position() (fetcher.Position, error) {
	return fetcher.Position{LeaderEpoch: -1, Offset: 1, LastEpoch: -1, StartOffset: -1}, nil
}

func (d *dropping) Receive(_ fetcher.Position, answer *kmsg.FetchResponseTopicPartition) error {
	if !d.hasDropped {
		d.hasDropped = true
		return errors.New("not now")
	}
	d.highWatermark.Store(answer.HighWatermark)
	return nil
}

// A session tells of a high watermark once. Here the partition's rest is over before the next request is made.
func TestASinkThatDropsAnAnswerIsToldTheHighWatermarkAgain(t *testing.T) {
	c := rig.NewFaulty(t, 1, nil)
	topic := c.Conn(1).Create(rig.Topic{Name: "t"})
	c.Conn(1).Write("t", 0, "record")
	loop := fetcher.Start(fetcher.Options{
		Dial: wire.DialTCP, Address: c.Address(1), Logger: slog.New(slog.DiscardHandler), ReplicaID: fetcher.Link,
		Pace:    func(ctx context.Context) { flow.Pause(ctx, 20*time.Millisecond) },
		MaxWait: 50 * time.Millisecond, MinBytes: 1, MaxBytes: 1 << 20, PartitionMaxBytes: 1 << 20, Timeout: time.Minute,
	})
	defer loop.Close()
	sink := &dropping{}
	loop.Add(protocol.PartitionID{TopicID: topic}, sink)
	rig.Eventually(t, func() error {
		if sink.highWatermark.Load() != 1 {
			return errors.New("the sink has not heard of the high watermark")
		}
		return nil
	})
}
