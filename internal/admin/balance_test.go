package admin

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klamm-io/klamm/internal/protocol"
)

// lopsided returns topics whose replicas are all on the first few brokers.
func lopsided(random *rand.Rand, used, factor int) (topics Topics, sizes map[protocol.TopicPartition]int64) {
	sizes = map[protocol.TopicPartition]int64{}
	for t := range 1 + random.IntN(5) {
		topic := Topic{Name: fmt.Sprint("t", t)}
		for index := range 20 + random.Int32N(20) {
			p := Partition{Partition: index}
			for _, id := range random.Perm(used)[:factor] {
				p.Replicas = append(p.Replicas, int32(id))
			}
			topic.Partitions = append(topic.Partitions, p)
			sizes[protocol.TopicPartition{Topic: topic.Name, Partition: index}] = random.Int64N(100<<20) >> (4 * random.IntN(2))
		}
		topics = append(topics, topic)
	}
	return topics, sizes
}

func TestBalanceEvensReplicasSizesAndLeadersAcrossRacks(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		factor, rackCount, racks := 1+random.IntN(3), 1+2*random.IntN(2), map[int32]string{}
		for id := range 6 {
			racks[int32(id)] = fmt.Sprint(id % rackCount)
		}
		topics, sizes := lopsided(random, 3+random.IntN(3), factor)
		l := newLayout(topics, racks, sizes)
		l.balance()
		for _, step := range l.steps() {
			p, _ := topics.FindPartition(step.name())
			p.Replicas = step.To
		}

		again := newLayout(topics, racks, sizes) // counted afresh
		loads := again.loads()
		for _, a := range loads {
			for _, b := range loads {
				if a.Replicas-b.Replicas > 1 || a.Leaders-b.Leaders > 1 || a.SizeBytes-b.SizeBytes > max(a.SizeBytes/10, 100<<20) {
					t.Fatalf("seed %d: the loads are %+v", seed, loads)
				}
			}
		}
		for _, p := range again.partitions {
			spanned := map[string]bool{}
			for _, id := range p.replicas {
				spanned[racks[id]] = true
			}
			if len(slices.Compact(slices.Sorted(slices.Values(p.replicas)))) != factor || len(spanned) != min(factor, rackCount) {
				t.Fatalf("seed %d: %s is on %v", seed, p.TopicPartition, p.replicas)
			}
		}
		if again.balance(); len(again.steps()) > 0 {
			t.Fatalf("seed %d: a second rebalance moves %+v", seed, again.steps())
		}
	}
}

func TestEvacuationMovesOnlyThatBrokersReplicas(t *testing.T) {
	topics, sizes := lopsided(rand.New(rand.NewPCG(1, 0)), 4, 3)
	l := newLayout(topics, map[int32]string{1: "", 2: "", 3: "", 4: ""}, sizes)
	if err := l.evacuate(0, []int32{0, 1, 2, 3, 4}); err != nil {
		t.Fatal(err)
	}
	for _, p := range l.partitions {
		kept := slices.DeleteFunc(slices.Clone(p.was), func(id int32) bool { return !slices.Contains(p.replicas, id) })
		if !slices.Equal(kept, slices.DeleteFunc(slices.Clone(p.was), func(id int32) bool { return id == 0 })) {
			t.Fatalf("%s goes from %v to %v", p.TopicPartition, p.was, p.replicas)
		}
	}
	if err := newLayout(topics, map[int32]string{1: "", 2: ""}, sizes).evacuate(0, []int32{0, 1, 2, 3, 4}); err == nil {
		t.Error("three replicas fit on two brokers")
	}
}

func TestAPlanBuildsOnTheMovesUnderWayAndListsThemFirst(t *testing.T) {
	l := newLayout(Topics{{Name: "t", Partitions: []Partition{
		{Partition: 0, Replicas: []int32{1}}, {Partition: 1, Replicas: []int32{1}},
		{Partition: 2, Replicas: []int32{2, 1}, Adding: []int32{2}, Removing: []int32{1}},
	}}}, map[int32]string{1: "", 2: "", 3: ""}, nil)
	l.balance()
	if got := fmt.Sprint(l.steps()); got != "[{t 2 [1] [2] 0} {t 0 [1] [3] 0}]" {
		t.Fatalf("the steps are %s", got)
	}
}

func TestEvacuationAlsoLeavesBrokersThatAreNotRegistered(t *testing.T) {
	l := newLayout(Topics{{Name: "t", Partitions: []Partition{{Replicas: []int32{1, 2, 3}}}}}, map[int32]string{1: "", 4: "", 5: ""}, nil)
	if err := l.evacuate(2, []int32{1, 4, 5}); err != nil || fmt.Sprint(l.steps()) != "[{t 0 [1 2 3] [1 4 5] 0}]" {
		t.Fatalf("the steps are %v (%v)", l.steps(), err)
	}
}
