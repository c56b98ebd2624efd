//go:build linux

package faults

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
)

// operate sends the primary what next returns for its metadata, through each broker in turn, until that is nil.
func (r *round) operate(what string, next func(*view) kmsg.Request) bool {
	turn := 0
	return r.await(what, func() error {
		primary, _, err := r.findRoles()
		if err != nil {
			return err
		}
		req := next(primary.last.Load())
		if turn++; req == nil {
			return nil
		}
		resp, err := primary.nodes[turn%len(primary.nodes)].ask(r.ctx, req)
		return errors.Join(fmt.Errorf("the last reply was %+v", resp), err)
	})
}

func (r *round) create(topic rig.Topic) (created *metadata.Topic) {
	r.operate("creating "+topic.Name, func(v *view) kmsg.Request {
		if created = v.Topic(topic.Name); created != nil {
			return nil
		}
		return topic.CreateRequest()
	})
	return created
}

// recreateTopic deletes by id, so that a request which comes late does no harm.
func (s *strike) recreateTopic() bool {
	s.operating.Lock()
	defer s.operating.Unlock()
	old := s.scratch.Load()
	s.operate("deleting a topic", func(v *view) kmsg.Request {
		if v.TopicByID(old.ID) == nil {
			return nil
		}
		return &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 1000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: old.ID}}}
	})
	created := s.create(scratchTopic)
	if created != nil {
		s.scratch.Store(created)
	}
	return created != nil
}

// reassign moves one partition of each topic to any three brokers, and does not wait for the moves to end.
func (s *strike) reassign() (hasMoved bool) {
	req := &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 1000}
	site := s.sites[0]
	for topic := range site.last.Load().Topics() {
		move := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: s.Int32N(topic.NumPartitions())}
		for _, i := range s.Perm(len(site.nodes))[:3] {
			move.Replicas = append(move.Replicas, int32(site.nodes[i].ID))
		}
		s.note("move %s-%d to %v", topic.Name, move.Partition, move.Replicas)
		req.Topics = append(req.Topics, kmsg.AlterPartitionAssignmentsRequestTopic{Topic: topic.Name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{move}})
	}
	return s.await("reassigning", func() error {
		resp, err := pick(s.Rand, site.nodes).ask(s.ctx, req)
		if moved, ok := resp.(*kmsg.AlterPartitionAssignmentsResponse); ok && (moved.ErrorCode != 0 || moved.Topics[0].Partitions[0].ErrorCode != 0) {
			err = fmt.Errorf("the reply is %+v", moved)
		}
		return err
	})
}
