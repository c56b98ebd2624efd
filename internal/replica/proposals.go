package replica

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/protocol"
)

// proposalBackoff separates a refusal from the next proposal. Most refusals mean that this broker's image is
// behind the controller's.
const proposalBackoff = 50 * time.Millisecond

// Controller takes a request to the active controller, trying until ctx ends.
type Controller interface {
	Forward(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
}

// proposalQueue holds the ISR changes that are yet to be sent: at most one a partition.
type proposalQueue struct {
	mu      sync.Mutex
	unsent  map[protocol.PartitionID]proposal
	nonzero chan struct{}
}

type proposal struct {
	isr.Proposal
	partition *Partition
}

func (q *proposalQueue) init() {
	q.unsent, q.nonzero = map[protocol.PartitionID]proposal{}, make(chan struct{}, 1)
}

func (q *proposalQueue) add(p *Partition, proposed isr.Proposal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unsent[p.id] = proposal{Proposal: proposed, partition: p}
	flow.Nudge(q.nonzero)
}

func (q *proposalQueue) take() map[protocol.PartitionID]proposal {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.unsent
	q.unsent = map[protocol.PartitionID]proposal{}
	return taken
}

// Connect starts sending the leaders' ISR changes to the controller.
func (s *Set) Connect(controller Controller) {
	s.running.Go(func() {
		for {
			select {
			case <-s.ctx.Done():
				return
			case <-s.proposals.nonzero:
				s.propose(controller, s.proposals.take())
			}
		}
	})
}

func (s *Set) propose(controller Controller, proposals map[protocol.PartitionID]proposal) {
	if len(proposals) == 0 {
		return
	}
	resp, err := controller.Forward(s.ctx, s.alterPartitionRequest(proposals))
	if answer, ok := resp.(*kmsg.AlterPartitionResponse); ok && err == nil && answer.ErrorCode == 0 {
		for _, topic := range answer.Topics {
			for _, partition := range topic.Partitions {
				id := protocol.PartitionID{TopicID: topic.TopidID, Partition: partition.Partition}
				if partition.ErrorCode == 0 {
					// The leader acts on the change when it arrives in the image.
					delete(proposals, id)
				} else {
					s.logger.Debug("an ISR change was refused", "partition", id.Partition, "topicId", id.TopicID.String(),
						"error", kerr.ErrorForCode(partition.ErrorCode))
				}
			}
		}
	}
	if len(proposals) == 0 {
		return
	}
	select {
	case <-s.ctx.Done():
	case <-time.After(proposalBackoff):
		// An unknown outcome is handled as a refusal is: neither undoes anything.
		for _, refused := range proposals {
			refused.partition.refused(refused.Proposal)
		}
	}
}

func (s *Set) alterPartitionRequest(proposals map[protocol.PartitionID]proposal) *kmsg.AlterPartitionRequest {
	req := kmsg.NewPtrAlterPartitionRequest()
	req.Version, req.BrokerID = 3, s.self
	topics := map[protocol.UUID]int{}
	for id, proposed := range proposals {
		at, ok := topics[id.TopicID]
		if !ok {
			at, topics[id.TopicID] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.AlterPartitionRequestTopic{TopicID: id.TopicID})
		}
		asked := kmsg.AlterPartitionRequestTopicPartition{
			Partition: id.Partition, LeaderEpoch: proposed.LeaderEpoch, PartitionEpoch: proposed.PartitionEpoch,
		}
		for _, member := range proposed.ISR {
			asked.NewEpochISR = append(asked.NewEpochISR,
				kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.ID, BrokerEpoch: member.BrokerEpoch})
			if member.ID == s.self {
				req.BrokerEpoch = max(req.BrokerEpoch, member.BrokerEpoch)
			}
		}
		req.Topics[at].Partitions = append(req.Topics[at].Partitions, asked)
	}
	return req
}

func (p *Partition) refused(proposed isr.Proposal) {
	p.mu.Lock()
	defer p.unlock()
	if p.leader != nil {
		p.leader.Refused(proposed)
		p.review(time.Now())
	}
}
