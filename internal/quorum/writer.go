package quorum

import (
	"sync"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/flow"
)

// writer is the goroutine that owns the store. It does Raft's writes in order, syncs once for all that were
// waiting, and only then releases the votes and acknowledgements that depend on them.
type writer struct {
	q      *Quorum
	memory *raft.MemoryStorage

	mu sync.Mutex
	// queue is bounded by Raft's flow control: no more is sent to a node that has not acknowledged.
	queue []write
	wake  chan struct{}
}

// write is a request of Raft's, or a snapshot that this node took.
type write struct {
	message  *pb.Message
	snapshot *snapshot
}

func (w *writer) enqueue(item write) {
	w.mu.Lock()
	w.queue = append(w.queue, item)
	w.mu.Unlock()
	flow.Nudge(w.wake)
}

func (w *writer) run() {
	for {
		select {
		case <-w.wake:
		case <-w.q.ctx.Done():
			return
		}
		w.mu.Lock()
		items := w.queue
		w.queue = nil
		w.mu.Unlock()
		if err := w.writeAll(items); err != nil {
			w.q.fail(err)
			return
		}
	}
}

func (w *writer) writeAll(items []write) error {
	var responses []*pb.Message
	for _, item := range items {
		var err error
		if item.snapshot != nil {
			err = w.q.store.compact(item.snapshot)
		} else {
			err = w.write(item.message)
			responses = append(responses, item.message.GetResponses()...)
		}
		if err != nil {
			return err
		}
	}
	if err := w.q.store.sync(); err != nil {
		return err
	}
	if len(responses) > 0 {
		w.q.post(w.q.ctx, func(n *node) { n.deliver(responses) })
	}
	return nil
}

func (w *writer) write(m *pb.Message) error {
	s := w.q.store
	if received := m.GetSnapshot(); !raft.IsEmptySnap(received) {
		snap, err := decodeSnapshot(received.GetData())
		if err != nil {
			return err
		}
		if err := s.install(snap); err != nil {
			return err
		}
		if err := w.memory.ApplySnapshot(&pb.Snapshot{Metadata: received.GetMetadata()}); err != nil {
			return err
		}
	}
	if err := s.append(m.GetEntries()); err != nil {
		return err
	}
	if m.Term != nil {
		s.setHardState(m.GetTerm(), m.GetVote(), m.GetCommit())
	}
	return w.memory.Append(m.GetEntries())
}
