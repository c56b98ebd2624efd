package controller

import (
	"iter"
	"slices"

	"github.com/klamm-io/klamm/internal/metadata"
)

// update is the one way that a partition changes. edit, which may be nil, is given a copy whose slices are shared
// and so must be replaced, not written to. update then draws the consequences, raises the epochs and emits the
// record. It returns the partition as it now is.
func (x *change) update(t *metadata.Topic, index int32, edit func(*metadata.Partition)) *metadata.Partition {
	t = x.TopicByID(t.ID)
	old := t.Partition(index)
	p := new(*old)
	if edit != nil {
		edit(p)
	}
	x.completeReassignment(t, p)
	if !slices.Contains(p.ISR, p.Leader) {
		x.elect(t, index, p)
	}
	if x.Meets(x.Minimum(t, p), p.ISR) {
		// The high watermark moves again, and leaves behind whoever is not in the ISR.
		p.ELR, p.LastKnownELR = nil, nil
	}
	if p.Leader != metadata.NoLeader {
		for _, id := range p.Replicas {
			x.rehome(p, id)
		}
	}
	if p.Equal(old) {
		return old
	}
	removed := slices.ContainsFunc(old.Replicas, func(id int32) bool { return !slices.Contains(p.Replicas, id) })
	if p.Leader != old.Leader || removed {
		p.LeaderEpoch = max(p.LeaderEpoch, old.LeaderEpoch+1)
	}
	p.PartitionEpoch = old.PartitionEpoch + 1
	x.emit(metadata.Record{Partition: &metadata.PartitionRecord{TopicID: t.ID, Index: index, State: p}})
	return p
}

// updateWhere updates every partition that matches. edit may be nil.
func (x *change) updateWhere(match func(*metadata.Partition) bool, edit func(*metadata.Topic, int32, *metadata.Partition)) {
	for t := range x.Topics() {
		for i, p := range t.Partitions() {
			if !match(p) {
				continue
			}
			x.update(t, i, func(p *metadata.Partition) {
				if edit != nil {
					edit(t, i, p)
				}
			})
		}
	}
}

func heldBy(id int32) func(*metadata.Partition) bool {
	return func(p *metadata.Partition) bool { return slices.Contains(p.Replicas, id) }
}

// touch makes update write a partition even if nothing else about it changes. That voids the ISR changes which
// its leader proposed earlier.
func touch(p *metadata.Partition) { p.PartitionEpoch++ }

// reviewMinimums follows a change of settings or racks. Where the minimum differs, the eligible replicas were
// chosen under another rule, and the leader may not shrink its ISR until it has seen the new one.
func (x *change) reviewMinimums(topics iter.Seq[*metadata.Topic]) {
	for t := range topics {
		before := x.before.TopicByID(t.ID)
		for i, p := range t.Partitions() {
			was, is := x.before.Minimum(before, p), x.Minimum(t, p)
			if was == is && x.before.Meets(was, p.ISR) == x.Meets(is, p.ISR) {
				continue
			}
			x.update(t, i, func(p *metadata.Partition) {
				touch(p)
				// Without a leader no high watermark moves, and these are the only candidates. With one they keep a
				// claim to have their logs compared: should the leader's disk be lost, theirs are the only copies.
				if p.Leader != metadata.NoLeader {
					for _, id := range p.ELR {
						distrust(p, id)
					}
				}
			})
		}
	}
}

// leaveISR removes a replica whose log is whole. It stays eligible if that leaves the ISR below its minimum.
func leaveISR(p *metadata.Partition, id int32) {
	if slices.Contains(p.ISR, id) {
		p.ISR, p.ELR = without(p.ISR, id), withSorted(p.ELR, id)
	}
}

// distrust removes a replica that may have lost its tail from the ISR and the ELR.
func distrust(p *metadata.Partition, id int32) {
	if slices.Contains(p.ISR, id) || slices.Contains(p.ELR, id) {
		forget(p, id)
		p.LastKnownELR = withSorted(p.LastKnownELR, id)
	}
}

// forget removes every claim of these replicas to hold the partition's records.
func forget(p *metadata.Partition, ids ...int32) {
	p.ISR, p.ELR, p.LastKnownELR = without(p.ISR, ids...), without(p.ELR, ids...), without(p.LastKnownELR, ids...)
}

// forgetUnlessLast is for a replica whose disk is away. If no other has a claim, the partition waits for that
// disk, which may only have been left unmounted.
func forgetUnlessLast(p *metadata.Partition, id int32) {
	distrust(p, id)
	if len(p.Claimants()) > 1 {
		forget(p, id)
	}
}

// usable reports whether a replica may lead or join the ISR now.
func (x *change) usable(p *metadata.Partition, id int32) bool {
	b := x.Broker(id)
	return b.Active() && b.HasDir(p.Dir(id))
}

// homeless reports whether a replica's directory is gone from a broker that has another to offer.
func (x *change) homeless(p *metadata.Partition, id int32) bool {
	b, dir := x.Broker(id), p.Dir(id)
	return b != nil && len(b.Dirs) > 0 && !b.HasDir(dir) && (dir.IsZero() || !b.FailedDirs)
}

// rehome gives a homeless replica a directory, in which it starts empty.
func (x *change) rehome(p *metadata.Partition, id int32) {
	if x.homeless(p, id) {
		forget(p, id)
		setDir(p, id, x.pickDir(id))
	}
}

// without returns list less the items, and never writes to list.
func without[T comparable](list []T, items ...T) []T {
	drop := func(item T) bool { return slices.Contains(items, item) }
	if !slices.ContainsFunc(list, drop) {
		return list
	}
	return slices.DeleteFunc(slices.Clone(list), drop)
}

// withSorted returns a new sorted list that also holds id.
func withSorted(list []int32, id int32) []int32 {
	i, _ := slices.BinarySearch(list, id)
	return slices.Insert(slices.Clone(list), i, id)
}
