package coordinator

import (
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/vfs"
)

// testPartition is a real log whose high watermark, and whose failures, the test controls.
type testPartition struct {
	log *commitlog.Log

	mu           sync.Mutex
	isHeld       bool // the high watermark stands still
	waiters      []*waiter
	appends      int
	beforeAppend func() error
}

type waiter struct {
	done    func(error)
	timeout *time.Timer
}

func newTestPartition() *testPartition {
	log, err := commitlog.Open(commitlog.Options{Files: vfs.NewCache(vfs.NewMem(), 16), Dir: "/log"})
	if err != nil {
		panic(err)
	}
	return &testPartition{log: log}
}

func (p *testPartition) Log() *commitlog.Log { return p.log }

func (p *testPartition) AppendInternal(b batch.Batch, leaderEpoch int32) (int64, error) {
	p.mu.Lock()
	before := p.beforeAppend
	p.beforeAppend = nil
	p.appends++
	p.mu.Unlock()
	if before != nil {
		if err := before(); err != nil {
			return 0, err
		}
	}
	appended, err := p.log.AppendInternal(b, leaderEpoch, time.Now())
	return appended.EndOffset, err
}

func (p *testPartition) beforeNextAppend(do func() error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beforeAppend = do
}

func (p *testPartition) AwaitCommit(endOffset int64, _ int32, deadline time.Time, done func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.isHeld {
		p.log.SetHighWatermark(p.log.EndOffset())
	}
	if endOffset <= p.log.HighWatermark() {
		done(nil)
		return
	}
	w := &waiter{done: done}
	w.timeout = time.AfterFunc(time.Until(deadline), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.waiters, w); i >= 0 {
			p.waiters = slices.Delete(p.waiters, i, i+1)
			done(kerr.RequestTimedOut)
		}
	})
	p.waiters = append(p.waiters, w)
}

func (p *testPartition) hold() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isHeld = true
}

func (p *testPartition) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isHeld = false
	p.log.SetHighWatermark(p.log.EndOffset())
	for _, w := range p.waiters {
		w.timeout.Stop()
		w.done(nil)
	}
	p.waiters = nil
}
