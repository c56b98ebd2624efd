package controller

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// AlterPartition applies the ISR changes that a leader proposes. It takes version 3, the first in which each
// member carries its broker epoch.
func (c *Controller) AlterPartition(image *metadata.Image, req *kmsg.AlterPartitionRequest, now time.Time) (Decision, *kmsg.AlterPartitionResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.AlterPartitionResponse)
	if resp.ErrorCode = protocol.Code(checkEpoch(image, req.BrokerID, req.BrokerEpoch)); req.Version < 3 {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
	}
	if resp.ErrorCode != 0 {
		return x.decide(), resp
	}
	for _, topic := range req.Topics {
		result := kmsg.AlterPartitionResponseTopic{TopidID: topic.TopicID}
		for _, proposal := range topic.Partitions {
			partition := kmsg.AlterPartitionResponseTopicPartition{Partition: proposal.Partition}
			if p, err := x.alterISR(req.BrokerID, topic.TopicID, &proposal); err != nil {
				partition.ErrorCode = protocol.Code(err)
			} else {
				partition.LeaderID, partition.ISR = p.Leader, p.ISR
				partition.LeaderEpoch, partition.PartitionEpoch = p.LeaderEpoch, p.PartitionEpoch
				if soon := now.Add(rebalanceDelay); preferredCanLead(p) && soon.Before(c.rebalanceAt) {
					c.rebalanceAt = soon
				}
			}
			result.Partitions = append(result.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, result)
	}
	return x.decide(), resp
}

func (x *change) alterISR(leader int32, topicID protocol.UUID, proposal *kmsg.AlterPartitionRequestTopicPartition) (*metadata.Partition, error) {
	t := x.TopicByID(topicID)
	if t == nil {
		return nil, kerr.UnknownTopicID
	}
	p := t.Partition(proposal.Partition)
	isr, err := checkProposal(p, leader, proposal)
	if err != nil {
		return nil, err
	}
	for _, member := range proposal.NewEpochISR {
		// A leader knows no epoch (-1) for a follower that has not fetched from it, but then cannot be adding it.
		unchanged := member.BrokerEpoch == -1 && slices.Contains(p.ISR, member.BrokerID)
		if !x.usable(p, member.BrokerID) || !unchanged && x.Broker(member.BrokerID).Epoch != member.BrokerEpoch {
			// The leader rolls back on this answer, so a delayed copy of its request must never succeed.
			x.update(t, proposal.Partition, touch)
			return nil, kerr.IneligibleReplica
		}
	}
	p = x.update(t, proposal.Partition, func(p *metadata.Partition) {
		for _, id := range without(p.ISR, isr...) {
			leaveISR(p, id)
		}
		forget(p, isr...)
		p.ISR = isr
		touch(p) // a leader proposes its own ISR again to void an earlier proposal
	})
	if p.Leader != leader {
		return nil, kerr.NewLeaderElected
	}
	return p, nil
}

// checkProposal is the compare of a compare-and-swap. It returns the proposed members.
func checkProposal(p *metadata.Partition, leader int32, proposal *kmsg.AlterPartitionRequestTopicPartition) ([]int32, error) {
	switch {
	case p == nil:
		return nil, kerr.UnknownTopicOrPartition
	case proposal.LeaderEpoch > p.LeaderEpoch || proposal.PartitionEpoch > p.PartitionEpoch:
		return nil, kerr.NotController // it is the controller that is behind, so the leader must not give up
	case proposal.LeaderEpoch < p.LeaderEpoch:
		return nil, kerr.FencedLeaderEpoch
	case leader != p.Leader:
		return nil, kerr.InvalidRequest
	case proposal.PartitionEpoch < p.PartitionEpoch:
		return nil, kerr.InvalidUpdateVersion
	}
	var isr []int32
	for _, member := range proposal.NewEpochISR {
		if !slices.Contains(p.Replicas, member.BrokerID) || slices.Contains(isr, member.BrokerID) {
			return nil, kerr.InvalidRequest
		}
		isr = append(isr, member.BrokerID)
	}
	if !slices.Contains(isr, leader) {
		return nil, kerr.InvalidRequest
	}
	return isr, nil
}
