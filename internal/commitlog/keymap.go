package commitlog

import (
	"hash/maphash"
	"math"
	"math/bits"
)

// keyMap holds the latest offset of each key in a stretch of the log, in a fixed amount of memory. A key is known by
// 96 bits of hash under seeds that no producer knows: the chance that two of a billion keys are taken for one is 1e-11.
type keyMap struct {
	seeds [2]maphash.Seed
	base  int64 // no offset is lower
	slots []keySlot
	room  int // how many more keys fit
}

type keySlot struct {
	hash  uint64
	check uint32
	place uint32 // the offset less the base, plus one; 0 in a free slot
}

const keySlotBytes = 16

// newKeyMap returns a map for the offsets from base to end, which need not all fit.
func newKeyMap(base, end, limitBytes int64) *keyMap {
	const leastSlots = 4
	slots := max(leastSlots, min(limitBytes/keySlotBytes, min(end-base, math.MaxInt32)*3/2+1))
	return &keyMap{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, base: base,
		slots: make([]keySlot, slots), room: int(slots * 4 / 5),
	}
}

// find returns the key's slot, or the free one that it would take.
func (m *keyMap) find(key []byte) (slot *keySlot, hash uint64, check uint32) {
	hash, check = maphash.Bytes(m.seeds[0], key), uint32(maphash.Bytes(m.seeds[1], key))
	i, _ := bits.Mul64(hash, uint64(len(m.slots)))
	for {
		if slot = &m.slots[i]; slot.place == 0 || slot.hash == hash && slot.check == check {
			return slot, hash, check
		}
		if i++; i == uint64(len(m.slots)) {
			i = 0
		}
	}
}

// put reports whether there was room. Offsets come in ascending order.
func (m *keyMap) put(key []byte, offset int64) bool {
	slot, hash, check := m.find(key)
	if offset-m.base >= math.MaxUint32 || slot.place == 0 && m.room == 0 {
		return false
	}
	if slot.place == 0 {
		m.room--
	}
	*slot = keySlot{hash: hash, check: check, place: uint32(offset-m.base) + 1}
	return true
}

// hasLater reports whether the key has a record after offset.
func (m *keyMap) hasLater(key []byte, offset int64) bool {
	slot, _, _ := m.find(key)
	return slot.place != 0 && m.base+int64(slot.place-1) > offset
}
