package link

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds how a topic link copies the groups' offsets. A standby copies __consumer_offsets instead.

type groupPartition struct {
	group string
	protocol.TopicPartition
}

// seenOffset stands in for the time of a commit, which Apache Kafka does not tell.
type seenOffset struct {
	offset int64
	// changedMs is when the offset was seen to change, or -1 if it has had this value since it was first seen.
	changedMs int64
}

// sourceOffset is a group's commit at the source.
type sourceOffset struct {
	groupPartition
	group.Offset
	commitMs int64
}

// groupCopies is one group's share of a round.
type groupCopies struct {
	Group  string       `cbor:"1,keyasint"`
	Copies []offsetCopy `cbor:"2,keyasint"`
}

// offsetCopy is a group.Copy as it is sent.
type offsetCopy struct {
	ID          protocol.PartitionID `cbor:"1,keyasint"`
	Offset      int64                `cbor:"2,keyasint"`
	LeaderEpoch int32                `cbor:"3,keyasint"`
	Metadata    string               `cbor:"4,keyasint,omitempty"`
	CommitMs    int64                `cbor:"5,keyasint"`
}

func (r *run) followGroups(ctx context.Context) error {
	_, err := r.copyGroups(ctx)
	return err
}

// copyGroups copies every group's offsets once, and returns the groups concerned that have members at the source.
// A broker that fails holds up only its own groups.
func (r *run) copyGroups(ctx context.Context) (active []string, err error) {
	r.copyingGroups.Lock()
	defer r.copyingGroups.Unlock()
	began := time.Now()
	described, err := r.source.describe(ctx, r.started.SourceID, nil)
	if err != nil {
		return nil, err
	}
	image := r.image()
	twins := twinsOf(image, r.linkIn(image), described)
	if len(twins) == 0 {
		return nil, nil
	}
	offsets, isActive, readErr := r.sourceOffsets(ctx, described)
	r.dateOffsets(offsets, began.UnixMilli())
	ends := r.standingsOf(ctx, image, r.mirrors(image))
	byGroup := map[string][]offsetCopy{}
	for _, o := range offsets {
		t, hasTwin := twins[o.Topic]
		if !hasTwin || t.Partition(o.Partition) == nil {
			continue
		}
		if copied, ok := copyOf(o, t, ends); ok {
			byGroup[o.group] = append(byGroup[o.group], copied)
		} else if t.Mirror.IsFollowing() {
			readErr = cmp.Or(readErr, fmt.Errorf("%s-%d has no leader", t.Name, o.Partition))
		}
	}
	if err := cmp.Or(r.commitCopies(ctx, byGroup), readErr); err != nil {
		return nil, err
	}
	r.note(func(n *runNotes) { n.GroupsCopiedMs = began.UnixMilli() })
	return slices.DeleteFunc(slices.Sorted(maps.Keys(byGroup)), func(id string) bool { return !isActive[id] }), nil
}

// twin is the topic here that holds the same records at the same offsets as one of the source: the link's mirror of
// it, or the original that it is itself a mirror of.
type twin struct {
	*metadata.Topic
	isOriginal bool
}

// twinsOf returns them by their names at the source.
func twinsOf(image *metadata.Image, link *metadata.Link, described *sourceTopics) map[string]twin {
	twins := map[string]twin{}
	for name, listed := range described.topics {
		if t := image.Topic(link.Prefix + name); t != nil && t.Mirror != nil && t.Mirror.Link == link.Name && t.Mirror.SourceID == listed.TopicID {
			twins[name] = twin{Topic: t}
		} else if origin := described.originOf(listed); origin.Cluster == image.PublicClusterID() && image.TopicByID(origin.Topic) != nil {
			twins[name] = twin{Topic: image.TopicByID(origin.Topic), isOriginal: true}
		}
	}
	return twins
}

// copyOf holds an offset to what has been copied. It reports false where that is not known.
func copyOf(o sourceOffset, t twin, ends standings) (offsetCopy, bool) {
	copied := offsetCopy{
		ID: protocol.PartitionID{TopicID: t.ID, Partition: o.Partition}, Offset: o.Offset.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata, CommitMs: o.commitMs,
	}
	end := metadata.Fork{Offset: o.Offset.Offset}
	switch s, isKnown := ends[copied.ID]; {
	case t.isOriginal:
	case t.Mirror.IsFollowing() && isKnown:
		end = s.Committed
	case int(o.Partition) < len(t.Mirror.Ends):
		// A group may move after the topic has. Once it has committed here, the source has nothing more to say.
		end, copied.CommitMs = t.Mirror.Ends[o.Partition], -1
	default:
		return copied, false
	}
	if end.Offset < o.Offset.Offset {
		copied.Offset, copied.LeaderEpoch = end.Offset, end.LastEpoch
	}
	if copied.LeaderEpoch > t.Partition(o.Partition).LeaderEpoch {
		copied.LeaderEpoch = -1 // its consumer would wait for metadata with that epoch
	}
	return copied, end.Offset >= 0
}

