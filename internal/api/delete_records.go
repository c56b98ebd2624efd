package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

func (c *conn) deleteRecords(req *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := context.WithTimeout(c.Context(), time.Duration(req.TimeoutMillis)*time.Millisecond)
	defer cancel()
	resp := kmsg.NewPtrDeleteRecordsResponse()
	var waits []func() // so that the followers of all the partitions work at once
	for _, topic := range req.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		for i, asked := range topic.Partitions {
			p, offset, err := c.deleteBelow(topic.Topic, asked)
			answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, LowWatermark: -1, ErrorCode: protocol.Code(err)}
			if err == nil {
				waits = append(waits, func() {
					answers[i].LowWatermark, err = p.AwaitStart(ctx, offset)
					answers[i].ErrorCode = protocol.Code(err)
				})
			}
		}
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic, Partitions: answers})
	}
	for _, wait := range waits {
		wait()
	}
	return resp
}

func (c *conn) deleteBelow(topic string, asked kmsg.DeleteRecordsRequestTopicPartition) (p *replica.Partition, offset int64, err error) {
	if p, err = c.Replicas.Find(c.image().Topic(topic), asked.Partition); err != nil {
		return nil, 0, err
	}
	if protocol.IsInternalTopic(topic) {
		return nil, 0, kerr.InvalidTopicException
	}
	offset, err = p.DeleteRecords(asked.Offset)
	return p, offset, err
}
