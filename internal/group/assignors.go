package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/klamm-io/klamm/internal/protocol"
)

// share is one member's part in working out a target.
type share struct {
	instanceID   *string
	subscription *subscription // resolved
	previous     partitions    // may overlap with others', and hold partitions that are gone
	next         []partition   // the result

	pool *pool
	rank int // in its pool
}

// assignors give each partition of each subscribed topic to one subscriber. The shares come in the order of member ids.
var assignors = map[string]func(shares []*share){"uniform": assignUniformly, "range": assignRanges}

// pool is the shares that have one subscription. Most groups have one pool, however many members and topics.
type pool struct{ shares []*share }

// offer is a topic and its subscribers.
type offer struct {
	id          protocol.UUID
	pools       []*pool
	subscribers int
	isTaken     []bool // for each partition
}

func gatherPools(shares []*share) (pools []*pool) {
	bySubscription := map[*subscription]*pool{}
	for _, sh := range shares {
		if sh.pool = bySubscription[sh.subscription]; sh.pool == nil {
			sh.pool = &pool{}
			bySubscription[sh.subscription], pools = sh.pool, append(pools, sh.pool)
		}
		sh.pool.shares = append(sh.pool.shares, sh)
	}
	return pools
}

func gatherOffers(pools []*pool) (byID map[protocol.UUID]*offer, sorted []*offer) {
	byID = map[protocol.UUID]*offer{}
	for _, p := range pools {
		for id, count := range p.shares[0].subscription.counts {
			if byID[id] == nil {
				byID[id] = &offer{id: id}
			}
			o := byID[id]
			o.pools, o.subscribers = append(o.pools, p), o.subscribers+len(p.shares)
			if int(count) > len(o.isTaken) {
				o.isTaken = make([]bool, count)
			}
		}
	}
	// The topics with the least choice of owners come first.
	return byID, slices.SortedFunc(maps.Values(byID), func(a, b *offer) int {
		return cmp.Or(a.subscribers-b.subscribers, bytes.Compare(a.id[:], b.id[:]))
	})
}

// assignRanges gives each subscriber one run of each topic's partitions. Topics with the same subscribers and number
// of partitions are split alike, so they can be joined. Static members come first, in the order of their instance
// ids, so that a restart does not move them.
func assignRanges(shares []*share) {
	shares = slices.Clone(shares)
	slices.SortStableFunc(shares, func(a, b *share) int {
		switch {
		case a.instanceID != nil && b.instanceID != nil:
			return strings.Compare(*a.instanceID, *b.instanceID)
		case a.instanceID != nil:
			return -1
		case b.instanceID != nil:
			return 1
		}
		return 0
	})
	_, offers := gatherOffers(gatherPools(shares))
	for _, o := range offers {
		next, left := int32(0), o.subscribers
		for _, sh := range shares {
			unassigned := len(o.isTaken) - int(next)
			if unassigned == 0 {
				break
			}
			if _, ok := sh.subscription.counts[o.id]; ok {
				for range (unassigned + left - 1) / left {
					sh.next, next = append(sh.next, partition{o.id, next}), next+1
				}
				left--
			}
		}
	}
}

// assignUniformly leaves no partition with a member that has two more than another subscriber of its topic. It moves
// a partition only to that end, and where all subscribe alike it moves the fewest possible.
func assignUniformly(shares []*share) {
	pools := gatherPools(shares)
	byID, offers := gatherOffers(pools)
	for _, sh := range shares {
		for _, p := range sh.previous {
			if p.index < sh.subscription.counts[p.topicID] && !byID[p.topicID].isTaken[p.index] {
				byID[p.topicID].isTaken[p.index] = true
				sh.next = append(sh.next, p)
			}
		}
	}
	for _, p := range pools {
		slices.SortStableFunc(p.shares, func(a, b *share) int { return len(a.next) - len(b.next) })
		for rank, sh := range p.shares {
			sh.rank = rank
		}
	}
	for _, o := range offers {
		for index, isTaken := range o.isTaken {
			if !isTaken {
				o.lightest().gain(partition{o.id, int32(index)})
			}
		}
	}
	for level(shares, byID) {
	}
}

// level has the members with the most partitions shed them, one at a time, and reports whether any moved.
// The last that a member gained go first, which spares those that it had before.
func level(shares []*share, offers map[protocol.UUID]*offer) (moved bool) {
	type giver struct {
		*share
		load    int // at the start
		untried int // the partitions from here on have found no taker in this pass
	}
	givers := make([]giver, len(shares))
	for i, sh := range shares {
		givers[i] = giver{sh, len(sh.next), len(sh.next)}
	}
	slices.SortStableFunc(givers, func(a, b giver) int { return b.load - a.load })
	for load := givers[0].load; load >= 2; load-- {
		for i := 0; i < len(givers) && givers[i].load >= load; i++ {
			for g := &givers[i]; len(g.next) >= load && g.untried > 0; {
				g.untried--
				if taker := offers[g.next[g.untried].topicID].lightest(); len(taker.next) <= len(g.next)-2 {
					taker.gain(g.lose(g.untried))
					moved = true
				}
			}
		}
	}
	return moved
}

// lightest returns the subscriber with the fewest partitions. It, gain and lose need each pool in the order of its loads.
func (o *offer) lightest() *share {
	return slices.MinFunc(o.pools, func(a, b *pool) int { return len(a.shares[0].next) - len(b.shares[0].next) }).shares[0]
}

func (sh *share) gain(p partition) {
	sh.moveTo(sh.pool.firstWith(len(sh.next)+1) - 1)
	sh.next = append(sh.next, p)
}

func (sh *share) lose(i int) partition {
	sh.moveTo(sh.pool.firstWith(len(sh.next)))
	p, last := sh.next[i], len(sh.next)-1
	sh.next[i], sh.next = sh.next[last], sh.next[:last]
	return p
}

// firstWith returns the rank of the first share that has at least this load.
func (p *pool) firstWith(load int) int {
	return sort.Search(len(p.shares), func(i int) bool { return len(p.shares[i].next) >= load })
}

func (sh *share) moveTo(rank int) {
	shares, other := sh.pool.shares, sh.pool.shares[rank]
	shares[sh.rank], shares[rank] = other, sh
	other.rank, sh.rank = sh.rank, rank
}
