package controller

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// rebalanceDelay lets a returning broker rejoin many ISRs, so that its leaderships come back in one step.
const rebalanceDelay = 2 * time.Second

// elect finds a leader for a partition whose leader is not in its ISR, from the safest source that has one.
func (x *change) elect(t *metadata.Topic, index int32, p *metadata.Partition) {
	p.Leader = metadata.NoLeader
	for _, candidates := range [][]int32{p.ISR, p.ELR} {
		for _, id := range p.Replicas {
			if slices.Contains(candidates, id) && x.usable(p, id) {
				promote(p, id)
				return
			}
		}
	}
	allPresent := len(p.LastKnownELR) > 0 && !slices.ContainsFunc(p.LastKnownELR, func(id int32) bool { return !x.usable(p, id) })
	if len(p.ELR) == 0 && allPresent {
		if best, answers := x.bestLog(t, index, p, p.LastKnownELR); answers == len(p.LastKnownELR) || len(p.LastKnownELR) == 1 {
			x.recovered.add(t, index)
			x.promoteOverLog(t, index, p, best)
		}
		return // the answers that are missing are on their way
	}
	if x.uncleanAllowed(t) {
		x.electUnclean(t, index, p)
	}
}

func promote(p *metadata.Partition, id int32) {
	p.Leader = id
	if !slices.Contains(p.ISR, id) {
		forget(p, id)
		p.ISR = append(slices.Clone(p.ISR), id)
	}
}

// promoteOverLog also keeps the new epoch above any in the leader's log, which metadata recovered from a backup
// may not know of.
func (x *change) promoteOverLog(t *metadata.Topic, index int32, p *metadata.Partition, id int32) {
	if end, ok := x.logEnd(t, index, p, id); ok {
		p.LeaderEpoch = max(p.LeaderEpoch, end.LastEpoch+1)
	}
	promote(p, id)
}

// logEnd returns what the present run of a broker has reported since the partition lost its leader.
func (x *change) logEnd(t *metadata.Topic, index int32, p *metadata.Partition, id int32) (LogEnd, bool) {
	end, ok := x.c.sessions[id].logEnds[protocol.PartitionID{TopicID: t.ID, Partition: index}]
	return end, ok && end.LeaderEpoch == p.LeaderEpoch
}

// bestLog returns the candidate whose log has the highest epoch, and then is the longest, and how many have
// answered. A tie goes to the earlier replica. Without any answer it returns the first candidate.
func (x *change) bestLog(t *metadata.Topic, index int32, p *metadata.Partition, candidates []int32) (best int32, answers int) {
	best = candidates[0]
	var bestEnd LogEnd
	for _, id := range p.Replicas {
		if !slices.Contains(candidates, id) {
			continue
		}
		end, ok := x.logEnd(t, index, p, id)
		if !ok {
			continue
		}
		if answers++; answers == 1 || cmp.Or(cmp.Compare(end.LastEpoch, bestEnd.LastEpoch), cmp.Compare(end.EndOffset, bestEnd.EndOffset)) > 0 {
			best, bestEnd = id, end
		}
	}
	return best, answers
}

// electUnclean takes the best replica that is there, and an empty one only if no other is.
func (x *change) electUnclean(t *metadata.Topic, index int32, p *metadata.Partition) {
	for _, qualifies := range []func(int32) bool{
		func(id int32) bool { return x.usable(p, id) && slices.Contains(p.LastKnownELR, id) },
		func(id int32) bool { return x.usable(p, id) },
		func(id int32) bool { return x.Broker(id).Active() && x.homeless(p, id) },
	} {
		candidates := slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return !qualifies(id) })
		if len(candidates) == 0 {
			continue
		}
		best, _ := x.bestLog(t, index, p, candidates)
		x.unclean.add(t, index)
		x.rehome(p, best)
		p.ELR, p.LastKnownELR = nil, nil // their logs are no longer the partition's history
		x.promoteOverLog(t, index, p, best)
		return
	}
}

