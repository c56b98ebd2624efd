package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
)

// layout is where a cluster's replicas are, or would be.
type layout struct {
	brokers    map[int32]*holder // those that may take replicas
	partitions []*placed
}

// Load is what one broker holds.
type Load struct {
	Broker    int32 `json:"broker"`
	Replicas  int   `json:"replicas"`
	Leaders   int   `json:"leaders"` // preferred ones
	SizeBytes int64 `json:"sizeBytes"`
}

type holder struct {
	Load
	rack    string
	held    []*placed
	ofTopic map[string]int
}

type placed struct {
	protocol.TopicPartition
	was, replicas []int32
	isMoving      bool
	sizeBytes     int64
}

func without(ids, unwanted []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(unwanted, id) })
}

// newLayout takes the brokers that may have replicas, with their racks, and the partitions' sizes. A partition
// that is moving counts as being where it is bound for.
func newLayout(topics Topics, racks map[int32]string, sizes map[protocol.TopicPartition]int64) *layout {
	l := &layout{brokers: map[int32]*holder{}}
	for id, rack := range racks {
		l.brokers[id] = &holder{Load: Load{Broker: id}, rack: rack, ofTopic: map[string]int{}}
	}
	for _, tp := range topics.Partitions() {
		described, _ := topics.FindPartition(tp)
		p := &placed{
			TopicPartition: tp, was: described.Settled(), replicas: without(described.Replicas, described.Removing),
			isMoving: len(described.Adding)+len(described.Removing) > 0, sizeBytes: sizes[tp],
		}
		for _, id := range p.replicas {
			l.brokers[id].count(p, 1)
		}
		l.partitions = append(l.partitions, p)
	}
	return l
}

// count adds a replica, or with -1 takes it away. A nil holder is a broker that is to have none.
func (h *holder) count(p *placed, sign int) {
	if h == nil {
		return
	}
	h.Replicas, h.SizeBytes = h.Replicas+sign, h.SizeBytes+int64(sign)*p.sizeBytes
	if h.ofTopic[p.Topic] += sign; p.replicas[0] == h.Broker {
		h.Leaders += sign
	}
	if sign > 0 {
		h.held = append(h.held, p)
	} else {
		h.held = slices.DeleteFunc(h.held, func(other *placed) bool { return other == p })
	}
}

func (l *layout) move(p *placed, from int32, to *holder) {
	l.brokers[from].count(p, -1)
	p.replicas[slices.Index(p.replicas, from)] = to.Broker
	to.count(p, 1)
}

func (l *layout) sorted(compare func(a, b *holder) int) []*holder {
	return slices.SortedFunc(maps.Values(l.brokers), func(a, b *holder) int { return cmp.Or(compare(a, b), cmp.Compare(a.Broker, b.Broker)) })
}

func byReplicas(a, b *holder) int { return cmp.Or(a.Replicas-b.Replicas, bySize(a, b)) }
func bySize(a, b *holder) int     { return cmp.Compare(a.SizeBytes, b.SizeBytes) }

// loads returns the brokers' loads, by id.
func (l *layout) loads() (loads []Load) {
	for _, id := range slices.Sorted(maps.Keys(l.brokers)) {
		loads = append(loads, l.brokers[id].Load)
	}
	return loads
}

// Step is one partition's part in a plan.
type Step struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
	CopyBytes int64   `json:"copyBytes"`
}

func (s Step) name() protocol.TopicPartition {
	return protocol.TopicPartition{Topic: s.Topic, Partition: s.Partition}
}

// steps returns the moves under way, and then what else has changed since newLayout.
func (l *layout) steps() []Step {
	underWay, others := []Step{}, []Step{}
	for _, p := range l.partitions {
		step := Step{Topic: p.Topic, Partition: p.Partition, From: p.was, To: p.replicas, CopyBytes: int64(len(without(p.replicas, p.was))) * p.sizeBytes}
		if p.isMoving {
			underWay = append(underWay, step)
		} else if !slices.Equal(p.was, p.replicas) {
			others = append(others, step)
		}
	}
	return append(underWay, others...)
}

// neighbours counts the replicas of p, other than the one on a broker, that are in a rack.
func (l *layout) neighbours(p *placed, except int32, rack string) (n int) {
	for _, id := range p.replicas {
		if h := l.brokers[id]; h != nil && id != except && h.rack == rack {
			n++
		}
	}
	return n
}

// mayMove reports whether a replica can go to a broker without its partition ending up on fewer racks.
func (l *layout) mayMove(p *placed, from, to *holder) bool {
	return !slices.Contains(p.replicas, to.Broker) && l.neighbours(p, from.Broker, to.rack) <= l.neighbours(p, from.Broker, from.rack)
}

