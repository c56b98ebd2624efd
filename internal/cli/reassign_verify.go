package cli

import (
	"errors"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

// verify fails if the cluster neither matches the plan nor is on its way there.
func (p *plan) verify() (failure error) {
	if err := p.awaitMetadata(); err != nil {
		return err
	}
	current, busy := currentAssignment(p.topics, admin.Sorted(p.target)), len(p.moves) > 0
	astray := errors.New("the cluster does not match the plan, and is not on its way there; --execute starts it")
	p.printf("Status of partition reassignment:\n")
	for _, tp := range admin.Sorted(p.target) {
		if _, moving := p.moves[tp]; moving {
			p.printf("Reassignment of partition %s is still in progress.\n", tp)
			p.noticeProgress(tp)
		} else if slices.Equal(current[tp], p.target[tp]) {
			p.printf("Reassignment of partition %s is completed.\n", tp)
		} else {
			p.printf("There is no active reassignment of partition %s, but replica set is %s rather than %s.\n", tp, joinIDs(current[tp]), joinIDs(p.target[tp]))
			failure = astray
		}
	}
	for _, replica := range p.replicasWithDirs() {
		_, moving := p.moves[replica.TopicPartition]
		switch at := p.locations[replica]; {
		case at.Future == "" && at.Current == p.dirs[replica]:
			p.printf("Reassignment of replica %s completed successfully.\n", replica)
		case at.Future == p.dirs[replica] || moving:
			p.printf("Reassignment of replica %s is still in progress.\n", replica)
			busy = true
		default:
			p.printf("Partition %s on broker %d is not being moved from log dir %s to %s.\n", replica.TopicPartition, replica.Broker, at.Current, p.dirs[replica])
			failure = astray
		}
	}
	if len(p.dirs) == 0 {
		p.printf("\n")
	}
	if busy {
		return failure
	}
	return errors.Join(failure, p.clearThrottles())
}

// awaitMetadata gives the brokers a moment to learn of a move that the controller has just finished.
func (p *plan) awaitMetadata() (err error) {
	differs := func(tp protocol.TopicPartition) bool {
		_, moving := p.moves[tp]
		partition, err := p.topics.FindPartition(tp)
		return !moving && err == nil && !slices.Equal(partition.Replicas, p.target[tp])
	}
	for tries := 0; tries < 10 && err == nil && slices.ContainsFunc(admin.Sorted(p.target), differs); tries++ {
		time.Sleep(50 * time.Millisecond)
		p.topics, err = admin.ListTopics(p.ctx, p.client)
	}
	return err
}

func (p *plan) noticeProgress(tp protocol.TopicPartition) {
	size := func(broker int32) int64 {
		return p.locations[admin.Replica{TopicPartition: tp, Broker: broker}].SizeBytes
	}
	var whole int64
	for _, broker := range p.moves[tp].Replicas {
		whole = max(whole, size(broker))
	}
	for _, broker := range p.moves[tp].Adding {
		p.noticef("%s: broker %d has %d of %d bytes", tp, broker, size(broker), whole)
	}
}
