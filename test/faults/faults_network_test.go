//go:build linux

package faults

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

// cutting returns the rules that cut each of some parties off from each of the others, one way.
func cutting(from, to []party) (rules []rule) {
	for _, a := range from {
		for _, b := range to {
			if a != b {
				rules = append(rules, rule{from: a, to: b})
			}
		}
	}
	return rules
}

func cuttingBothWays(some, others []party) []rule {
	return slices.Concat(cutting(some, others), cutting(others, some))
}

func parties(nodes ...*node) (all []party) {
	for _, n := range nodes {
		all = append(all, n.party())
	}
	return all
}

// impair has the rules hold while meanwhile runs, and lifts them one by one in any order.
func (s *strike) impair(rules []rule, meanwhile func()) (hasImpaired bool) {
	var lifts []func() bool
	var pairs [][2]party
	for _, r := range rules {
		lifts, pairs = append(lifts, s.network.impose(r)), append(pairs, [2]party{r.from, r.to})
	}
	s.note("impair %v", pairs)
	meanwhile()
	for _, i := range s.Perm(len(lifts)) {
		hasImpaired = lifts[i]() || hasImpaired
		flow.Pause(s.ctx, s.between(0, 200*time.Millisecond/time.Duration(len(lifts))))
	}
	return hasImpaired
}

// sometimesSevering has what was held be lost, half of the time.
func (s *strike) sometimesSevering(rules []rule) []rule {
	severs := s.IntN(2) == 0
	for i := range rules {
		rules[i].severs = severs
	}
	return rules
}

// others returns whom a node is cut off from: one node of its site, or all nodes, or the clients too.
func (s *strike) others(n *node) []party {
	switch s.IntN(4) {
	case 0:
		return parties(pick(s.Rand, slices.DeleteFunc(slices.Clone(n.site.nodes), func(other *node) bool { return other == n })))
	case 1:
		return append(parties(s.nodes()...), anyClient)
	}
	return parties(s.nodes()...)
}

func (s *strike) partition() bool {
	n := s.victim()
	return s.impair(s.sometimesSevering(cuttingBothWays(parties(n), s.others(n))), s.hold)
}

func (s *strike) oneWayPartition() bool {
	n := s.victim()
	from, to := parties(n), s.others(n)
	if s.IntN(2) == 0 {
		from, to = to, from
	}
	return s.impair(s.sometimesSevering(cutting(from, to)), s.hold)
}

// partitionAndKill leaves a leader with records that no other has, and then kills it.
func (s *strike) partitionAndKill() bool {
	n := s.victim()
	defer seize(n)()
	return s.impair(cuttingBothWays(parties(n), parties(s.nodes()...)), func() {
		flow.Pause(s.ctx, s.between(50*time.Millisecond, 500*time.Millisecond))
		s.killWhile(s.hold, n)
	})
}

func (s *strike) delay() bool {
	n := s.victim()
	rules := cuttingBothWays(parties(n), s.others(n))
	for i := range rules {
		rules[i].delay = s.between(5*time.Millisecond, 300*time.Millisecond)
	}
	return s.impair(rules, s.hold)
}

// loseReplies has clients send again what has been done.
func (s *strike) loseReplies() (hasLost bool) {
	rules := cutting(parties(s.nodes()...), []party{anyClient})
	for i := range rules {
		rules[i].severs = true
	}
	for range 3 {
		hasLost = s.impair(rules, func() { flow.Pause(s.ctx, 100*time.Millisecond) }) || hasLost
		flow.Pause(s.ctx, 100*time.Millisecond)
	}
	return hasLost
}

// holdRequests delivers requests after their clients have given up on them.
func (s *strike) holdRequests() bool {
	return s.impair(cutting([]party{anyClient}, parties(s.victim())), func() { flow.Pause(s.ctx, s.between(clientTimeout, 2*clientTimeout)) })
}

// cutOffClient outlasts its session and its transaction, and so makes a zombie of it.
func (s *strike) cutOffClient() bool {
	client := []party{pick(s.Rand, s.clients)}
	return s.impair(cuttingBothWays(client, parties(s.nodes()...)), func() { flow.Pause(s.ctx, sessionTimeout+s.between(0, time.Second)) })
}

func (s *strike) partitionSites() bool {
	return s.impair(s.sometimesSevering(cuttingBothWays(parties(s.sites[0].nodes...), parties(s.sites[1].nodes...))), s.hold)
}
