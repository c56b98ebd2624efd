package wire

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Budget bounds the memory that large frames hold while they arrive and are served. Past it, their connections
// are not read.
//
// Frames grow as they arrive, so all of them could be waiting for memory that only another's completion frees.
// One frame at a time may therefore overdraw: the bound is the limit plus one frame.
type Budget struct {
	limitBytes int64
	usedBytes  atomic.Int64
	freed      chan struct{} // wakes one waiter, which passes the news on
	overdraft  chan struct{} // full while a frame overdraws
}

// NewBudget returns a budget of the given size.
func NewBudget(limitBytes int64) *Budget {
	return &Budget{limitBytes: limitBytes, freed: make(chan struct{}, 1), overdraft: make(chan struct{}, 1)}
}

// UsedBytes returns the memory that frames hold now.
func (b *Budget) UsedBytes() int64 { return b.usedBytes.Load() }

func (b *Budget) announce() {
	select {
	case b.freed <- struct{}{}:
	default:
	}
}

// lease is one frame's share of a budget. Without a budget it grants everything.
type lease struct {
	budget    *Budget
	heldBytes int64
	overdrawn bool
}

// tryGrow raises the share to totalBytes, if there is room.
func (l *lease) tryGrow(totalBytes int64) bool {
	if l.budget == nil {
		return true
	}
	more := totalBytes - l.heldBytes
	if l.budget.usedBytes.Add(more) > l.budget.limitBytes && !l.overdrawn {
		l.budget.usedBytes.Add(-more)
		return false
	}
	l.heldBytes = totalBytes
	return true
}

// awaitGrow raises the share to totalBytes once there is room.
func (l *lease) awaitGrow(ctx context.Context, totalBytes int64, deadline time.Time) error {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	for !l.tryGrow(totalBytes) {
		select {
		case <-l.budget.freed:
		case l.budget.overdraft <- struct{}{}:
			l.overdrawn = true
		case <-timer.C:
			return errors.New("no memory became free for a large frame: queued.max.request.bytes is used up")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	l.budget.announce()
	return nil
}

func (l *lease) release() {
	if l.budget == nil {
		return
	}
	l.budget.usedBytes.Add(-l.heldBytes)
	if l.overdrawn {
		<-l.budget.overdraft
	}
	l.budget.announce()
	*l = lease{}
}