// bestHome returns the broker that should take the place of one in p, or nil if all have a replica.
func (l *layout) bestHome(p *placed, from int32) *holder {
	for _, h := range l.sorted(func(a, b *holder) int {
		return cmp.Or(l.neighbours(p, from, a.rack)-l.neighbours(p, from, b.rack), byReplicas(a, b))
	}) {
		if !slices.Contains(p.replicas, h.Broker) {
			return h
		}
	}
	return nil
}

// evacuate moves the replicas of one broker, which newLayout was not given, to those that it was. No assignment
// may name a broker that is not registered, so the partitions that move leave those too.
func (l *layout) evacuate(broker int32, registered []int32) error {
	largestFirst := slices.SortedStableFunc(slices.Values(l.partitions), func(a, b *placed) int { return cmp.Compare(b.sizeBytes, a.sizeBytes) })
	var moved []*placed
	for _, p := range largestFirst {
		if !slices.Contains(p.replicas, broker) {
			continue
		}
		for _, id := range without(p.replicas, without(registered, []int32{broker})) {
			home := l.bestHome(p, id)
			if home == nil {
				return fmt.Errorf("%s has %d replicas, and no other running broker is without one; add a broker, or lower the topic's replication factor",
					p.TopicPartition, len(p.replicas))
			}
			l.move(p, id, home)
		}
		moved = append(moved, p)
	}
	l.evenLeaders(moved)
	return nil
}

// balance spreads each partition over the racks, and then evens out the brokers' replica counts, sizes and
// preferred leaders, each as far as those before it allow. Every replica must be on a broker that newLayout was given.
func (l *layout) balance() {
	for _, p := range l.partitions {
		for _, id := range slices.Backward(slices.Clone(p.replicas)) {
			crowd := l.neighbours(p, id, l.brokers[id].rack)
			if home := l.bestHome(p, id); home != nil && l.neighbours(p, id, home.rack) < crowd {
				l.move(p, id, home)
			}
		}
	}
	for l.improve(byReplicas, l.shiftOne) || l.improve(bySize, l.swapTwo) {
	}
	l.evenLeaders(l.partitions)
}

// improve tries a step between pairs of brokers, the furthest apart first, until one is made.
func (l *layout) improve(order func(a, b *holder) int, step func(heavy, light *holder) bool) bool {
	brokers := l.sorted(order)
	for i, heavy := range slices.Backward(brokers) {
		if slices.ContainsFunc(brokers[:i], func(light *holder) bool { return step(heavy, light) }) {
			return true
		}
	}
	return false
}

// shiftOne prefers a topic of which heavy has the most more, and then the size that evens the two out.
func (l *layout) shiftOne(heavy, light *holder) bool {
	if heavy.Replicas-light.Replicas < 2 {
		return false
	}
	wantBytes := (heavy.SizeBytes - light.SizeBytes) / int64(heavy.Replicas-light.Replicas)
	surplus := func(p *placed) int { return heavy.ofTopic[p.Topic] - light.ofTopic[p.Topic] }
	var best *placed
	for _, p := range heavy.held {
		isBetter := best == nil || cmp.Or(surplus(best)-surplus(p), cmp.Compare(distance(p.sizeBytes, wantBytes), distance(best.sizeBytes, wantBytes))) < 0
		if isBetter && l.mayMove(p, heavy, light) {
			best = p
		}
	}
	if best != nil {
		l.move(best, heavy.Broker, light)
	}
	return best != nil
}

func distance(a, b int64) int64 { return max(a-b, b-a) }

// swapTwo exchanges a large replica for a small one, where the sizes differ by more than a tenth and a megabyte.
func (l *layout) swapTwo(heavy, light *holder) bool {
	gap := heavy.SizeBytes - light.SizeBytes
	if gap <= max(heavy.SizeBytes/10, 1<<20) {
		return false
	}
	var small, large *placed
	for _, p := range light.held {
		if (small == nil || p.sizeBytes < small.sizeBytes) && l.mayMove(p, light, heavy) {
			small = p
		}
	}
	// The gain must be worth the copying: at least a tenth of what is moved.
	bestGain := int64(0)
	for _, p := range heavy.held {
		if small == nil {
			break
		}
		gain := gap - distance(gap, 2*(p.sizeBytes-small.sizeBytes))
		if gain > max(bestGain, (p.sizeBytes+small.sizeBytes)/10) && l.mayMove(p, heavy, light) {
			large, bestGain = p, gain
		}
	}
	if large != nil {
		l.move(large, heavy.Broker, light)
		l.move(small, light.Broker, heavy)
	}
	return large != nil
}
