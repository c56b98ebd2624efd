package admin

import "slices"

// handOvers lists, for each preferred leader and each other replica, the partitions that the one could pass to the
// other. An entry is void once its partition has another leader.
type handOvers map[[2]int32][]*placed

func (h handOvers) add(p *placed) {
	for _, id := range p.replicas[1:] {
		h[[2]int32{p.replicas[0], id}] = append(h[[2]int32{p.replicas[0], id}], p)
	}
}

func (h handOvers) find(from, to *holder) *placed {
	at := [2]int32{from.Broker, to.Broker}
	for ; len(h[at]) > 0; h[at] = h[at][1:] {
		if p := h[at][0]; p.replicas[0] == from.Broker {
			return p
		}
	}
	return nil
}

// evenLeaders reorders some partitions' replicas. A broker with too many leaders may share no partition with one
// that has too few, so leaderships are passed along a chain.
func (l *layout) evenLeaders(changeable []*placed) {
	possible := handOvers{}
	for _, p := range changeable {
		possible.add(p)
	}
	for chain := l.findChain(possible); chain != nil; chain = l.findChain(possible) {
		for i := len(chain) - 1; i > 0; i-- {
			p := possible.find(chain[i-1], chain[i])
			place := slices.Index(p.replicas, chain[i].Broker)
			p.replicas[0], p.replicas[place] = p.replicas[place], p.replicas[0]
			possible.add(p)
		}
		chain[0].Leaders--
		chain[len(chain)-1].Leaders++
	}
}

// findChain returns a shortest way from some broker to one that leads at least two fewer.
func (l *layout) findChain(possible handOvers) []*holder {
	brokers := l.sorted(func(a, b *holder) int { return a.Leaders - b.Leaders })
	for _, first := range slices.Backward(brokers) {
		seen := map[*holder]bool{first: true}
		for chains := [][]*holder{{first}}; len(chains) > 0; chains = chains[1:] {
			chain := chains[0]
			last := chain[len(chain)-1]
			if first.Leaders-last.Leaders >= 2 {
				return chain
			}
			for _, next := range brokers {
				if !seen[next] && possible.find(last, next) != nil {
					seen[next], chains = true, append(chains, append(slices.Clone(chain), next))
				}
			}
		}
	}
	return nil
}
