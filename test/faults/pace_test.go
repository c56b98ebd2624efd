//go:build linux

package faults

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

const paceTick = 20 * time.Millisecond

// pace follows how short of processors the machine is, by how late a sleeper wakes. Under the nodes' hurried timeouts
// a load that the machine cannot carry would never recover, and look like a stall.
type pace struct {
	lateness atomic.Int64 // a moving average
	ticks    atomic.Int64
}

func (p *pace) follow(ctx context.Context) {
	for began := time.Now(); flow.Pause(ctx, paceTick); began = time.Now() {
		p.lateness.Store((15*p.lateness.Load() + int64(time.Since(began)-paceTick)) / 16)
		p.ticks.Add(1)
	}
}

// stretch lengthens a pause between operations: twofold where sleepers wake 3 ms late, and at most tenfold.
func (p *pace) stretch(pause time.Duration) time.Duration {
	return time.Duration(float64(pause) * min(10, 1+float64(p.lateness.Load())/float64(3*time.Millisecond)))
}

// served is a clock that runs slow while the machine does.
func (p *pace) served() time.Duration { return time.Duration(p.ticks.Load()) * paceTick }
