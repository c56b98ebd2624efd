package mirrormaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// stopPatience is how long a mirror that is told to stop waits for the clusters to take what it has in hand.
const stopPatience = 10 * time.Second

// stream is a consumer of the source that feeds a producer for the destination.
type stream struct {
	*mirror
	consumer *kgo.Client
	producer *client.Sender
	// sending ends a while after the run does. Until then no record is given up.
	sending context.Context
	failure atomic.Pointer[error]
	// refused belongs to the producer, but between a flush and the next record.
	refused []refusal

	subscribed map[string]topic
}

// refusal is a record that may have to be dropped.
type refusal struct {
	record *kgo.Record
	cause  error
}

func (m *mirror) newStream(ctx context.Context) (s *stream, closeAll func(), err error) {
	options := []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RecordDeliveryTimeout(0), kgo.UnknownTopicRetries(-1),
		kgo.ProducerBatchMaxBytesFn(func(name string) int32 {
			return client.BatchLimit(cmp.Or(m.topics.current()[name].maxBatchBytes, client.DefaultMaxRequestBytes))
		}),
	}
	if m.DropsRefused { // a poll's records leave together, so that none can overtake one that dropRefused sends again
		options = append(options, kgo.ManualFlushing(), kgo.MaxBufferedRecords(math.MaxInt32), kgo.MaxBufferedBytes(0))
	}
	producer, err := m.destination.Open(options...)
	if err != nil {
		return nil, nil, err
	}
	sending, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(stopPatience, giveUp) })
	s = &stream{mirror: m, sending: sending, subscribed: map[string]topic{}}
	s.producer = client.NewSender(producer, s.answered)
	return s, func() {
		if s.consumer != nil {
			s.consumer.CloseAllowingRebalance()
		}
		giveUp()
		s.producer.Close()
	}, nil
}

// poll waits for records until a time, and sends them on. It tells seen the offset that each partition has reached.
func (s *stream) poll(ctx context.Context, until time.Time, seen func(protocol.TopicPartition, int64)) error {
	ctx, cancel := context.WithTimeout(ctx, min(time.Until(until), refreshInterval/4))
	defer cancel()
	fetches := s.consumer.PollFetches(ctx)
	fetches.EachError(func(topic string, partition int32, err error) {
		if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
			s.complain(reading(topic, partition), err)
		}
	})
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) == 0 {
			return
		}
		name := protocol.TopicPartition{Topic: p.Topic, Partition: p.Partition}
		next, gap := s.progress.advance(name, p.FetchPartition)
		if gap != nil {
			s.Notice(gap.Error())
		}
		s.send(p.Records, s.subscribed[p.Topic])
		s.complain(reading(p.Topic, p.Partition), nil)
		seen(name, next)
	})
	if s.DropsRefused {
		return s.dropRefused()
	}
	return s.err()
}

func reading(topic string, partition int32) string {
	if topic == "" || partition < 0 {
		return "reading " + cmp.Or(topic, "the source")
	}
	return fmt.Sprintf("reading %s-%d", topic, partition)
}

// send produces copies, since the consumer still needs the offsets that a producer writes over.
func (s *stream) send(records []*kgo.Record, t topic) {
	const originBytes = 48
	copies, headers := make([]kgo.Record, len(records)), make([]kgo.RecordHeader, len(records))
	origins := make([]byte, 0, originBytes*len(records))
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
		s.producer.Send(s.sending, &copies[i])
	}
}

func (s *stream) answered(r *kgo.Record, err error) {
	if err == nil {
		s.metrics.records.Inc()
		s.metrics.bytes.Add(float64(len(r.Key) + len(r.Value)))
		return
	}
	partition, offset, _ := originIn(r, s.source.id)
	err = fmt.Errorf("the destination did not store offset %d of %s-%d: %w", offset, r.Topic, partition, err)
	if s.DropsRefused && s.sending.Err() == nil {
		s.refused = append(s.refused, refusal{r, err})
	} else {
		s.failure.CompareAndSwap(nil, &err)
	}
}

// dropRefused drops only the records that are refused when sent alone. For one bad record a broker refuses the whole
// batch, and the producer then fails all that is queued behind it.
func (s *stream) dropRefused() error {
	if err := s.flush(); err != nil {
		return err
	}
	suspects := s.refused
	s.refused = nil
	for _, suspect := range suspects {
		s.producer.Send(s.sending, suspect.record)
		if err := s.flush(); err != nil {
			return err
		}
		if len(s.refused) > 0 {
			s.metrics.dropped.Inc()
			s.Notice(s.refused[0].cause.Error())
			s.refused = nil
		}
	}
	return nil
}

func (s *stream) err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// flush returns nil once the destination has answered for all that was sent. After an error it never does again.
func (s *stream) flush() error {
	if s.producer.Flush(s.sending) != nil {
		s.failure.CompareAndSwap(nil, new(errors.New("the destination has not taken the last records; the next run sends them again")))
	}
	return s.err()
}

// changedTopics drops the topics that the source has deleted, and returns those that are new or have grown.
func (s *stream) changedTopics() (changed []string) {
	current := s.topics.current()
	for name, t := range s.subscribed {
		if now, ok := current[name]; !ok || now.id != t.id {
			s.consumer.PurgeTopicsFromConsuming(name)
			s.progress.forgetTopic(name)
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
