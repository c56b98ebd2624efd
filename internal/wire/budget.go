package wire

import (
	"container/list"
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// The largest frames of the first two classes of a Budget.
const (
	smallFrameBytes    = 64 << 10
	ordinaryFrameBytes = 2 << 20 // clients keep their requests to 1 MiB unless told otherwise
)

// Budget bounds the memory of the frames that do not fit their connections' own buffers, while they arrive and are
// served. Past it, those connections are not read. Each class of size has a share to itself, so frames that announce
// more cannot take the memory of those that announce less.
type Budget struct{ small, ordinary, huge pool }

// DefaultBudgetBytes suits the memory that the process has: a twelfth of the collector's limit, from 16 to 128 MiB.
func DefaultBudgetBytes() int64 { return min(max(debug.SetMemoryLimit(-1)/12, 16<<20), 128<<20) }

// NewBudget returns a budget of the given size.
func NewBudget(limitBytes int64) *Budget {
	b := new(Budget)
	b.small.limitBytes, b.ordinary.limitBytes, b.huge.limitBytes = limitBytes/8, limitBytes/2, limitBytes/8*3
	return b
}

// UsedBytes returns the memory that frames hold now.
func (b *Budget) UsedBytes() int64 {
	return b.small.usedBytes.Load() + b.ordinary.usedBytes.Load() + b.huge.usedBytes.Load()
}

func (b *Budget) poolFor(frameBytes int) *pool {
	switch {
	case b == nil:
		return nil
	case frameBytes <= smallFrameBytes:
		return &b.small
	case frameBytes <= ordinaryFrameBytes:
		return &b.ordinary
	}
	return &b.huge
}

// pool is memory that connections share. Its lock is taken only once the memory has run out.
//
// Leases grow, so all of them could be waiting for memory that only another's end frees. One at a time may therefore
// overdraw: the bound is the limit plus one lease.
type pool struct {
	limitBytes int64
	usedBytes  atomic.Int64
	waiting    atomic.Int32 // the length of queue

	mu        sync.Mutex
	queue     list.List // of *waiter
	overdrawn bool
	// newestNext flips with each grant. The oldest waiter's turn means that none starves; the newest's, that a crowd
	// which has stalled does not stand between a working client and the memory.
	newestNext bool
}

type waiter struct {
	moreBytes int64
	granted   chan struct{}
	overdraws bool // set before granted is closed
}

// isShort reports whether anyone would gain from a lease's end.
func (p *pool) isShort() bool { return p.waiting.Load() > 0 || p.usedBytes.Load() > p.limitBytes }

func (p *pool) tryTake(bytes int64) bool {
	for {
		used := p.usedBytes.Load()
		if bytes > 0 && used+bytes > p.limitBytes {
			return false
		}
		if p.usedBytes.CompareAndSwap(used, used+bytes) {
			return true
		}
	}
}

// await takes memory once there is room, or by the overdraft.
func (p *pool) await(ctx context.Context, bytes int64) (overdraws bool, err error) {
	w := &waiter{moreBytes: bytes, granted: make(chan struct{})}
	p.mu.Lock()
	place := p.queue.PushBack(w)
	p.waiting.Add(1)
	p.grant()
	p.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-w.granted:
		return w.overdraws, nil
	default:
		p.queue.Remove(place)
		p.waiting.Add(-1)
		p.grant()
		return false, context.Cause(ctx)
	}
}

// grant serves waiters while it can. The caller holds mu.
func (p *pool) grant() {
	for p.queue.Len() > 0 {
		next := p.queue.Front()
		if p.newestNext {
			next = p.queue.Back()
		}
		w := next.Value.(*waiter)
		if !p.tryTake(w.moreBytes) {
			if p.overdrawn {
				return
			}
			p.overdrawn, w.overdraws = true, true
			p.usedBytes.Add(w.moreBytes)
		}
		p.queue.Remove(next)
		p.waiting.Add(-1)
		p.newestNext = !p.newestNext
		close(w.granted)
	}
}

func (p *pool) giveBack(l *lease) {
	if p.usedBytes.Add(-l.heldBytes); l.overdraws || p.waiting.Load() > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.overdrawn = p.overdrawn && !l.overdraws
		p.grant()
	}
}

// lease is a share of one pool. It has one user at a time, though anyone may ask whether it is awaited or
// short. A nil pool grants everything.
type lease struct {
	pool      atomic.Pointer[pool] // nil while nothing is held
	heldBytes int64
	overdraws bool
}

// isAwaited reports whether the lease holds memory that others wait for.
func (l *lease) isAwaited() bool {
	p := l.pool.Load()
	return p != nil && p.waiting.Load() > 0
}

// isShort reports whether the lease holds memory of a pool that is short.
func (l *lease) isShort() bool {
	p := l.pool.Load()
	return p != nil && p.isShort()
}

// tryGrow raises the share to totalBytes, if there is room.
func (l *lease) tryGrow(p *pool, totalBytes int) bool {
	switch {
	case p == nil:
	case l.overdraws:
		l.force(p, totalBytes)
	case p.tryTake(int64(totalBytes) - l.heldBytes):
		l.hold(p, totalBytes)
	default:
		return false
	}
	return true
}

// awaitGrow raises the share to totalBytes once there is room. It is for when tryGrow has failed.
func (l *lease) awaitGrow(ctx context.Context, p *pool, totalBytes int) (err error) {
	if l.overdraws, err = p.await(ctx, int64(totalBytes)-l.heldBytes); err == nil {
		l.hold(p, totalBytes)
	}
	return err
}

// force raises the share whatever the limit, for memory that is in use already.
func (l *lease) force(p *pool, totalBytes int) {
	p.usedBytes.Add(int64(totalBytes) - l.heldBytes)
	l.hold(p, totalBytes)
}

func (l *lease) hold(p *pool, totalBytes int) {
	l.heldBytes = int64(totalBytes)
	l.pool.Store(p)
}

func (l *lease) release() {
	if p := l.pool.Load(); p != nil {
		l.pool.Store(nil)
		p.giveBack(l)
		l.heldBytes, l.overdraws = 0, false
	}
}
