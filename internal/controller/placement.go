package controller

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// placer picks the brokers for one topic's replicas. It evens out that topic first, since its partitions carry
// alike loads, and then the whole cluster.
type placer struct {
	brokers []*candidate // in a random order, which breaks ties
}

type candidate struct {
	*metadata.Broker
	topic, cluster metadata.Load
}

// newPlacer starts from the partitions that t has. t is nil for a new topic.
func (x *change) newPlacer(t *metadata.Topic) *placer {
	pl := &placer{}
	byID := map[int32]*candidate{}
	for b := range x.Brokers() {
		byID[b.ID] = &candidate{Broker: b, cluster: x.Load(b.ID)}
		pl.brokers = append(pl.brokers, byID[b.ID])
	}
	x.c.random.Shuffle(len(pl.brokers), func(i, j int) { pl.brokers[i], pl.brokers[j] = pl.brokers[j], pl.brokers[i] })
	if t == nil {
		return pl
	}
	for _, p := range t.Partitions() {
		for i, id := range p.Replicas {
			if b := byID[id]; b != nil {
				b.topic.Replicas++
				if i == 0 {
					b.topic.Preferred++
				}
			}
		}
	}
	return pl
}

// placeAll returns the replicas of count new partitions.
func (pl *placer) placeAll(count int32, factor int) ([][]int32, error) {
	if factor > len(pl.brokers) {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor,
			"Replication factor %d is larger than the number of registered brokers, %d.", factor, len(pl.brokers))
	}
	if !slices.ContainsFunc(pl.brokers, (*candidate).canHost) {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "Every broker is fenced or shutting down.")
	}
	assignments := make([][]int32, count)
	for i := range assignments {
		leader := slices.MinFunc(pl.brokers, compareAsLeader)
		leader.countReplica()
		assignments[i] = pl.arrange(leader, pl.extend([]*candidate{leader}, factor))
	}
	return assignments, nil
}

// grow adds brokers to replicas up to factor, and picks the preferred leader anew. It returns nil if one of the
// replicas is on a broker that is no longer registered.
func (pl *placer) grow(replicas []int32, factor int) []int32 {
	var chosen []*candidate
	for _, id := range replicas {
		i := slices.IndexFunc(pl.brokers, func(b *candidate) bool { return b.ID == id })
		if i < 0 {
			return nil
		}
		chosen = append(chosen, pl.brokers[i])
	}
	chosen[0].topic.Preferred--
	chosen[0].cluster.Preferred--
	chosen = pl.extend(chosen, factor)
	return pl.arrange(slices.MinFunc(chosen, compareAsLeader), chosen)
}

// extend adds followers, each from the rack that holds the fewest replicas of this partition.
func (pl *placer) extend(chosen []*candidate, factor int) []*candidate {
	inRack := func(b *candidate) (count int) {
		for _, other := range chosen {
			if other.Rack == b.Rack {
				count++
			}
		}
		return count
	}
	for len(chosen) < factor {
		var best *candidate
		for _, b := range pl.brokers {
			if slices.Contains(chosen, b) {
				continue
			}
			if best == nil || cmp.Or(inRack(b)-inRack(best), b.penalty()-best.penalty(),
				b.topic.Replicas-best.topic.Replicas, b.cluster.Replicas-best.cluster.Replicas,
				// One that is due to lead soon will get a replica that way.
				best.topic.Preferred-b.topic.Preferred, best.cluster.Preferred-b.cluster.Preferred) < 0 {
				best = b
			}
		}
		best.countReplica()
		chosen = append(chosen, best)
	}
	return chosen
}

// arrange puts the leader first. Its followers take turns in second place, so that when it fails, its
// leaderships do not all go to one of them.
func (pl *placer) arrange(leader *candidate, chosen []*candidate) []int32 {
	followers := slices.SortedFunc(slices.Values(without(chosen, leader)), func(a, b *candidate) int { return cmp.Compare(a.ID, b.ID) })
	replicas := append(make([]int32, 0, len(chosen)), leader.ID)
	for i := range followers {
		replicas = append(replicas, followers[(i+leader.cluster.Preferred)%len(followers)].ID)
	}
	leader.topic.Preferred++
	leader.cluster.Preferred++
	return replicas
}

func compareAsLeader(a, b *candidate) int {
	return cmp.Or(a.penalty()-b.penalty(), a.topic.Preferred-b.topic.Preferred, a.cluster.Preferred-b.cluster.Preferred,
		a.topic.Replicas-b.topic.Replicas, a.cluster.Replicas-b.cluster.Replicas)
}

func (b *candidate) canHost() bool { return b.Active() && len(b.Dirs) > 0 }

func (b *candidate) penalty() int {
	if b.canHost() {
		return 0
	}
	return 1
}

func (b *candidate) countReplica() {
	b.topic.Replicas++
	b.cluster.Replicas++
}

// pickDir returns the broker's directory with the fewest replicas, or zero if it has none.
func (x *change) pickDir(id int32) protocol.UUID {
	b := x.Broker(id)
	if b == nil || len(b.Dirs) == 0 {
		return protocol.UUID{}
	}
	return slices.MinFunc(b.Dirs, func(a, b protocol.UUID) int { return x.DirLoad(a) - x.DirLoad(b) })
}

// checkReplicas checks a list of replicas that a user chose.
func (x *change) checkReplicas(replicas []int32) error {
	if len(replicas) == 0 {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "A list of replicas is empty.")
	}
	for i, id := range replicas {
		if x.Broker(id) == nil {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "The assignment names broker %d, which is not registered.", id)
		}
		if slices.Contains(replicas[:i], id) {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "The assignment names broker %d twice for one partition.", id)
		}
	}
	return nil
}

// checkAssignments checks the replicas that a user chose for new partitions.
func (x *change) checkAssignments(assignments [][]int32, factor int) error {
	for _, replicas := range assignments {
		if err := x.checkReplicas(replicas); err != nil {
			return err
		}
		if len(replicas) != factor {
			return protocol.Errorf(kerr.InvalidReplicaAssignment,
				"The assignment gives a partition %d replicas, where the others have %d.", len(replicas), factor)
		}
		if !slices.ContainsFunc(replicas, func(id int32) bool { return (&candidate{Broker: x.Broker(id)}).canHost() }) {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "The brokers %v are all fenced or shutting down.", replicas)
		}
	}
	return nil
}

// addPartitions appends partitions to a topic. Each has a replica that can lead.
func (x *change) addPartitions(topicID protocol.UUID, assignments [][]int32) {
	first := x.TopicByID(topicID).NumPartitions()
	for i, replicas := range assignments {
		p := &metadata.Partition{Replicas: slices.Clone(replicas), Dirs: make([]protocol.UUID, len(replicas))}
		for j, id := range replicas {
			p.Dirs[j] = x.pickDir(id)
		}
		p.ISR = slices.DeleteFunc(slices.Clone(replicas), func(id int32) bool { return !x.usable(p, id) })
		p.Leader = p.ISR[0]
		x.emit(metadata.Record{Partition: &metadata.PartitionRecord{TopicID: topicID, Index: first + int32(i), State: p}})
	}
}
