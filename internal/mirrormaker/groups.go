package mirrormaker

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

// translator commits at the destination the offsets at which groups would go on with the same record. It finds them
// by the records' provenance headers, so it keeps nothing that a restart could lose.
type translator struct {
	*mirror
	last map[position]translation
}

type position struct {
	group string
	protocol.TopicPartition
}

// translation is a group's offset at both ends. It is final unless the copy may not have got that far.
type translation struct {
	source, destination int64
	isFinal             bool
}

func newTranslator(m *mirror) *translator {
	return &translator{mirror: m, last: map[position]translation{}}
}

func (t *translator) syncAll(ctx context.Context) error {
	groups, err := admin.GroupNames(ctx, t.source.Client)
	for _, group := range groups {
		if group != t.group && t.Groups.MatchString(group) {
			if err := t.sync(ctx, group); ctx.Err() == nil {
				t.complain("group "+group, err)
			}
		}
	}
	return err
}

func (t *translator) sync(ctx context.Context, group string) error {
	commits, err := admin.Commits(ctx, t.source.Client, group)
	if err != nil {
		return err
	}
	var errs []error
	found, changed := map[position]translation{}, admin.Offsets{}
	for _, tp := range admin.Sorted(commits) {
		at := position{group, tp}
		copied, isCopied := t.topics.current()[tp.Topic]
		last, isKnown := t.last[at]
		if !isCopied || commits[tp].Offset < 0 || isKnown && last.isFinal && last.source == commits[tp].Offset {
			continue
		}
		if copied.sourcePartitions > copied.destinationPartitions {
			errs = append(errs, fmt.Errorf("%s has fewer partitions at the destination, so its offsets have no equivalent", tp.Topic))
		} else if next, err := t.translate(ctx, tp, commits[tp].Offset); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", tp, err))
		} else if found[at] = next; !isKnown || next.destination != last.destination {
			changed[tp] = next.destination
		}
	}
	if err := t.commit(ctx, group, changed, found); err != nil {
		return err
	}
	for at, next := range found {
		t.last[at] = next
	}
	if len(errs) > 0 {
		return errs[0]
	}
	return nil
}

// commit moves a group back only if it was seen to go back at the source. Otherwise it is ahead because it has
// moved to the destination.
func (t *translator) commit(ctx context.Context, group string, offsets admin.Offsets, found map[position]translation) error {
	if len(offsets) == 0 {
		return nil
	}
	present, err := admin.Commits(ctx, t.destination.Client, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	for tp, offset := range offsets {
		at := position{group, tp}
		if there, ok := present[tp]; ok && there.Offset >= offset && found[at].source >= t.last[at].source {
			delete(offsets, tp)
		}
	}
	if len(offsets) == 0 {
		return nil
	}
	if err := admin.CommitOffsets(ctx, t.destination.Client, group, offsets); errors.Is(err, kerr.UnknownMemberID) {
		return errors.New("it is active at the destination, so its offsets there are left alone")
	} else if err != nil {
		return err
	}
	t.metrics.translated.Add(float64(len(offsets)))
	return nil
}

// translate searches for a place in the copy with only lower source offsets just before it, and none lower at it.
// A run that repeats records makes several such places, and every later record follows each of them.
func (t *translator) translate(ctx context.Context, tp protocol.TopicPartition, sourceOffset int64) (translation, error) {
	var bounds [2]int64
	for i, timeMs := range []int64{admin.Earliest, admin.Latest} {
		offsets, err := admin.ListOffsets(ctx, t.destination.Client, []protocol.TopicPartition{tp}, admin.OffsetQuery{TimeMs: timeMs, ReadCommitted: true})
		if err != nil {
			return translation{}, err
		}
		bounds[i] = offsets[tp]
	}
	low, high, isFinal := bounds[0], bounds[1], false
	for low < high {
		middle := low + (high-low)/2
		records, err := t.firstRecords(ctx, tp, middle, high)
		if err != nil {
			return translation{}, err
		}
		if len(records) == 0 {
			high = middle
		}
		for _, r := range records {
			partition, origin, ok := originIn(r, t.source.id)
			if !ok || partition != tp.Partition {
				return translation{}, fmt.Errorf("offset %d at the destination is not a copy from this partition, and a group could skip such records", r.Offset)
			}
			if origin >= sourceOffset {
				high, isFinal = max(low, middle), true
				break
			}
			low, isFinal = r.Offset+1, isFinal || origin == sourceOffset-1
		}
	}
	return translation{source: sourceOffset, destination: low, isFinal: isFinal}, nil
}

// firstRecords returns some records from one offset on and below another, and none only if there is none.
func (t *translator) firstRecords(ctx context.Context, tp protocol.TopicPartition, from, below int64) (records []*kgo.Record, err error) {
	for len(records) == 0 && from < below && err == nil {
		records, from, err = t.fetch(ctx, tp, from, 1)
	}
	for len(records) > 0 && records[len(records)-1].Offset >= below {
		records = records[:len(records)-1]
	}
	return records, err
}

// fetch reads committed records of the destination, and returns the offset to go on from.
func (m *mirror) fetch(ctx context.Context, tp protocol.TopicPartition, offset int64, maxBytes int32) ([]*kgo.Record, int64, error) {
	topics, err := kadm.NewClient(m.destination.Client.Client).ListTopics(ctx, tp.Topic)
	if err != nil {
		return nil, 0, err
	}
	described, ok := topics[tp.Topic].Partitions[tp.Partition]
	if !ok || described.Leader < 0 {
		return nil, 0, kerr.LeaderNotAvailable
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = tp.Partition, offset, maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MinBytes, req.MaxWaitMillis = 1, 1, 500
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, TopicID: topics[tp.Topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	resp, err := req.RequestWith(ctx, m.destination.Broker(int(described.Leader)))
	if err != nil {
		return nil, 0, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, 0, errors.New("the answer leaves the partition out")
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted(), Topic: tp.Topic, Partition: tp.Partition}
	fetched, next := kgo.ProcessFetchPartition(options, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched.Records, next, fetched.Err
}
