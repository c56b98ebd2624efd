// Package flow holds the few ways in which goroutines of every layer wait, wake each other and share out work.
package flow

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Pause waits for a time, and reports false if ctx ends first.
func Pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
		return false
	}
}

// Nudge wakes the one goroutine that waits on a channel of capacity 1. Nudges that it has not yet seen count as one.
func Nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// InParallel calls work for each item, up to width at a time, and waits for all. The caller is one of the workers, so
// a single item starts no goroutine.
func InParallel[T any](width int, items []T, work func(i int, item T)) {
	var next atomic.Int64
	worker := func() {
		for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
			work(int(i), items[i])
		}
	}
	var others sync.WaitGroup
	for range min(width, len(items)) - 1 {
		others.Go(worker)
	}
	worker()
	others.Wait()
}
