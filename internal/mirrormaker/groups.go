package mirrormaker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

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
	if err == nil {
		t.forgetAllBut(groups)
	}
	for _, group := range groups {
		if group != t.group && t.Groups.MatchString(group) {
			if err := t.sync(ctx, group); ctx.Err() == nil {
				t.complain("group "+group, err)
			}
		}
	}
	return err
}

// forgetAllBut drops what is known of deleted groups and topics. The names are in order.
func (t *translator) forgetAllBut(groups []string) {
	maps.DeleteFunc(t.last, func(at position, _ translation) bool {
		_, hasGroup := slices.BinarySearch(groups, at.group)
		_, hasTopic := t.topics.current()[at.Topic]
		return !hasGroup || !hasTopic
	})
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
		if !isCopied || isKnown && last.isFinal && last.source == commits[tp].Offset {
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
	copied, err := admin.DescribeTopic(ctx, t.destination.Client, tp.Topic)
	if err != nil {
		return translation{}, err
	}
	low, high, isFinal := bounds[0], bounds[1], false
	for low < high {
		middle := low + (high-low)/2
		records, err := t.firstRecords(ctx, copied, tp.Partition, middle, high)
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

// firstRecords returns some committed records from one offset on and below another, and none only if there is none.
func (t *translator) firstRecords(ctx context.Context, copied *admin.Topic, partition int32, from, below int64) (records []*kgo.Record, err error) {
	for len(records) == 0 && from < below && err == nil {
		records, from, err = admin.Fetch{Partition: partition, Offset: from, MaxBytes: 1, Wait: fetchWait}.From(ctx, t.destination.Client, copied)
	}
	return slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Offset >= below }), err
}
