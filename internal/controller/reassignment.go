package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// AlterReassignments starts, redirects and cancels reassignments.
func (c *Controller) AlterReassignments(image *metadata.Image, req *kmsg.AlterPartitionAssignmentsRequest) (Decision, *kmsg.AlterPartitionAssignmentsResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.AlterPartitionAssignmentsResponse)
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange || req.Version < 1
	for _, topic := range req.Topics {
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic}
		for _, move := range topic.Partitions {
			t, p, err := x.findPartition(topic.Topic, move.Partition)
			switch {
			case err != nil:
			case move.Replicas == nil:
				err = x.cancelReassignment(t, move.Partition)
			default:
				err = x.checkReplicas(move.Replicas)
				if factor := len(p.Replicas) - len(p.Removing); err == nil && len(move.Replicas) != factor && !resp.AllowReplicationFactorChange {
					err = protocol.Errorf(kerr.InvalidReplicationFactor,
						"The request forbids changing the replication factor, here from %d to %d.", factor, len(move.Replicas))
				}
				if err == nil {
					x.update(t, move.Partition, func(p *metadata.Partition) { x.retarget(p, move.Replicas) })
				}
			}
			partition := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: move.Partition}
			partition.ErrorCode, partition.ErrorMessage = outcome(err)
			result.Partitions = append(result.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, result)
	}
	return x.decide(), resp
}

// retarget only grows the replica set. One that an earlier reassignment was adding, and target lacks, is both
// Adding and Removing: it goes whether this reassignment completes or is cancelled.
func (x *change) retarget(p *metadata.Partition, target []int32) {
	original := without(p.Replicas, p.Adding...)
	p.Removing = slices.Sorted(slices.Values(without(p.Replicas, target...)))
	x.setReplicas(p, slices.Concat(target, p.Removing))
	p.Adding = slices.Sorted(slices.Values(without(p.Replicas, original...)))
}

// setReplicas keeps the directories of the replicas that stay, and picks one for each new replica.
func (x *change) setReplicas(p *metadata.Partition, replicas []int32) {
	forget(p, without(p.Replicas, replicas...)...)
	dirs := make([]protocol.UUID, len(replicas))
	for i, id := range replicas {
		if dirs[i] = p.Dir(id); dirs[i].IsZero() {
			dirs[i] = x.pickDir(id)
		}
	}
	p.Replicas, p.Dirs = replicas, dirs
}

// completeReassignment drops the old replicas once the new ones are in sync, and enough remain without them.
func (x *change) completeReassignment(t *metadata.Topic, p *metadata.Partition) {
	if !p.Reassigning() || len(without(without(p.Adding, p.Removing...), p.ISR...)) > 0 {
		return
	}
	done := *p
	x.setReplicas(&done, without(p.Replicas, p.Removing...))
	done.Adding, done.Removing = nil, nil
	if x.Meets(x.Minimum(t, &done), done.ISR) {
		*p = done
	}
}

func (x *change) cancelReassignment(t *metadata.Topic, index int32) error {
	p := t.Partition(index)
	if !p.Reassigning() {
		return kerr.NoReassignmentInProgress
	}
	undone := *p
	x.setReplicas(&undone, without(p.Replicas, p.Adding...))
	undone.Adding, undone.Removing = nil, nil
	// A new replica that has been in sync may be one of the copies that an acknowledgement counted.
	holders := p.Claimants()
	dropsHolder := len(without(holders, p.Adding...)) < len(holders)
	if dropsHolder && !x.Meets(x.Minimum(t, &undone), undone.ISR) && !x.uncleanAllowed(t) {
		return protocol.Errorf(kerr.InvalidReplicaAssignment,
			"The reassignment of %s-%d cannot be cancelled yet: too few of its original replicas are in sync.", t.Name, index)
	}
	x.update(t, index, func(p *metadata.Partition) { *p = undone })
	return nil
}

// ListReassignments lists the reassignments that are under way.
func ListReassignments(image *metadata.Image, req *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	resp := req.ResponseKind().(*kmsg.ListPartitionReassignmentsResponse)
	var found []kmsg.ListPartitionReassignmentsResponseTopicPartition
	consider := func(index int32, p *metadata.Partition) {
		if p != nil && p.Reassigning() {
			found = append(found, kmsg.ListPartitionReassignmentsResponseTopicPartition{
				Partition: index, Replicas: p.Replicas, AddingReplicas: p.Adding, RemovingReplicas: p.Removing,
			})
		}
	}
	endTopic := func(name string) {
		if len(found) > 0 {
			resp.Topics = append(resp.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: name, Partitions: found})
		}
		found = nil
	}
	if req.Topics == nil {
		for t := range image.Topics() {
			for i, p := range t.Partitions() {
				consider(i, p)
			}
			endTopic(t.Name)
		}
	}
	for _, topic := range req.Topics {
		if t := image.Topic(topic.Topic); t != nil {
			for _, i := range topic.Partitions {
				consider(i, t.Partition(i))
			}
			endTopic(t.Name)
		}
	}
	return resp
}
