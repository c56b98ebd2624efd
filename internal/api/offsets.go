package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

// The replica ids that are no broker's.
const (
	consumerReplicaID  = -1
	debuggingReplicaID = -2
)

// specialTimestampSince gives the first version of ListOffsets that has each timestamp with a meaning of its own.
var specialTimestampSince = map[int64]int16{
	replica.Latest: 0, replica.Earliest: 0, replica.MaxTimestamp: 7, replica.EarliestLocal: 8,
	replica.LatestTiered: 9, replica.EarliestPendingUpload: 11,
}

func (c *conn) listOffsets(req *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	mentions := map[protocol.TopicPartition]int{}
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			mentions[protocol.TopicPartition{Topic: topic.Topic, Partition: asked.Partition}]++
		}
	}
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, topic := range req.Topics {
		answers := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			found, err := replica.NoOffset, error(kerr.InvalidRequest)
			if mentions[protocol.TopicPartition{Topic: topic.Topic, Partition: asked.Partition}] == 1 {
				found, err = c.listOffset(req, topic.Topic, asked)
			}
			answer := kmsg.ListOffsetsResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: protocol.Code(err),
				Timestamp: found.Timestamp, Offset: found.Offset, LeaderEpoch: found.LeaderEpoch,
			}
			if found.Offset >= 0 && asked.MaxNumOffsets > 0 {
				answer.OldStyleOffsets = []int64{found.Offset}
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp
}

func (c *conn) listOffset(req *kmsg.ListOffsetsRequest, topic string, asked kmsg.ListOffsetsRequestTopicPartition) (commitlog.Timed, error) {
	if since, ok := specialTimestampSince[asked.Timestamp]; asked.Timestamp < 0 && (!ok || req.Version < since) {
		return replica.NoOffset, kerr.UnsupportedVersion
	}
	partition, err := c.Replicas.Find(c.image().Topic(topic), asked.Partition)
	if err != nil {
		return replica.NoOffset, err
	}
	query := replica.OffsetQuery{
		Timestamp: asked.Timestamp, LeaderEpoch: asked.CurrentLeaderEpoch, AnyReplica: req.ReplicaID == debuggingReplicaID,
	}
	switch {
	case req.ReplicaID != consumerReplicaID:
		query.Visibility = replica.SeeAll
	case req.IsolationLevel == 1:
		query.Visibility = replica.SeeStable
	}
	found, err := partition.ListOffset(query)
	switch {
	case req.Version < 5 && errors.Is(err, kerr.OffsetNotAvailable):
		err = kerr.LeaderNotAvailable
	case req.Version == 0 && err == nil && found.Offset < 0:
		// Version 0 asks where to read from so as to miss nothing after a time, which here is the end.
		query.Timestamp = replica.Latest
		return partition.ListOffset(query)
	}
	return found, err
}

func (c *conn) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	resp, image := kmsg.NewPtrOffsetForLeaderEpochResponse(), c.image()
	for _, topic := range req.Topics {
		answers := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			end := isr.EpochEnd{Epoch: -1, EndOffset: -1}
			partition, err := c.Replicas.Find(image.Topic(topic.Topic), asked.Partition)
			if err == nil {
				end, err = partition.EndOfEpoch(asked.LeaderEpoch, asked.CurrentLeaderEpoch)
			}
			answers.Partitions = append(answers.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: protocol.Code(err), LeaderEpoch: end.Epoch, EndOffset: end.EndOffset,
			})
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp
}
