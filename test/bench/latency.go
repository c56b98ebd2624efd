package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// tail is a producer and a waiting consumer of one partition.
type tail struct {
	producer, consumer *socket
	frame              []byte
	fetch              *kmsg.FetchRequest

	sentAt       []time.Time
	acknowledged int
	delays       []time.Duration // from the send of each record until the consumer has it
}

// latencyRound sends at a steady rate, whether or not the broker keeps up.
func (w workload) latencyRound(ctx context.Context, t *topic, limit time.Duration) (o outcome, err error) {
	l := &tail{frame: encodeFrame(rig.ProduceRequest(t.name, 0, -1, encodeBatch(w))), fetch: rig.FetchRequest(t.name, 1)}
	l.fetch.MaxWaitMillis = 500
	for _, s := range []**socket{&l.producer, &l.consumer} {
		if *s, err = dial(ctx, t.leaders[0]); err != nil {
			return o, err
		}
		defer (*s).close()
	}
	records := int(limit.Seconds() * float64(w.perSecond))
	if o, err = t.timed(func() (int64, error) {
		return int64(records), l.run(ctx, records, time.Second/time.Duration(w.perSecond))
	}); err != nil {
		return o, err
	}
	slices.Sort(l.delays)
	o.p50, o.p99 = l.delays[records/2], l.delays[records*99/100]
	return o, t.verify(ctx, int64(records)+1)
}

func (l *tail) run(ctx context.Context, records int, interval time.Duration) error {
	err := sendWhole(l.consumer, encodeFrame(l.fetch))
	ready := []unix.PollFd{{Fd: int32(l.consumer.fd), Events: unix.POLLIN}, {Fd: int32(l.producer.fd), Events: unix.POLLIN}}
	for due := time.Now().Add(10 * interval); err == nil && min(l.acknowledged, len(l.delays)) < records; {
		wait := time.Until(due)
		if len(l.sentAt) == records {
			wait = time.Second
		} else if wait <= 0 {
			l.sentAt, due = append(l.sentAt, time.Now()), due.Add(interval)
			err = sendWhole(l.producer, l.frame)
			continue
		}
		timeout := unix.NsecToTimespec(wait.Nanoseconds())
		switch _, err = unix.Ppoll(ready, &timeout, nil); {
		case errors.Is(err, unix.EINTR):
			err = nil
		case ready[0].Revents != 0:
			err = l.consumer.read(l.received)
		case ready[1].Revents != 0:
			err = l.producer.read(func(reply []byte) error { l.acknowledged++; return checkProduced(reply) })
		default:
			err = errors.Join(err, ctx.Err())
		}
	}
	return err
}

func (l *tail) received(reply []byte) error {
	now, resp := time.Now(), kmsg.FetchResponse{Version: l.fetch.Version}
	if err := resp.ReadFrom(reply); err != nil {
		return err
	}
	answer, asked := resp.Topics[0].Partitions[0], &l.fetch.Topics[0].Partitions[0]
	for b, rest, err := batch.Next(answer.RecordBatches); err == nil; b, rest, err = batch.Next(rest) {
		if b.BaseOffset() != asked.FetchOffset {
			return fmt.Errorf("offset %d came where %d was due", b.BaseOffset(), asked.FetchOffset)
		}
		l.delays = append(l.delays, now.Sub(l.sentAt[len(l.delays)]))
		asked.FetchOffset++
	}
	return errors.Join(kerr.ErrorForCode(answer.ErrorCode), sendWhole(l.consumer, encodeFrame(l.fetch)))
}

func sendWhole(s *socket, frame []byte) error {
	rest, err := s.write(frame)
	if err == nil && len(rest) > 0 {
		err = errors.New("the broker has stopped reading")
	}
	return err
}