func (x *change) uncleanAllowed(t *metadata.Topic) bool {
	const name = "unclean.leader.election.enable"
	for _, overrides := range []map[string]string{t.Config, x.ClusterConfig()} {
		if text, ok := overrides[name]; ok {
			return isTrue(text)
		}
	}
	return x.c.static.Bool(name)
}

func isTrue(text string) bool { return strings.EqualFold(strings.TrimSpace(text), "true") }

func preferredCanLead(p *metadata.Partition) bool {
	return p.Leader != p.Replicas[0] && slices.Contains(p.ISR, p.Replicas[0])
}

func (x *change) restorePreferredLeaders(now time.Time) {
	settings := x.settings()
	x.c.rebalanceAt = now.Add(settings.Duration("leader.imbalance.check.interval.seconds"))
	if settings.Bool("auto.leader.rebalance.enable") {
		x.updateWhere(preferredCanLead, func(_ *metadata.Topic, _ int32, p *metadata.Partition) { p.Leader = p.Replicas[0] })
	}
}

// Kafka's election types.
const (
	preferredElection = 0
	uncleanElection   = 1
)

// ElectLeaders holds the elections that an operator asks for.
func (c *Controller) ElectLeaders(image *metadata.Image, req *kmsg.ElectLeadersRequest) (Decision, *kmsg.ElectLeadersResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.ElectLeadersResponse)
	known := req.ElectionType == preferredElection || req.ElectionType == uncleanElection
	topics := req.Topics
	if !known {
		resp.ErrorCode = kerr.InvalidRequest.Code
	} else if topics == nil {
		for t := range image.Topics() {
			topic := kmsg.ElectLeadersRequestTopic{Topic: t.Name}
			for i, p := range t.Partitions() {
				if electionNeeded(p, req.ElectionType) {
					topic.Partitions = append(topic.Partitions, i)
				}
			}
			topics = append(topics, topic)
		}
	}
	for _, topic := range topics {
		result := kmsg.ElectLeadersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			var err error
			if known {
				err = x.electOnRequest(topic.Topic, index, req.ElectionType)
			} else {
				err = protocol.Errorf(kerr.InvalidRequest, "Election type %d is neither preferred (0) nor unclean (1).", req.ElectionType)
			}
			partition := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
			partition.ErrorCode, partition.ErrorMessage = outcome(err)
			result.Partitions = append(result.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, result)
	}
	return x.decide(), resp
}

func electionNeeded(p *metadata.Partition, kind int8) bool {
	if kind == preferredElection {
		return p.Leader != p.Replicas[0]
	}
	return p.Leader == metadata.NoLeader
}

func (x *change) electOnRequest(name string, index int32, kind int8) error {
	t, p, err := x.findPartition(name, index)
	switch {
	case err != nil:
		return err
	case !electionNeeded(p, kind):
		return kerr.ElectionNotNeeded
	case kind == uncleanElection:
		if x.update(t, index, func(p *metadata.Partition) { x.electUnclean(t, index, p) }).Leader == metadata.NoLeader {
			return kerr.EligibleLeadersNotAvailable
		}
	case !preferredCanLead(p):
		return kerr.PreferredLeaderNotAvailable
	default:
		x.update(t, index, func(p *metadata.Partition) { p.Leader = p.Replicas[0] })
	}
	return nil
}

func (x *change) findPartition(name string, index int32) (*metadata.Topic, *metadata.Partition, error) {
	t := x.Topic(name)
	if t == nil {
		return nil, nil, unknownTopic(name)
	}
	p := t.Partition(index)
	if p == nil {
		return nil, nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "Topic '%s' has no partition %d.", name, index)
	}
	return t, p, nil
}

func unknownTopic(name string) error {
	return protocol.Errorf(kerr.UnknownTopicOrPartition, "Topic '%s' does not exist.", name)
}