// sourceOffsets asks each broker of the source for its groups. It returns what it got beside any error.
func (r *run) sourceOffsets(ctx context.Context, described *sourceTopics) (all []sourceOffset, isActive map[string]bool, err error) {
	const groupsPerRequest = 500
	var mu sync.Mutex
	isActive = map[string]bool{}
	flow.InParallel(parallelism, slices.Collect(maps.Values(described.addresses)), func(_ int, address string) {
		listed, failure := askAt[*kmsg.ListGroupsResponse](ctx, r.source, address, &kmsg.ListGroupsRequest{Version: 4})
		if failure != nil {
			listed = &kmsg.ListGroupsResponse{}
		}
		failure = cmp.Or(failure, kerr.ErrorForCode(listed.ErrorCode))
		var offsets []sourceOffset
		for chunk := range slices.Chunk(listed.Groups, groupsPerRequest) {
			more, err := r.fetchOffsets(ctx, address, chunk)
			offsets, failure = append(offsets, more...), cmp.Or(failure, err)
		}
		mu.Lock()
		defer mu.Unlock()
		all, err = append(all, offsets...), cmp.Or(err, failure)
		for _, g := range listed.Groups {
			isActive[g.Group] = g.GroupState != "Empty" && g.GroupState != "Dead"
		}
	})
	return all, isActive, err
}

func (r *run) fetchOffsets(ctx context.Context, address string, groups []kmsg.ListGroupsResponseGroup) (offsets []sourceOffset, err error) {
	req := &kmsg.OffsetFetchRequest{Version: 8}
	req.UnknownTags.Set(protocol.LinkTag, nil)
	for _, g := range groups {
		req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: g.Group})
	}
	resp, err := askAt[*kmsg.OffsetFetchResponse](ctx, r.source, address, req)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		// A group that has no offsets to fetch, such as a share group, is not found. One that the link may not see is not its to copy.
		if refusal := kerr.ErrorForCode(g.ErrorCode); refusal != nil && !errors.Is(refusal, kerr.GroupIDNotFound) && !errors.Is(refusal, kerr.GroupAuthorizationFailed) {
			err = fmt.Errorf("group %q: %w", g.Group, refusal)
		}
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				o := sourceOffset{
					groupPartition: groupPartition{g.Group, protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}},
					Offset:         group.Offset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: *cmp.Or(p.Metadata, new(""))}, commitMs: -1,
				}
				if tag, _ := protocol.LinkTagOf(&p.UnknownTags); len(tag) == 8 {
					o.commitMs = int64(binary.BigEndian.Uint64(tag))
				}
				if p.ErrorCode == 0 && p.Offset >= 0 {
					offsets = append(offsets, o)
				}
			}
		}
	}
	return offsets, err
}

// TagCommitTime adds to a partition of an OffsetFetch reply for a link what fetchOffsets reads.
func TagCommitTime(tags *kmsg.Tags, commitMs int64) {
	tags.Set(protocol.LinkTag, binary.BigEndian.AppendUint64(nil, uint64(commitMs)))
}

// dateOffsets gives those without a time of commit the time at which they were seen to change.
func (r *run) dateOffsets(offsets []sourceOffset, nowMs int64) {
	seen := map[groupPartition]seenOffset{}
	for i, o := range offsets {
		if o.commitMs >= 0 {
			continue
		}
		last, isKnown := r.seenOffsets[o.groupPartition]
		if !isKnown {
			last.changedMs = -1
		} else if last.offset != o.Offset.Offset {
			last.changedMs = nowMs
		}
		seen[o.groupPartition], offsets[i].commitMs = seenOffset{o.Offset.Offset, last.changedMs}, last.changedMs
	}
	r.seenOffsets = seen
}

// commitCopies passes each group's copies to its coordinator here.
func (r *run) commitCopies(ctx context.Context, byGroup map[string][]offsetCopy) (err error) {
	if len(byGroup) == 0 {
		return nil
	}
	if err := r.member.EnsureInternalTopic(ctx, protocol.OffsetsTopic); err != nil {
		return err
	}
	image, byLeader := r.image(), map[int32][]groupCopies{}
	topic := image.Topic(protocol.OffsetsTopic)
	for id, copies := range byGroup {
		leader := topic.Partition(coordinator.PartitionFor(id, topic.NumPartitions())).Leader
		byLeader[leader] = append(byLeader[leader], groupCopies{id, copies})
	}
	errs := make([]error, len(byLeader))
	flow.InParallel(parallelism, slices.Collect(maps.Keys(byLeader)), func(i int, leader int32) {
		for chunk := range slices.Chunk(byLeader[leader], 500) {
			_, err := copyOffsetsTask.ask(ctx, r.Links, image, leader, chunk)
			errs[i] = cmp.Or(errs[i], err)
		}
	})
	return cmp.Or(errs...)
}

func (w worker) copyOffsets(groups []groupCopies) (nothing, error) {
	errs := make([]error, len(groups))
	flow.InParallel(parallelism, groups, func(i int, g groupCopies) {
		var copies []group.Copy
		for _, c := range g.Copies {
			if t := w.image.TopicByID(c.ID.TopicID); t != nil {
				name := protocol.TopicPartition{Topic: t.Name, Partition: c.ID.Partition}
				offset := group.Offset{Offset: c.Offset, LeaderEpoch: c.LeaderEpoch, Metadata: c.Metadata}
				copies = append(copies, group.Copy{TopicPartition: name, TopicID: t.ID, Offset: offset, TimestampMs: c.CommitMs})
			}
		}
		errs[i] = w.Groups.CopyOffsets(w.ctx, g.Group, copies)
	})
	return nothing{}, cmp.Or(errs...)
}
