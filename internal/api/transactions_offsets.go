package api

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/protocol"
)

// txnOffsetCommit stores a group's offsets as part of a transaction.
func (c *conn) txnOffsetCommit(req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	commit := &group.CommitRequest{
		Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID}, Generation: req.Generation,
		RetentionMs: -1, Producer: &batch.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch, BaseSequence: -1, Transactional: true},
	}
	image, resp := c.Groups.image(), &kmsg.TxnOffsetCommitResponse{}
	var codes []*int16 // where the outcome of each of commit.Commits goes
	for _, asked := range req.Topics {
		topic, unknown := image.Topic(asked.Topic), kerr.UnknownTopicOrPartition
		if req.Version >= 6 {
			if topic = image.TopicByID(asked.TopicID); topic == nil {
				unknown = kerr.UnknownTopicID
			}
		}
		answers := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			answers[i].Partition = p.Partition
			if topic == nil || topic.Partition(p.Partition) == nil {
				answers[i].ErrorCode = unknown.Code
				continue
			}
			plain := kmsg.OffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata}
			commit.Commits, codes = append(commit.Commits, newGroupCommit(offsetsByIDVersion, topic, plain)), append(codes, &answers[i].ErrorCode)
		}
		if len(answers) > 0 {
			resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: answers})
		}
	}
	if len(codes) == 0 {
		return resp
	}
	errs, err := c.commitInTransaction(req, commit)
	for verifications := 1; errors.Is(err, commitlog.ErrUnverified) && verifications < maxVerifications; verifications++ {
		errs, err = c.commitInTransaction(req, commit)
	}
	for i, code := range codes {
		if err != nil {
			*code = txnOffsetErrorCode(err, req.Version)
		} else {
			*code = coordinatorErrorCode(errs[i])
		}
	}
	return resp
}

func (c *conn) commitInTransaction(req *kmsg.TxnOffsetCommitRequest, commit *group.CommitRequest) ([]error, error) {
	index, from := c.Groups.partitionOf(req.Group), *commit.Producer
	partition, err := c.Replicas.Find(c.Groups.image().Topic(protocol.OffsetsTopic), index)
	if err != nil {
		return nil, kerr.NotCoordinator
	}
	if from.ID < 0 {
		return nil, kerr.InvalidProducerIDMapping
	}
	guard, isNeeded := partition.Guard(from, time.Now())
	if isNeeded {
		version := 1
		if req.Version >= 5 {
			version = 2
		}
		if err := c.Transactions.verify(c.Context(), req.TransactionalID, from, version, []protocol.TopicPartition{partition.Name()})[0]; err != nil {
			return nil, err
		}
	}
	check := func(log *commitlog.Log, leaderEpoch int32) error {
		return log.CheckTransactional(from, guard, leaderEpoch)
	}
	var errs []error
	awaitCommit := coordinator.WriteChecked(c.Context(), c.Groups.runtime, index, check, func(m *group.Machine, s *coordinator.Step) {
		errs, err = m.Commit(s, commit)
	})
	if err := awaitCommit(); err != nil {
		return nil, err
	}
	return errs, err
}

func txnOffsetErrorCode(err error, version int16) int16 {
	switch {
	case errors.Is(err, errCannotVerify), errors.Is(err, commitlog.ErrUnverified), errors.Is(err, kerr.CoordinatorLoadInProgress):
		if err = kerr.CoordinatorLoadInProgress; version < 2 { // clients of that age do not retry it here
			err = kerr.CoordinatorNotAvailable
		}
	case errors.Is(err, kerr.TransactionAbortable) && version < 4:
		err = kerr.InvalidTxnState
	case (errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.StaleMemberEpoch)) && version < 6:
		err = kerr.IllegalGeneration
	}
	return coordinatorErrorCode(err)
}
