package metadata

import (
	"bytes"
	"strings"
	"sync"

	"github.com/google/btree"

	"github.com/klamm-io/klamm/internal/protocol"
)

// topicIndex finds a topic's slot in Image.topics. Only creating or deleting a topic copies it.
type topicIndex struct {
	byName *btree.BTreeG[nameSlot]
	byID   *btree.BTreeG[idSlot]
	// byFoldedName holds the names that contain '.' or '_', with those two made alike.
	byFoldedName *btree.BTreeG[nameSlot]
	free         *freeSlot
	owner        *Draft

	// cloning is needed since a tree may be read while it is cloned, but not cloned twice at once.
	cloning sync.Mutex
}

type nameSlot struct {
	name string
	slot int
}

type idSlot struct {
	id   protocol.UUID
	slot int
}

// freeSlot is a persistent stack of the slots of deleted topics.
type freeSlot struct {
	slot int
	next *freeSlot
}

func newTopicIndex() *topicIndex {
	const degree = 16
	nameLess := func(a, b nameSlot) bool { return a.name < b.name }
	return &topicIndex{
		byName:       btree.NewG(degree, nameLess),
		byFoldedName: btree.NewG(degree, nameLess),
		byID:         btree.NewG(degree, func(a, b idSlot) bool { return bytes.Compare(a.id[:], b.id[:]) < 0 }),
	}
}

// writable returns an index that owner may change.
func (x *topicIndex) writable(owner *Draft) *topicIndex {
	if x.owner == owner {
		return x
	}
	x.cloning.Lock()
	defer x.cloning.Unlock()
	return &topicIndex{
		byName: x.byName.Clone(), byID: x.byID.Clone(), byFoldedName: x.byFoldedName.Clone(),
		free: x.free, owner: owner,
	}
}

// add gives the topic a free slot, or else the unused one, and returns it.
func (x *topicIndex) add(t *Topic, unused int) int {
	slot := unused
	if x.free != nil {
		slot, x.free = x.free.slot, x.free.next
	}
	x.byName.ReplaceOrInsert(nameSlot{t.Name, slot})
	x.byID.ReplaceOrInsert(idSlot{t.ID, slot})
	if strings.ContainsAny(t.Name, "._") {
		x.byFoldedName.ReplaceOrInsert(nameSlot{foldName(t.Name), slot})
	}
	return slot
}

func (x *topicIndex) remove(t *Topic, slot int) {
	x.byName.Delete(nameSlot{name: t.Name})
	x.byID.Delete(idSlot{id: t.ID})
	x.byFoldedName.Delete(nameSlot{name: foldName(t.Name)})
	x.free = &freeSlot{slot, x.free}
}

func foldName(name string) string { return strings.ReplaceAll(name, ".", "_") }
