package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/link"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// offsetsByIDVersion is the version from which OffsetCommit and OffsetFetch name topics by id.
const offsetsByIDVersion = 10

// OffsetCommit stores a group's offsets in the partitions that exist.
func (g *Groups) OffsetCommit(ctx context.Context, _ Caller, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	commit := &group.CommitRequest{
		Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		Generation: -1, RetentionMs: -1, PredatesEpochs: req.Version < 9,
	}
	if req.Version >= 1 {
		commit.Generation = req.Generation
	}
	if req.Version >= 2 && req.Version <= 4 {
		commit.RetentionMs = req.RetentionTimeMillis
	}
	image := g.image()
	resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
	var codes []*int16 // where the outcome of each of commit.Commits goes
	for _, asked := range req.Topics {
		topic, unknown := image.Topic(asked.Topic), kerr.UnknownTopicOrPartition
		if req.Version >= offsetsByIDVersion {
			if topic = image.TopicByID(asked.TopicID); topic == nil {
				unknown = kerr.UnknownTopicID
			}
		}
		answers := make([]kmsg.OffsetCommitResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			answers[i].Partition = p.Partition
			if topic == nil || topic.Partition(p.Partition) == nil {
				answers[i].ErrorCode = unknown.Code
				continue
			}
			commit.Commits, codes = append(commit.Commits, newGroupCommit(req.Version, topic, p)), append(codes, &answers[i].ErrorCode)
		}
		if len(answers) > 0 {
			resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: answers})
		}
	}
	if len(codes) == 0 {
		return resp
	}
	errs, err := callGroup(ctx, g, req.Group, func(m *group.Machine, s *coordinator.Step) ([]error, error) {
		return m.Commit(s, commit)
	})
	if errors.Is(err, kerr.GroupIDNotFound) && req.Version < 9 {
		err = kerr.IllegalGeneration
	}
	for i, code := range codes {
		if err != nil {
			*code = coordinatorErrorCode(err)
		} else {
			*code = coordinatorErrorCode(errs[i])
		}
	}
	return resp
}

func newGroupCommit(version int16, topic *metadata.Topic, p kmsg.OffsetCommitRequestTopicPartition) group.Commit {
	commit := group.Commit{
		TopicPartition: protocol.TopicPartition{Topic: topic.Name, Partition: p.Partition}, TopicID: topic.ID,
		Offset: group.Offset{Offset: p.Offset, LeaderEpoch: -1}, TimestampMs: -1,
	}
	if p.Metadata != nil {
		commit.Metadata = *p.Metadata
	}
	if version == 1 {
		commit.TimestampMs = p.Timestamp
	}
	if version >= 6 {
		commit.LeaderEpoch = max(p.LeaderEpoch, -1)
	}
	return commit
}

// OffsetFetch returns committed offsets. A client that requires stable ones is told to come back for those that an
// open transaction may replace.
func (g *Groups) OffsetFetch(ctx context.Context, _ Caller, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	if req.Version >= 8 {
		for _, asked := range req.Groups {
			topics, err := g.fetchOffsets(ctx, req, asked)
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: asked.Group, Topics: topics, ErrorCode: coordinatorErrorCode(err)})
		}
		return resp
	}

	var asked []kmsg.OffsetFetchRequestGroupTopic
	if req.Topics != nil || req.Version < 2 {
		asked = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
		for i, t := range req.Topics {
			asked[i].Topic, asked[i].Partitions = t.Topic, t.Partitions
		}
	}
	topics, err := g.fetchOffsets(ctx, req, kmsg.OffsetFetchRequestGroup{Group: req.Group, Topics: asked})
	resp.ErrorCode = coordinatorErrorCode(err)
	if err != nil && req.Version < 2 { // these versions have no place for an error but the partitions
		for _, t := range asked {
			topics = append(topics, refuseOffsets(t, resp.ErrorCode))
		}
	}
	for _, t := range topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

