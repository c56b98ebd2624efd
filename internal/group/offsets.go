package group

import (
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Offset is a group's position in a partition.
type Offset struct {
	Offset      int64
	LeaderEpoch int32
	Metadata    string
}

// NoOffset stands for a partition with no commit.
var NoOffset = Offset{Offset: -1, LeaderEpoch: -1}

type storedOffset struct {
	Offset
	topicID  protocol.UUID // zero if the record has none
	commitMs int64
	expireMs int64 // -1 unless the client asked for a retention of its own
	isCopy   bool  // a link has brought it from another cluster
}

// isFor reports whether the offset is not known to belong to another topic of the same name.
func (o storedOffset) isFor(topicID protocol.UUID) bool {
	return o.topicID == topicID || o.topicID.IsZero() || topicID.IsZero()
}

// CommitRequest is an OffsetCommit or a TxnOffsetCommit of any version.
type CommitRequest struct {
	Group string
	Identity
	Generation  int32 // or the member's epoch; negative from a client that is not a member
	RetentionMs int64 // -1 for the broker's
	Commits     []Commit
	// PredatesEpochs says that the client could not understand the errors of the consumer protocol.
	PredatesEpochs bool
	// Producer is set if the offsets are part of its transaction. They are then pending until its marker.
	Producer *batch.Producer
}

// Commit is one offset to store, for a partition that exists.
type Commit struct {
	protocol.TopicPartition
	TopicID protocol.UUID
	Offset
	TimestampMs int64 // -1 for now
}

// Commit stores offsets, in one batch. It returns an error for the whole request, or an error or nil for
// each commit.
func (m *Machine) Commit(s *step, req *CommitRequest) ([]error, error) {
	if !fitsRecord(req.Group) {
		return nil, kerr.InvalidGroupID
	}
	if g := m.groups[req.Group]; g != nil {
		if err := g.admitCommit(s, req); err != nil {
			return nil, err
		}
	} else if req.Generation >= 0 {
		return nil, kerr.GroupIDNotFound
	}

	errs, sizeBytes := make([]error, len(req.Commits)), 0
	for i, commit := range req.Commits {
		if !fitsRecord(commit.Metadata) || javaLength(commit.Metadata) > m.settings.MaxMetadataBytes {
			errs[i] = kerr.OffsetMetadataTooLarge
		} else {
			sizeBytes += offsetRecordBytes + len(req.Group) + len(commit.Topic) + len(commit.Metadata)
		}
	}
	if sizeBytes > maxWriteBytes {
		return nil, kerr.InvalidCommitOffsetSize
	}
	nowMs := s.Now.UnixMilli()
	for i, commit := range req.Commits {
		if errs[i] != nil {
			continue
		}
		stored := storedOffset{Offset: commit.Offset, topicID: commit.TopicID, commitMs: nowMs, expireMs: -1}
		if commit.TimestampMs != -1 {
			stored.commitMs = commit.TimestampMs
		}
		if req.RetentionMs != -1 {
			const never = 1 << 62 // keeps the sum from wrapping round into the past
			stored.expireMs = nowMs + min(max(req.RetentionMs, 0), never)
		}
		record := offsetRecord(req.Group, commit.TopicPartition, stored)
		record.Producer = req.Producer
		s.Write(record)
	}
	m.scheduleExpiry(s)
	return errs, nil
}

// Offset returns what a group has committed for a partition, or NoOffset. topicID is that of the topic which
// now has the name, or zero: an offset in a deleted topic must not make a consumer skip records of a new one.
func (m *Machine) Offset(groupID string, partition protocol.TopicPartition, topicID protocol.UUID) Offset {
	if g := m.groups[groupID]; g != nil {
		if stored, ok := g.offsets[partition.Topic][partition.Partition]; ok && stored.isFor(topicID) {
			return stored.Offset
		}
	}
	return NoOffset
}

// Committed returns the partitions of a topic for which Offset has an answer, in order.
func (m *Machine) Committed(groupID, topic string, topicID protocol.UUID) []int32 {
	var partitions []int32
	if g := m.groups[groupID]; g != nil {
		for _, partition := range sortedKeys(g.offsets[topic]) {
			if g.offsets[topic][partition].isFor(topicID) {
				partitions = append(partitions, partition)
			}
		}
	}
	return partitions
}

// Topics returns the topics in which a group has offsets, in order.
func (m *Machine) Topics(groupID string) []string {
	if g := m.groups[groupID]; g != nil {
		return sortedKeys(g.offsets)
	}
	return nil
}

// DeleteOffsets removes offsets in topics that no member reads. It returns an error for the whole request,
// or an error or nil for each partition.
func (m *Machine) DeleteOffsets(s *step, groupID string, partitions []protocol.TopicPartition) ([]error, error) {
	g := m.groups[groupID]
	if g == nil {
		return nil, kerr.GroupIDNotFound
	}
	inUse, readable := g.topicsInUse()
	if !readable {
		return nil, kerr.NonEmptyGroup
	}
	errs := make([]error, len(partitions))
	for i, partition := range partitions {
		if inUse(partition.Topic) {
			errs[i] = kerr.GroupSubscribedToTopic
		} else if _, ok := g.offsets[partition.Topic][partition.Partition]; ok || len(g.pending[partition]) > 0 {
			s.Write(offsetTombstone(g.id, partition))
			s.Cut()
		}
	}
	return errs, nil
}

// TopicsDeleted removes every group's offsets in the topics that had these names and ids.
func (m *Machine) TopicsDeleted(s *step, deleted map[string]protocol.UUID) {
	for _, g := range m.sortedGroups() {
		for _, topic := range sortedKeys(g.offsets) {
			if id, ok := deleted[topic]; ok {
				g.deleteOffsetsIf(s, topic, func(_ int32, o storedOffset) bool { return o.isFor(id) })
			}
		}
		g.deletePendingIf(s, func(topic string, o storedOffset) bool {
			id, ok := deleted[topic]
			return ok && o.isFor(id)
		})
	}
}

func (g *group) hasOffsets() bool { return len(g.offsets) > 0 || len(g.pending) > 0 }

func (g *group) deleteOffsetsIf(s *step, topic string, isDoomed func(partition int32, o storedOffset) bool) {
	doomed := map[int32]bool{}
	for partition, stored := range g.offsets[topic] {
		if isDoomed(partition, stored) {
			doomed[partition] = true
		}
	}
	for _, partition := range sortedKeys(doomed) {
		s.Write(offsetTombstone(g.id, protocol.TopicPartition{Topic: topic, Partition: partition}))
		s.Cut()
	}
}

// javaLength counts UTF-16 code units, which is what Kafka holds against offset.metadata.max.bytes.
func javaLength(text string) (units int) {
	for _, r := range text {
		units += utf16.RuneLen(r)
	}
	return units
}
