package mirrormaker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
)

// checkpointTopic, at the destination, says how far each exactly-once mirror has read. A checkpoint is written in the
// transaction of the records that it covers. Its key is "group/source cluster/topic/topic id/partition", and its
// value the next offset, in decimal.
const checkpointTopic = "__klamm_mirror_checkpoints"

// transactor is the one stream of an exactly-once mirror.
type transactor struct {
	*stream
	// checkpoints are the committed ones. A topic that was out of sight for a while goes on from them.
	checkpoints map[string]int64
	assigned    map[string]topic
}

func (m *mirror) copyExactlyOnce(ctx context.Context) error {
	err := m.create(ctx, checkpointTopic, 1, map[string]string{"cleanup.policy": "compact", "segment.bytes": "8388608"})
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	s, closeAll, err := m.newStream(ctx)
	if err != nil {
		return err
	}
	defer closeAll()
	if s.consumer, err = m.source.Open(kgo.KeepControlRecords()); err != nil {
		return err
	}
	// This fences any earlier run and ends its transaction, so the checkpoints are final.
	if _, _, err := s.producer.ProducerID(ctx); err != nil {
		return fmt.Errorf("the destination starts no transaction: %w", err)
	}
	t := &transactor{stream: s, assigned: map[string]topic{}}
	t.checkpoints, err = m.awaitCheckpoints(ctx)
	for ctx.Err() == nil && err == nil {
		err = t.transact(ctx)
	}
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		return fmt.Errorf("another run of this mirror has taken over, or its transaction timed out; nothing is lost or repeated: %w", err)
	}
	return err
}

func (t *transactor) key(name protocol.TopicPartition) string {
	return fmt.Sprintf("%s/%s/%s/%s/%d", t.group, t.source.id, name.Topic, t.subscribed[name.Topic].id, name.Partition)
}

// transact copies for one interval.
func (t *transactor) transact(ctx context.Context) error {
	t.complain("assigning partitions", t.assign(ctx))
	if err := t.producer.BeginTransaction(); err != nil {
		return err
	}
	reached := admin.Offsets{}
	for due := time.Now().Add(t.CommitInterval); time.Now().Before(due) && ctx.Err() == nil; {
		if err := t.poll(ctx, due, func(name protocol.TopicPartition, next int64) { reached[name] = next }); err != nil {
			return t.abort(err)
		}
	}
	var checkpoints []*kgo.Record
	for name, next := range reached {
		checkpoints = append(checkpoints, &kgo.Record{Topic: checkpointTopic, Key: []byte(t.key(name)), Value: strconv.AppendInt(nil, next, 10)})
	}
	if err := errors.Join(t.producer.ProduceSync(t.sending, checkpoints...).FirstErr(), t.flush()); err != nil {
		return t.abort(err)
	}
	if err := t.producer.EndTransaction(t.sending, kgo.TryCommit); err != nil {
		return err
	}
	for name, next := range reached {
		t.checkpoints[t.key(name)] = next
	}
	return nil
}

// abort spares the destination's readers the wait for a timeout.
func (t *transactor) abort(cause error) error {
	ctx, cancel := context.WithTimeout(t.sending, stopPatience)
	defer cancel()
	if t.producer.AbortBufferedRecords(ctx) == nil {
		_ = t.producer.EndTransaction(ctx, kgo.TryAbort) // else the next run does
	}
	return cause
}

// assign starts each new partition at its checkpoint. Without one it takes over from an at-least-once run of the group.
func (t *transactor) assign(ctx context.Context) error {
	t.changedTopics()
	maps.DeleteFunc(t.assigned, func(name string, before topic) bool {
		now, ok := t.subscribed[name]
		return !ok || now.id != before.id
	})
	var commits map[protocol.TopicPartition]admin.Commit
	for name, now := range t.subscribed {
		starts := map[int32]kgo.Offset{}
		for index := t.assigned[name].sourcePartitions; index < now.sourcePartitions; index++ {
			tp := protocol.TopicPartition{Topic: name, Partition: index}
			if next, ok := t.checkpoints[t.key(tp)]; ok {
				starts[index] = kgo.NewOffset().At(next)
				continue
			}
			if commits == nil {
				var err error
				if commits, err = admin.Commits(ctx, t.source.Client, t.group); err != nil {
					return err
				}
			}
			if starts[index] = kgo.NewOffset().AtStart(); commits[tp].Offset > 0 {
				starts[index] = kgo.NewOffset().At(commits[tp].Offset)
			}
		}
		if t.assigned[name] = now; len(starts) > 0 {
			added := map[string]map[int32]kgo.Offset{name: starts}
			t.progress.resume(added)
			t.consumer.AddConsumePartitions(added)
		}
	}
	return nil
}

// awaitCheckpoints waits out an outage of their partition.
func (m *mirror) awaitCheckpoints(ctx context.Context) (map[string]int64, error) {
	for {
		checkpoints, err := m.readCheckpoints(ctx)
		if ctx.Err() == nil && !isOutage(err) {
			return checkpoints, err
		}
		if !flow.Pause(ctx, fetchWait) {
			return nil, nil
		}
		m.complain("waiting for the checkpoints", err)
	}
}

func isOutage(err error) bool {
	_, isOfNetwork := errors.AsType[net.Error](err)
	isLasting := errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.CorruptMessage)
	return isOfNetwork || errors.Is(err, io.EOF) || kerr.IsRetriable(err) && !isLasting
}

// readCheckpoints reads up to the high watermark, and so waits for the transactions of other mirrors: one that is
// open may hide this mirror's last checkpoint.
func (m *mirror) readCheckpoints(ctx context.Context) (map[string]int64, error) {
	partition := protocol.TopicPartition{Topic: checkpointTopic}
	ends, err := admin.ListOffsets(ctx, m.destination.Client, []protocol.TopicPartition{partition}, admin.OffsetQuery{TimeMs: admin.Latest})
	if err != nil {
		return nil, err
	}
	checkpoints := map[string]int64{}
	for next := int64(0); next < ends[partition]; {
		var records []*kgo.Record
		described, err := admin.DescribeTopic(ctx, m.destination.Client, checkpointTopic)
		if err == nil {
			records, next, err = admin.Fetch{Offset: next, MaxBytes: 1 << 20, Wait: fetchWait}.From(ctx, m.destination.Client, described)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s at the destination: %w", checkpointTopic, err)
		}
		for _, r := range records {
			if r.Value == nil {
				delete(checkpoints, string(r.Key))
			} else if checkpoints[string(r.Key)], err = strconv.ParseInt(string(r.Value), 10, 64); err != nil {
				return nil, fmt.Errorf("offset %d of %s at the destination is no checkpoint", r.Offset, checkpointTopic)
			}
		}
	}
	return checkpoints, nil
}