// fetchOffsets returns all of a group's offsets where it is asked for no list of topics.
func (g *Groups) fetchOffsets(ctx context.Context, req *kmsg.OffsetFetchRequest, of kmsg.OffsetFetchRequestGroup) ([]kmsg.OffsetFetchResponseGroupTopic, error) {
	version, groupID, asked := req.Version, of.Group, of.Topics
	_, isLink := protocol.LinkTagOf(&req.UnknownTags)
	return callGroup(ctx, g, groupID, func(m *group.Machine, _ *coordinator.Step) ([]kmsg.OffsetFetchResponseGroupTopic, error) {
		if err := m.AdmitFetch(groupID, of.MemberID, of.MemberEpoch); err != nil && version >= 9 {
			return nil, err
		}
		image := g.image() // read now, so that it is no older than any commit
		idOf := func(name string) protocol.UUID {
			if topic := image.Topic(name); topic != nil {
				return topic.ID
			}
			return protocol.UUID{}
		}
		if asked == nil {
			for _, name := range m.Topics(groupID) {
				id := idOf(name)
				if partitions := m.Committed(groupID, name, id); len(partitions) > 0 && (version < offsetsByIDVersion || !id.IsZero()) {
					asked = append(asked, kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: id, Partitions: partitions})
				}
			}
		}
		answers := make([]kmsg.OffsetFetchResponseGroupTopic, 0, len(asked))
		for _, t := range asked {
			if version < offsetsByIDVersion {
				t.TopicID = idOf(t.Topic)
			} else if topic := image.TopicByID(t.TopicID); topic != nil {
				t.Topic = topic.Name
			} else {
				answers = append(answers, refuseOffsets(t, kerr.UnknownTopicID.Code))
				continue
			}
			answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, partition := range t.Partitions {
				name := protocol.TopicPartition{Topic: t.Topic, Partition: partition}
				offset, code := m.Offset(groupID, name, t.TopicID), int16(0)
				if req.RequireStable && m.IsPending(groupID, name) {
					offset, code = group.NoOffset, kerr.UnstableOffsetCommit.Code
				}
				fetched := fetchedOffset(partition, offset, code)
				if isLink {
					link.TagCommitTime(&fetched.UnknownTags, m.CommittedAt(groupID, name))
				}
				answer.Partitions = append(answer.Partitions, fetched)
			}
			answers = append(answers, answer)
		}
		return answers, nil
	})
}

func refuseOffsets(asked kmsg.OffsetFetchRequestGroupTopic, code int16) kmsg.OffsetFetchResponseGroupTopic {
	answer := kmsg.OffsetFetchResponseGroupTopic{Topic: asked.Topic, TopicID: asked.TopicID}
	for _, partition := range asked.Partitions {
		answer.Partitions = append(answer.Partitions, fetchedOffset(partition, group.NoOffset, code))
	}
	return answer
}

func fetchedOffset(partition int32, offset group.Offset, code int16) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: partition, Offset: offset.Offset, LeaderEpoch: offset.LeaderEpoch, Metadata: &offset.Metadata, ErrorCode: code,
	}
}

// OffsetDelete removes a group's offsets in topics that none of its members reads.
func (g *Groups) OffsetDelete(ctx context.Context, _ Caller, req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	resp := req.ResponseKind().(*kmsg.OffsetDeleteResponse)
	if req.Group == "" {
		resp.ErrorCode = kerr.InvalidGroupID.Code
		return resp
	}
	image := g.image()
	var partitions []protocol.TopicPartition
	var codes []*int16 // where the outcome for each of partitions goes
	for _, asked := range req.Topics {
		topic := image.Topic(asked.Topic)
		answers := make([]kmsg.OffsetDeleteResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			answers[i].Partition = p.Partition
			if topic == nil || topic.Partition(p.Partition) == nil {
				answers[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
				continue
			}
			partitions = append(partitions, protocol.TopicPartition{Topic: topic.Name, Partition: p.Partition})
			codes = append(codes, &answers[i].ErrorCode)
		}
		if len(answers) > 0 {
			resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{Topic: asked.Topic, Partitions: answers})
		}
	}
	errs, err := callGroup(ctx, g, req.Group, func(m *group.Machine, s *coordinator.Step) ([]error, error) {
		return m.DeleteOffsets(s, req.Group, partitions)
	})
	if err != nil {
		resp.ErrorCode, resp.Topics = coordinatorErrorCode(err), nil
		return resp
	}
	for i, code := range codes {
		*code = coordinatorErrorCode(errs[i])
	}
	return resp
}

// CopyOffsets gives a group's coordinator the offsets that a link has found at its source.
func (g *Groups) CopyOffsets(ctx context.Context, groupID string, copies []group.Copy) error {
	_, err := callGroup(ctx, g, groupID, func(m *group.Machine, s *coordinator.Step) (struct{}, error) {
		return struct{}{}, m.CopyOffsets(s, groupID, copies)
	})
	return err
}
