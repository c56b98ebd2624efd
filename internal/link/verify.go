package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// verify reads both copies of every chosen partition, as far as both have come.
func (r *run) verify(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	if pair := r.link().Pair; pair != nil && !pair.Role.Follows() {
		return report, errRole(pair, "A standby link is verified at the standby")
	}
	mirrors, err := r.chosen(command)
	if err != nil {
		return report, err
	}
	// This side first: the source's end can then only be further.
	own := r.standingsOf(ctx, r.image(), mirrors)
	sources, locate, err := r.sourceBounds(ctx, mirrors)
	if err != nil {
		return report, err
	}
	for _, t := range mirrors {
		for index := range t.NumPartitions() {
			id := protocol.PartitionID{TopicID: t.ID, Partition: index}
			s, hasLeader := own[id]
			source := sources[id]
			v := admin.Verification{OffsetRange: admin.OffsetRange{Topic: t.Name, Partition: index, Start: -1, End: -1}}
			switch err = source.err; {
			case err != nil:
			case !hasLeader:
				err = errors.New("the partition has no leader here")
			case s.Committed.Offset > source.end:
				err = fmt.Errorf("the copy ends at offset %d, past the source's end, %d", s.Committed.Offset, source.end)
			default:
				v.End, v.LagRecords = s.Committed.Offset, source.end-s.Committed.Offset
				v.Start = min(max(s.Start, source.start), v.End)
				err = r.compare(ctx, locate, t, v.OffsetRange)
			}
			if err != nil {
				v.Mismatch = err.Error()
			}
			report.Verified = append(report.Verified, v)
		}
	}
	return report, ctx.Err()
}

// cursor walks the batches of a log that begin below end.
type cursor struct {
	offset, end int64
	read        func(offset int64) ([]byte, error)
	rest        []byte
}

// peek returns nil at the end.
func (c *cursor) peek() (batch.Batch, error) {
	if c.offset >= c.end {
		return nil, nil
	}
	b, _, err := batch.Next(c.rest)
	if errors.Is(err, batch.ErrPartial) {
		if c.rest, err = c.read(c.offset); err != nil || len(c.rest) == 0 {
			return nil, err
		}
		b, _, err = batch.Next(c.rest)
	}
	if err != nil || b.BaseOffset() >= c.end {
		return nil, err
	}
	return b, nil
}

func (c *cursor) skip(b batch.Batch) { c.offset, c.rest = b.LastOffset()+1, c.rest[len(b):] }

// compare wants the same bytes. The two copies of a compacted topic are cleaned apart, so of those it compares the
// records that both still have.
func (r *run) compare(ctx context.Context, locate locator, t *metadata.Topic, span admin.OffsetRange) error {
	own := &cursor{offset: span.Start, end: span.End, read: func(offset int64) ([]byte, error) {
		read, err := r.readLog(ctx, protocol.PartitionID{TopicID: t.ID, Partition: span.Partition}, offset)
		return read.Batches, err
	}}
	source := &cursor{offset: span.Start, end: span.End, read: func(offset int64) ([]byte, error) {
		return r.readSource(ctx, locate, originalOf(r.started, t, span.Partition), offset)
	}}
	isCompacted := slices.Contains(r.Replicas.Settings().Topic(t.Config).List("cleanup.policy"), "compact")
	for {
		a, ownErr := own.peek()
		b, sourceErr := source.peek()
		switch {
		case ownErr != nil || sourceErr != nil:
			return fmt.Errorf("it cannot be read: %w", errors.Join(ownErr, sourceErr))
		case a == nil && b == nil:
			return nil
		case b == nil || a != nil && a.LastOffset() < b.BaseOffset():
			if own.skip(a); !isCompacted {
				return fmt.Errorf("the source lacks offset %d", a.BaseOffset())
			}
		case a == nil || b.LastOffset() < a.BaseOffset():
			if source.skip(b); !isCompacted {
				return fmt.Errorf("the copy lacks offset %d", b.BaseOffset())
			}
		case bytes.Equal(a, b) || isCompacted && shareRecords(a, b):
			own.skip(a)
			source.skip(b)
		default:
			return fmt.Errorf("the batches at offset %d differ", a.BaseOffset())
		}
	}
}

// shareRecords reports whether two cleanings of a batch agree on the records that both have kept.
func shareRecords(a, b batch.Batch) bool {
	kept, agree := map[int64]string{}, a.LastOffset() == b.LastOffset() && a.LeaderEpoch() == b.LeaderEpoch()
	describe := func(r *batch.Record) string {
		return fmt.Sprintf("%d %q %q %t %q", r.Timestamp, r.Key, r.Value, r.Value == nil, r.Headers)
	}
	err := a.Records(func(r *batch.Record) error {
		kept[r.Offset] = describe(r)
		return nil
	})
	return err == nil && b.Records(func(r *batch.Record) error {
		if other, ok := kept[r.Offset]; ok && other != describe(r) {
			agree = false
		}
		return nil
	}) == nil && agree
}

func (r *run) readSource(ctx context.Context, locate locator, o original, offset int64) (batches []byte, err error) {
	at, err := locate(o)
	if err != nil {
		return nil, err
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.CurrentLeaderEpoch, asked.FetchOffset, asked.PartitionMaxBytes = o.Partition, at.epoch, offset, readBytes
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.Topics = 13, []kmsg.FetchRequestTopic{{TopicID: o.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	req.UnknownTags.Set(protocol.LinkTag, nil)
	resp, err := askAt[*kmsg.FetchResponse](ctx, r.source, at.address, req)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, errors.New("the source leaves the partition out of its answer")
	}
	answer := resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return nil, err
	}
	err = withUnpacked(answer.RecordBatches, func(unpacked []byte) error {
		batches = slices.Clone(unpacked)
		return nil
	})
	return batches, err
}
