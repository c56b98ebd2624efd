package isr

import "time"

// proposalState is how far the leader's last proposal of this partition epoch has got.
type proposalState int8

const (
	noProposal proposalState = iota
	// proposalOpen lasts until the proposal is refused, or the image shows a new partition epoch.
	proposalOpen
	// proposalRefused does not undo the proposal, for a delayed copy of it could still be accepted. The leader
	// voids it with one that adds nobody: whatever the controller accepts ends the partition epoch.
	proposalRefused
)

// Proposal asks the controller for a new ISR. It holds only at the epochs that it names.
type Proposal struct {
	LeaderEpoch    int32
	PartitionEpoch int32
	ISR            []Member
}

// Member is one run of a broker. A BrokerEpoch of -1 stands for whichever run is in the ISR already.
type Member struct {
	ID          int32
	BrokerEpoch int64
}

// Propose returns the change of the ISR that is due, if any. The caller sends it until the controller answers,
// and calls Refused if the answer is no.
func (l *Leader) Propose(log Log, now time.Time) (Proposal, bool) {
	if l.proposal == proposalOpen {
		return Proposal{}, false
	}
	isDue := l.proposal == proposalRefused
	for i := range l.followers {
		f := &l.followers[i]
		isDue = isDue || l.belongs(f, log, now) != f.inISR
	}
	if !isDue {
		return Proposal{}, false
	}
	members := []Member{{ID: l.self, BrokerEpoch: l.brokerEpoch}}
	for i := range l.followers {
		switch f := &l.followers[i]; {
		case !l.belongs(f, log, now):
		case f.inISR:
			members = append(members, Member{ID: f.id, BrokerEpoch: -1})
		default:
			f.proposed = true
			members = append(members, Member{ID: f.id, BrokerEpoch: f.brokerEpoch})
		}
	}
	l.proposal = proposalOpen
	return Proposal{LeaderEpoch: l.epoch, PartitionEpoch: l.partitionEpoch, ISR: members}, true
}

func (l *Leader) belongs(f *follower, log Log, now time.Time) bool {
	if f.inISR {
		return l.keepsUp(f, log.End, now)
	}
	// The leader's high watermark may still be below the one that its predecessor reached; began is not.
	isComplete := f.endOffset >= max(log.HighWatermark, l.began)
	return isComplete && f.isAdmissible() && l.keepsUp(f, log.End, now) && l.proposal != proposalRefused
}

// Refused takes in the controller's refusal of a proposal.
func (l *Leader) Refused(p Proposal) {
	if p.LeaderEpoch == l.epoch && p.PartitionEpoch == l.partitionEpoch && l.proposal == proposalOpen {
		l.proposal = proposalRefused
	}
}
