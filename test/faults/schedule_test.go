//go:build linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

// trait says when a fault can be made.
type trait int

const (
	// destroys data, so it is made only of a whole cluster, and never beside another that does.
	destroys trait = 1 << iota
	// leaves a cluster that must serve even while it lasts.
	isBearable
	needsPair
	needsSpareBroker
	needsOwnDisks
)

// fault is something that goes wrong, and is healed before inflict returns. That reports whether it took place.
type fault struct {
	name    string
	weight  int
	traits  trait
	inflict func(*strike) bool
}

var faults = []fault{
	{"kill", 8, isBearable, (*strike).kill},
	{"kill all", 4, 0, (*strike).killAll},
	{"kill in recovery", 2, 0, (*strike).killInRecovery},
	{"pause", 5, isBearable, (*strike).pause},
	{"rolling restart", 1, 0, (*strike).rollingRestart},
	{"partition", 6, 0, (*strike).partition},
	{"one-way partition", 5, 0, (*strike).oneWayPartition},
	{"partition and kill", 3, 0, (*strike).partitionAndKill},
	{"delay", 3, 0, (*strike).delay},
	{"lost replies", 3, 0, (*strike).loseReplies},
	{"late requests", 2, 0, (*strike).holdRequests},
	{"client cut off", 2, 0, (*strike).cutOffClient},
	{"wiped disk", 3, destroys, (*strike).wipe},
	{"lost tail", 2, destroys, (*strike).loseTails},
	{"flipped bits", 4, destroys, (*strike).flipBits},
	{"full disk", 3, needsOwnDisks, (*strike).fillDisk},
	{"reassignment", 5, needsSpareBroker, (*strike).reassign},
	{"topic made again", 2, 0, (*strike).recreateTopic},
	{"switchover", 3, needsPair, (*strike).switchOver},
	{"switchover and delay", 3, needsPair, (*strike).switchOverAndDelay},
	{"switchover and kill", 10, needsPair, (*strike).switchOverAndKill},
	{"partition of sites", 3, needsPair, (*strike).partitionSites},
}

// failover is no part of faults, since it loses records.
var failover = fault{"failover and failback", 60, needsPair, (*strike).failOverAndBack}

func chooseFaults(names []string) (chosen []fault, err error) {
	var known []string
	for _, f := range faults {
		known = append(known, f.name)
	}
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("the fault %q is none of %q", name, known)
		}
		chosen = append(chosen, faults[i])
	}
	return chosen, nil
}

// strike is one making of a fault.
type strike struct {
	*round
	*rand.Rand
	// outlastsProgress has the fault stay until all workloads have gone on in spite of it.
	outlastsProgress bool
}

// hold lets the fault last.
func (s *strike) hold() {
	if flow.Pause(s.ctx, s.between(200*time.Millisecond, 1600*time.Millisecond)); s.outlastsProgress {
		s.awaitProgress()
	}
}

func (s *strike) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.Int64N(int64(most-least)))
}

func pick[T any](random *rand.Rand, all []T) T { return all[random.IntN(len(all))] }

// victim returns any node, and more often one that was last seen as an active controller.
func (s *strike) victim() *node {
	site := pick(s.Rand, s.sites)
	if n := pick(s.Rand, site.nodes); s.IntN(4) > 0 {
		return n
	}
	return site.controller()
}

func (r *round) allows(f fault) bool {
	return (f.traits&needsPair == 0 || r.isPair) && (f.traits&needsSpareBroker == 0 || !r.isPair) &&
		(f.traits&needsOwnDisks == 0 || r.sites[0].nodes[0].hasOwnDisk)
}

// makeFaults goes in steps of up to three faults at once. After some steps the next begins before the cluster has recovered.
func (r *round) makeFaults(random *rand.Rand) {
	var lottery []fault
	for _, f := range r.kinds {
		if r.allows(f) {
			lottery = append(lottery, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for tries := 0; len(lottery) > 0 && r.made.sum() < r.faults && tries < 10*r.faults && r.ctx.Err() == nil; tries++ {
		var step []fault
		var traits trait
		for range min(1+random.IntN(3), r.faults-r.made.sum()) {
			if f := pick(random, lottery); traits&f.traits&destroys == 0 {
				step, traits = append(step, f), traits|f.traits
			}
		}
		outlastsProgress := len(step) == 1 && traits&isBearable != 0
		if (traits&destroys != 0 || outlastsProgress) && !r.awaitWhole() {
			return
		}
		var striking sync.WaitGroup
		for _, f := range step {
			s := &strike{r, rand.New(rand.NewPCG(random.Uint64(), 0)), outlastsProgress}
			striking.Go(func() { s.make(f) })
		}
		if striking.Wait(); random.IntN(3) > 0 {
			r.awaitProgress()
		}
	}
}

func (s *strike) make(f fault) {
	flow.Pause(s.ctx, s.between(0, 300*time.Millisecond))
	s.note("begin %s", f.name)
	if !f.inflict(s) {
		s.note("no %s took place", f.name)
		return
	}
	s.note("end %s", f.name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made[f.name]++
}
