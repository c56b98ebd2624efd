package vfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// sectorBytes is the unit that a disk writes whole or not at all.
const sectorBytes = 512

// Kill returns the file system as a new process would find it after kill -9: nothing is lost, what was
// unsynced still is, and no lock is held. m is left as it is, so its users can be shut down at leisure.
func (m *Mem) Kill() *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	copies := nodeCopies{}
	next := &Mem{root: copies.of(m.root), locked: map[*memNode]bool{}, capacityBytes: m.capacityBytes}
	for _, change := range m.unsynced {
		var copied dirChange
		for _, l := range change {
			copied = append(copied, link{dir: copies.of(l.dir), name: l.name, node: copies.of(l.node)})
		}
		next.unsynced = append(next.unsynced, copied)
	}
	return next
}

// Crash returns the file system as it might be after a power cut. What was synced is there. The seed picks
// which of the other sectors, file sizes and directory changes are, in any order; seed 0 keeps none.
// m is left as it is.
func (m *Mem) Crash(seed uint64) *Mem {
	next := m.Kill()
	random := rand.New(rand.NewPCG(seed, 0))
	chance := []float64{0.1, 0.5, 0.9, 0.99}[random.IntN(4)]
	survives := func() bool { return seed != 0 && random.Float64() < chance }

	for _, change := range next.unsynced {
		if survives() {
			for _, l := range change {
				l.applyTo(l.dir.syncedEntries)
			}
		}
	}
	next.unsynced = nil
	next.root.losePower(random, survives)
	return next
}

func (n *memNode) losePower(random *rand.Rand, survives func() bool) {
	if n.entries != nil {
		n.entries = maps.Clone(n.syncedEntries)
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			n.entries[name].losePower(random, survives)
		}
		return
	}
	size := len(n.syncedData)
	if survives() {
		size = len(n.data)
	} else if grown := len(n.data) - size; grown > 0 && survives() {
		size += random.IntN(grown)
	}
	kept := make([]byte, size)
	copy(kept, n.syncedData)
	for at := n.cleanBytes - n.cleanBytes%sectorBytes; at < min(size, len(n.data)); at += sectorBytes {
		if survives() {
			copy(kept[at:], n.data[at:min(at+sectorBytes, len(n.data))])
		}
	}
	n.data, n.cleanBytes = kept, 0
	n.sync()
}

// nodeCopies copies each node once, however many entries lead to it.
type nodeCopies map[*memNode]*memNode

func (c nodeCopies) of(n *memNode) *memNode {
	if n == nil || c[n] != nil {
		return c[n]
	}
	copied := &memNode{data: slices.Clone(n.data), syncedData: slices.Clone(n.syncedData), cleanBytes: n.cleanBytes}
	c[n] = copied
	copied.entries, copied.syncedEntries = c.ofEntries(n.entries), c.ofEntries(n.syncedEntries)
	return copied
}

func (c nodeCopies) ofEntries(entries map[string]*memNode) map[string]*memNode {
	copied := maps.Clone(entries)
	for name, n := range copied {
		copied[name] = c.of(n)
	}
	return copied
}
