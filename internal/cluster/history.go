package cluster

import (
	"fmt"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

// minEntryBytes is the least that an entry counts for. It keeps them to 4,096, past which a snapshot is quicker.
const minEntryBytes = recentBytes / 4096

// history is a controller's committed image, and the latest entries that led to it.
type history struct {
	image atomic.Pointer[metadata.Image]
	grown signal

	mu sync.Mutex
	// entries holds every entry after base. A broker that is further behind is sent a snapshot.
	base     uint64
	entries  recent[entry]
	receipts receipts
}

func newHistory() *history {
	h := &history{}
	h.image.Store(metadata.Empty())
	return h
}

func (h *history) Apply(index uint64, data []byte) error {
	records, err := metadata.Decode(data)
	if err != nil {
		return fmt.Errorf("entry %d: %w", index, err)
	}
	image, err := h.image.Load().Apply(index, records)
	if err != nil {
		return err
	}
	defer h.grown.notify()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.image.Store(image)
	now := time.Now()
	for _, r := range records {
		if r.Receipt != nil {
			h.receipts.add(r.Receipt, now)
		}
	}
	h.entries.add(entry{index, data}, max(len(data), minEntryBytes), now, func(e entry) { h.base = e.Index })
	return nil
}

func (h *history) Restore(index uint64, data []byte) error {
	image := metadata.Empty()
	if len(data) > 0 {
		var err error
		if image, err = image.Replay(index, data); err != nil {
			return err
		}
	}
	defer h.grown.notify()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.image.Store(image)
	h.base, h.entries = index, recent[entry]{}
	return nil
}

func (h *history) Snapshot() func() []byte { return h.image.Load().Snapshot }

// after returns what brings a broker from index to the present image.
func (h *history) after(index uint64) feedReply {
	h.mu.Lock()
	image, behind := h.image.Load(), index < h.base
	items := h.entries.items
	var entries []entry
	for _, item := range items[sort.Search(len(items), func(i int) bool { return items[i].value.Index > index }):] {
		entries = append(entries, item.value)
	}
	h.mu.Unlock()
	if behind {
		return feedReply{Snapshot: true, Entries: []entry{{image.Index(), image.Snapshot()}}}
	}
	return feedReply{Entries: entries}
}
