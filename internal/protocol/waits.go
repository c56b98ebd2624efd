package protocol

import (
	"context"
	"sync/atomic"
	"time"
)

// Waits adds up the time for which a request is blocked on something else: records, replicas, other members or the
// controller. A quota on request time leaves that out.
type Waits struct{ total atomic.Int64 }

type waitsKey struct{}

// In returns a context whose waits are added to w.
func (w *Waits) In(ctx context.Context) context.Context { return context.WithValue(ctx, waitsKey{}, w) }

// Take returns the total, and starts again from zero.
func (w *Waits) Take() time.Duration { return time.Duration(w.total.Swap(0)) }

// Wait is one wait that has begun.
type Wait struct {
	of    *Waits
	began time.Time
}

// BeginWait comes before a request blocks. It reads no clock unless the context counts waits.
func BeginWait(ctx context.Context) Wait {
	if w, ok := ctx.Value(waitsKey{}).(*Waits); ok {
		return Wait{of: w, began: time.Now()}
	}
	return Wait{}
}

// End adds the wait to its total.
func (w Wait) End() {
	if w.of != nil {
		w.of.total.Add(int64(time.Since(w.began)))
	}
}
