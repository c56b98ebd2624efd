package sim

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	maxLag          = 2 * time.Second
	proposalTimeout = time.Second
)

// replica ties a log to the rules of package isr, as package replica does in a node.
type replica struct {
	*run
	index     int32
	log       *log
	described *metadata.Partition
	leader    *isr.Leader // nil unless leading
}

func (r *replica) assume(topic *metadata.Topic, p *metadata.Partition) {
	view, leads := isr.View{Image: r.image, Topic: topic, Partition: p}, p.Leader == r.id
	isNewEpoch := r.described == nil || r.described.LeaderEpoch != p.LeaderEpoch
	r.described = p
	switch {
	case !leads:
		r.leader = nil
		if isNewEpoch && r.Sabotage == TruncateToHighWatermark {
			r.log.truncate(r.log.highWatermark)
		}
		return
	case isNewEpoch || r.leader == nil:
		r.leader = isr.NewLeader(view, r.log.EndOffset(), maxLag, r.now)
	default:
		r.leader.Update(view, r.now)
	}
	r.review()
}

func (r *replica) tick() {
	if r.oneIn(8) || r.isSynced && r.leader != nil && r.oneIn(2) {
		r.log.sync()
	}
	if r.leader == nil {
		r.fetch()
		return
	}
	if previousEnd := r.log.EndOffset(); r.oneIn(2) { // acks=1 is taken even below the minimum
		r.log.records = append(r.log.records, record{epoch: r.leader.Epoch(), value: r.unique()})
		r.leader.Appended(previousEnd, r.now)
	}
	r.review()
}

func (r *replica) review() {
	state := isr.Log{End: r.log.EndOffset(), Held: r.log.EndOffset(), HighWatermark: r.log.highWatermark}
	if r.isSynced {
		state.Held = r.log.synced
	}
	if state.HighWatermark = r.leader.HighWatermark(state, r.now); r.Sabotage == CommitAlone {
		state.HighWatermark = state.End
	}
	r.commitUpTo(state.HighWatermark)
	if proposal, ok := r.leader.Propose(state, r.now); ok {
		r.propose(proposal)
	}
}

func (r *replica) propose(proposal isr.Proposal) {
	asked := kmsg.AlterPartitionRequestTopicPartition{
		Partition: r.index, LeaderEpoch: proposal.LeaderEpoch, PartitionEpoch: proposal.PartitionEpoch,
	}
	for _, member := range proposal.ISR {
		asked.NewEpochISR = append(asked.NewEpochISR,
			kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.ID, BrokerEpoch: member.BrokerEpoch})
	}
	req := &kmsg.AlterPartitionRequest{Version: 3, BrokerID: r.id, BrokerEpoch: r.epoch, Topics: []kmsg.AlterPartitionRequestTopic{
		{TopicID: r.image.Topic(topicName).ID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{asked}},
	}}
	isAccepted := false
	r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
		decision, resp := c.AlterPartition(image, req, r.now)
		return decision, func() { isAccepted = isAccepted || resp.ErrorCode == 0 && resp.Topics[0].Partitions[0].ErrorCode == 0 }
	})
	r.after(r.within(proposalTimeout), func() {
		r.do(func() {
			if r.isHeld() && r.leader != nil && !isAccepted { // no answer counts as a refusal
				r.leader.Refused(proposal)
			}
		})
	})
}

func (r *replica) isHeld() bool { return r.replicas[r.index] == r }

type fetchRequest struct {
	isr.Fetch
	leaderEpoch, lastEpoch int32
}

type fetchResponse struct {
	records       []record
	highWatermark int64
	diverges      bool
	divergence    isr.EpochEnd
}

func (r *replica) fetch() {
	if r.described.Leader == metadata.NoLeader {
		return
	}
	if r.isSynced && r.Sabotage != ClaimUnsynced {
		r.log.sync()
	}
	req := fetchRequest{
		Fetch:       isr.Fetch{Replica: r.id, BrokerEpoch: r.epoch, Offset: r.log.EndOffset()},
		leaderEpoch: r.described.LeaderEpoch, lastEpoch: r.log.lastEpoch(),
	}
	source := r.brokers[r.described.Leader-1]
	r.send(r.id, source.id, func() {
		if process := source.running; process != nil {
			process.do(func() {
				if resp, ok := process.replicas[r.index].serve(req); ok {
					r.send(source.id, r.id, func() { r.do(func() { r.receive(req, resp) }) })
				}
			})
		}
	})
}

func (r *replica) serve(req fetchRequest) (fetchResponse, bool) {
	if r == nil || r.leader == nil || r.leader.Epoch() != req.leaderEpoch || !r.leader.Accepts(req.Fetch) {
		return fetchResponse{}, false
	}
	if end, diverges := isr.Divergence(r.log, req.lastEpoch, req.Offset); diverges {
		if r.Sabotage != SkipDivergenceCheck || req.Offset > r.log.EndOffset() {
			return fetchResponse{diverges: true, divergence: end}, true
		}
	}
	r.leader.Fetched(req.Fetch, r.log.EndOffset(), r.now)
	r.review()
	end := min(r.log.EndOffset(), req.Offset+1+r.random.Int64N(40))
	return fetchResponse{records: r.log.records[req.Offset:end], highWatermark: r.log.highWatermark}, true
}

func (r *replica) receive(req fetchRequest, resp fetchResponse) {
	isCurrent := r.described.LeaderEpoch == req.leaderEpoch && r.log.EndOffset() == req.Offset && r.log.lastEpoch() == req.lastEpoch
	switch {
	case !r.isHeld() || r.leader != nil || !isCurrent:
	case resp.diverges:
		r.log.truncate(isr.TruncationPoint(r.log, resp.divergence))
	default:
		r.log.records = append(r.log.records, resp.records...)
		r.commitUpTo(min(resp.highWatermark, r.log.EndOffset()))
	}
}
