package mirrormaker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/protocol"
)

// stopPatience is how long a mirror that is told to stop waits for the clusters to take what it has in hand.
const stopPatience = 10 * time.Second

// stream is a consumer of the source that feeds a producer for the destination.
type stream struct {
	*mirror
	consumer, producer *kgo.Client
	// sending ends a while after the run does. Until then no record is given up.
	sending context.Context
	failure atomic.Pointer[error]

	subscribed map[string]topic
	lags       map[protocol.TopicPartition]int64
}

func (m *mirror) newStream(ctx context.Context) (s *stream, closeAll func(), err error) {
	sending, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(stopPatience, giveUp) })
	s = &stream{mirror: m, sending: sending, subscribed: map[string]topic{}, lags: map[protocol.TopicPartition]int64{}}
	s.producer, err = m.destination.Open(
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RecordDeliveryTimeout(0), kgo.UnknownTopicRetries(-1),
		kgo.ProducerBatchMaxBytesFn(func(name string) int32 { return max(m.topics.current()[name].maxBatchBytes, 512) }))
	return s, func() {
		if s.consumer != nil {
			s.consumer.CloseAllowingRebalance()
		}
		giveUp()
		s.producer.Close()
	}, err
}

// poll waits for records until a time, and sends them on. It tells seen the offset that each partition has reached.
func (s *stream) poll(ctx context.Context, until time.Time, seen func(protocol.TopicPartition, int64)) error {
	ctx, cancel := context.WithTimeout(ctx, min(time.Until(until), refreshInterval/4))
	defer cancel()
	fetches := s.consumer.PollFetches(ctx)
	fetches.EachError(func(topic string, _ int32, err error) {
		if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
			s.complain("reading "+topic, err)
		}
	})
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) == 0 {
			return
		}
		name, next := protocol.TopicPartition{Topic: p.Topic, Partition: p.Partition}, p.Records[len(p.Records)-1].Offset+1
		s.send(p.Records, s.subscribed[p.Topic])
		s.setLag(name, max(0, p.HighWatermark-next))
		seen(name, next)
	})
	return s.err()
}

func (s *stream) setLag(name protocol.TopicPartition, lag int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.metrics.lag.WithLabelValues(name.Topic).Add(float64(lag - s.lags[name]))
	s.lags[name] = lag
}

func (s *stream) forgetLags(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	for topic, indexes := range partitions {
		for _, index := range indexes {
			s.setLag(protocol.TopicPartition{Topic: topic, Partition: index}, 0)
		}
	}
}

// send produces copies, since the consumer still needs the offsets that a producer writes over.
func (s *stream) send(records []*kgo.Record, t topic) {
	const originBytes = 48
	copies, headers := make([]kgo.Record, len(records)), make([]kgo.RecordHeader, len(records))
	origins, stored := make([]byte, 0, originBytes*len(records)), s.stored
	for i, r := range records {
		if r.Attrs.IsControl() {
			continue
		}
		if _, _, isReturning := originIn(r, s.destination.id); isReturning {
			s.metrics.returning.Inc()
			continue
		}
		origins = appendOrigin(origins[len(origins):], s.source.id, r)
		headers[i] = kgo.RecordHeader{Key: originHeader, Value: origins}
		copies[i] = kgo.Record{
			Topic: r.Topic, Partition: r.Partition % t.destinationPartitions, Timestamp: r.Timestamp,
			Key: r.Key, Value: r.Value, Headers: headers[i : i+1],
		}
		if len(r.Headers) > 0 {
			copies[i].Headers = append(slices.Clip(r.Headers), headers[i])
		}
		s.producer.Produce(s.sending, &copies[i], stored)
	}
}

func (s *stream) stored(r *kgo.Record, err error) {
	if err == nil {
		s.metrics.records.Inc()
		s.metrics.bytes.Add(float64(len(r.Key) + len(r.Value)))
		return
	}
	partition, offset, _ := originIn(r, s.source.id)
	err = fmt.Errorf("the destination did not store offset %d of %s-%d: %w", offset, r.Topic, partition, err)
	if s.DropsRefused && s.sending.Err() == nil {
		s.metrics.dropped.Inc()
		s.Notice(err.Error())
	} else {
		s.failure.CompareAndSwap(nil, &err)
	}
}

func (s *stream) err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// flush returns nil once the destination has all that was polled.
func (s *stream) flush() error {
	if err := s.producer.Flush(s.sending); err != nil {
		return errors.New("the destination has not taken the last records; the next run sends them again")
	}
	return s.err()
}

// changedTopics drops the topics that the source has deleted, and returns those that are new or have grown.
func (s *stream) changedTopics() (changed []string) {
	current := s.topics.current()
	for name, t := range s.subscribed {
		if now, ok := current[name]; !ok || now.id != t.id {
			s.consumer.PurgeTopicsFromConsuming(name)
			delete(s.subscribed, name)
		}
	}
	for name, t := range current {
		if s.subscribed[name] != t {
			s.subscribed[name], changed = t, append(changed, name)
		}
	}
	return changed
}

// copyAtLeastOnce is one member of the mirror's group at the source, which commits only after a flush.
func (m *mirror) copyAtLeastOnce(ctx context.Context, index int) error {
	s, closeAll, err := m.newStream(ctx)
	if err != nil {
		return err
	}
	commit := func() error {
		err := s.flush()
		if err == nil {
			m.complain("committing at the source", s.consumer.CommitUncommittedOffsets(s.sending))
		}
		return err
	}
	// No rebalance comes between a poll and the sending of its records.
	options := []kgo.Opt{
		kgo.KeepControlRecords(), kgo.BlockRebalanceOnPoll(), kgo.OnPartitionsLost(s.forgetLags),
		kgo.OnPartitionsRevoked(func(ctx context.Context, consumer *kgo.Client, revoked map[string][]int32) {
			_ = commit() // the next poll returns a failure
			s.forgetLags(ctx, consumer, revoked)
		}),
	}
	if id := m.Source.Get("group.instance.id"); id != "" && index > 0 {
		options = append(options, kgo.InstanceID(fmt.Sprintf("%s-%d", id, index)))
	}
	defer closeAll()
	if s.consumer, err = m.source.Open(options...); err != nil {
		return err
	}
	for due := time.Now().Add(m.CommitInterval); ctx.Err() == nil && err == nil; s.consumer.AllowRebalance() {
		if changed := s.changedTopics(); len(changed) > 0 {
			s.consumer.AddConsumeTopics(changed...)
			s.consumer.ForceMetadataRefresh()
		}
		if err = s.poll(ctx, due, func(protocol.TopicPartition, int64) {}); err == nil && !time.Now().Before(due) {
			err, due = commit(), time.Now().Add(m.CommitInterval)
		}
	}
	if err != nil {
		return err
	}
	return commit()
}
