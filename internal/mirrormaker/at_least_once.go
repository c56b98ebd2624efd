package mirrormaker

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/protocol"
)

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
		kgo.KeepControlRecords(), kgo.BlockRebalanceOnPoll(),
		kgo.AdjustFetchOffsetsFn(func(_ context.Context, starts map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			m.progress.resume(starts)
			return starts, nil
		}),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { m.progress.forget(lost) }),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
			_ = commit() // the next poll returns a failure
			m.progress.forget(revoked)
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
	if err == nil {
		err = s.flush()
	}
	if err != nil {
		return err
	}
	if err := s.consumer.CommitUncommittedOffsets(s.sending); err != nil {
		// As text, since a commit that ran out of patience is more than an interruption.
		return fmt.Errorf("the source did not take the last commit, so the next run repeats what came after the one before: %s", err.Error())
	}
	return nil
}
