package cluster

import (
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/metadata"
)

// A broker that is further behind than this is sent a snapshot. The last entry is kept whatever its size.
const (
	historyEntries = 4096
	historyBytes   = 8 << 20
)

// history is a controller's committed image, and the latest entries that led to it.
type history struct {
	image atomic.Pointer[metadata.Image]
	grown signal

	mu sync.Mutex
	// entries holds every entry after base.
	base      uint64
	entries   []entry
	sizeBytes int
	receipts  receipts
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
	for _, r := range records {
		if r.Receipt != nil {
			h.receipts.add(r.Receipt)
		}
	}
	h.entries, h.sizeBytes = append(h.entries, entry{index, data}), h.sizeBytes+len(data)
	for len(h.entries) > historyEntries || h.sizeBytes > historyBytes && len(h.entries) > 1 {
		h.base, h.sizeBytes = h.entries[0].Index, h.sizeBytes-len(h.entries[0].Data)
		h.entries[0] = entry{}
		h.entries = h.entries[1:]
	}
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
	h.base, h.entries, h.sizeBytes = index, nil, 0
	return nil
}

func (h *history) Snapshot() func() []byte { return h.image.Load().Snapshot }

// after returns what brings a broker from index to the present image.
func (h *history) after(index uint64) feedReply {
	h.mu.Lock()
	image, behind := h.image.Load(), index < h.base
	first := sort.Search(len(h.entries), func(i int) bool { return h.entries[i].Index > index })
	entries := slices.Clone(h.entries[first:])
	h.mu.Unlock()
	if behind {
		return feedReply{Snapshot: true, Entries: []entry{{image.Index(), image.Snapshot()}}}
	}
	return feedReply{Entries: entries}
}
