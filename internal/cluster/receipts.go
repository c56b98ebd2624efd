package cluster

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	maxReceiptBytes = 1 << 20
	// receiptOverheadBytes is roughly what a receipt takes beside its reply.
	receiptOverheadBytes = 128
)

// receipts holds the latest replies to forwarded changes. A broker cannot tell a lost request from a lost reply, and
// sends again. Judged afresh, the repeat would be refused over what it did itself, or delete a topic made since.
type receipts struct {
	replies map[protocol.UUID][]byte
	order   recent[protocol.UUID]
}

func (r *receipts) add(receipt *metadata.Receipt, now time.Time) {
	if r.replies == nil {
		r.replies = map[protocol.UUID][]byte{}
	}
	r.replies[receipt.RequestID] = receipt.Reply
	r.order.add(receipt.RequestID, len(receipt.Reply)+receiptOverheadBytes, now, func(id protocol.UUID) { delete(r.replies, id) })
}

func (h *history) hasReceipt(id protocol.UUID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, ok := h.receipts.replies[id]
	return ok
}

// recall fills resp with the reply that the request has had, if it has had one. It is for use within a decision.
func (t *term) recall(id protocol.UUID, resp kmsg.Response) bool {
	reply, ok := t.pending.replies[id]
	if !ok {
		h := t.c.history
		h.mu.Lock()
		reply, ok = h.receipts.replies[id]
		h.mu.Unlock()
	}
	return ok && resp.ReadFrom(reply) == nil
}

// withReceipt adds the reply to a decision that changes something.
func (t *term) withReceipt(decision controller.Decision, id protocol.UUID, resp kmsg.Response) controller.Decision {
	if id.IsZero() || len(decision.Records) == 0 {
		return decision
	}
	if receipt := (&metadata.Receipt{RequestID: id, Reply: resp.AppendTo(nil)}); len(receipt.Reply) <= maxReceiptBytes {
		t.pending.add(receipt, time.Now())
		decision.Records = append(decision.Records, metadata.Record{Receipt: receipt})
	}
	return decision
}
