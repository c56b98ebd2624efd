package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"runtime/debug"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	minTick = 10 * time.Millisecond
	// An entry takes no further decision once it has this many, or this many records.
	entryDecisions = 256
	entryRecords   = 10_000
	// spreadTimeout bounds the wait for the brokers to apply a change. One that is dead is fenced sooner.
	spreadTimeout = 5 * time.Second
)

// term is one spell as active controller. One goroutine makes its decisions. Those that are waiting go into one
// entry, and only one entry is under way at a time, so each starts from the committed image.
type term struct {
	quorum.Term
	c       *Controller
	ctx     context.Context
	cancel  context.CancelFunc
	jobs    chan *job
	wake    chan struct{} // a tick is due
	probes  sync.WaitGroup
	applied signal // a broker has applied more, or the image has changed

	// pending holds the receipts of the entry that is being decided. Only the deciding goroutine uses it.
	pending receipts

	// mu is never held while waiting for the log, so heartbeats do not queue behind a disk.
	mu      sync.Mutex
	core    *controller.Controller
	feeds   map[int32]feedProgress
	watched map[*wire.Conn]bool
}

type feedProgress struct {
	index uint64
	at    time.Time
}

type job struct {
	ctx    context.Context
	decide func(core *controller.Controller, image *metadata.Image) controller.Decision
	done   chan struct{} // closed once the decision is committed
}

func newTerm(c *Controller, number quorum.Term) *term {
	t := &term{
		Term: number, c: c, jobs: make(chan *job, entryDecisions), wake: make(chan struct{}, 1),
		feeds: map[int32]feedProgress{}, watched: map[*wire.Conn]bool{},
	}
	t.ctx, t.cancel = context.WithCancel(c.ctx)
	return t
}

func newRandom() *mathrand.Rand {
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // crypto/rand does not fail
	return mathrand.New(mathrand.NewChaCha8(seed))
}

func (t *term) run() {
	defer t.end()
	if !t.begin() {
		return
	}
	ticker := time.NewTicker(controller.TickInterval)
	defer ticker.Stop()
	for {
		var first *job
		select {
		case first = <-t.jobs:
		case <-t.wake:
		case <-ticker.C:
		case <-t.ctx.Done():
			return
		}
		decision, jobs := t.decideAll(first)
		if !t.commit(decision) {
			return
		}
		for _, j := range jobs {
			close(j.done)
		}
	}
}

func (t *term) begin() bool {
	c, image, view, now := t.c, t.c.Image(), t.c.quorum.View(), time.Now()
	t.core = controller.New(controller.Options{Node: c.options.Node, Random: newRandom()}, image, now)
	t.core.Succeed(image, t.Predecessor, t.LastHeard, now)
	var founders []controller.Founder
	for _, m := range view.Founders {
		if m.IsBroker {
			founders = append(founders, controller.Founder{ID: m.NodeID, Rack: m.Rack})
		}
	}
	if !t.commit(t.core.Found(image, view.ClusterID, c.options.PublicID, founders, c.options.FirstUsers...)) {
		return false
	}
	if len(view.Members) > 1 {
		c.options.Logger.Info("this node is now the active controller", "term", t.Number)
	}
	c.metrics.terms.Inc()
	// A term that is over may get here after its successor has.
	for other := c.active.Load(); other == nil || other.Number < t.Number; other = c.active.Load() {
		c.active.CompareAndSwap(other, t)
	}
	c.activity.notify()
	// No broker has a connection to this controller yet, whose reset would tell of its death.
	for b := range image.Brokers() {
		t.probe(b.ID, b.Epoch)
	}
	return true
}

func (t *term) end() {
	t.mu.Lock()
	t.cancel() // under the lock, so that no probe starts from here on
	t.mu.Unlock()
	t.c.active.CompareAndSwap(t, nil)
	t.probes.Wait()
}

// decideAll makes the decisions that are waiting, and then those that time and heartbeats call for.
func (t *term) decideAll(next *job) (all controller.Decision, jobs []*job) {
	all.Image, t.pending = t.c.Image(), receipts{}
	if t.ctx.Err() != nil {
		return all, nil // the image may hold a later controller's decisions, which core knows nothing of
	}
	add := func(decide func(*controller.Controller, *metadata.Image) controller.Decision) {
		t.mu.Lock()
		defer t.mu.Unlock()
		decision := decide(t.core, all.Image)
		all.Records, all.Notes = append(all.Records, decision.Records...), append(all.Notes, decision.Notes...)
		all.Image = decision.Image
	}
	for next != nil {
		if next.ctx.Err() == nil {
			add(next.decide)
			jobs = append(jobs, next)
		}
		if next = nil; len(t.jobs) > 0 && len(jobs) < entryDecisions && len(all.Records) < entryRecords {
			next = <-t.jobs
		}
	}
	add(func(core *controller.Controller, image *metadata.Image) controller.Decision {
		return core.Tick(image, time.Now())
	})
	return all, jobs
}

// commit reports false if the term is over.
func (t *term) commit(decision controller.Decision) bool {
	if len(decision.Records) > 0 {
		before, began := t.c.Image(), time.Now()
		if t.c.quorum.Propose(t.Number, metadata.Encode(decision.Records)) != nil {
			return false
		}
		took := time.Since(began)
		t.applied.notify()
		t.c.metrics.committed(metadata.Diff(before, decision.Image), took)
	}
	for _, note := range decision.Notes {
		t.c.options.Logger.Log(t.ctx, note.Level, note.Message, note.Args...)
	}
	return true
}

// submit has a decision made, and returns its reply once it is committed. After an error it may still be.
func submit[R any](ctx context.Context, t *term, decide func(*controller.Controller, *metadata.Image) (controller.Decision, R)) (R, error) {
	var result, none R
	var bug any // a decision's panic is handed to its caller, so that a request can end only its own connection
	j := &job{ctx: ctx, done: make(chan struct{}), decide: func(core *controller.Controller, image *metadata.Image) (decision controller.Decision) {
		defer func() {
			if cause := recover(); cause != nil {
				decision, bug = controller.Decision{Image: image}, fmt.Sprintf("%v\n%s", cause, debug.Stack())
			}
		}()
		decision, result = decide(core, image)
		return decision
	}}
	for jobs := t.jobs; ; jobs = nil {
		select {
		case jobs <- j:
		case <-j.done:
			if bug != nil {
				panic(bug)
			}
			return result, nil
		case <-ctx.Done():
			return none, kerr.NotController
		}
	}
}

// submitChecked is submit for a decision whose reply is an error or nil.
func submitChecked(ctx context.Context, t *term, decide func(*controller.Controller, *metadata.Image) (controller.Decision, error)) error {
	refusal, err := submit(ctx, t, decide)
	if err != nil {
		return err
	}
	return refusal
}

// submitFor is submit for a decision whose reply is a result or an error.
func submitFor[R any](ctx context.Context, t *term, decide func(*controller.Controller, *metadata.Image) (controller.Decision, R, error)) (R, error) {
	var result, none R
	if err := submitChecked(ctx, t, func(core *controller.Controller, image *metadata.Image) (decision controller.Decision, err error) {
		decision, result, err = decide(core, image)
		return decision, err
	}); err != nil {
		return none, err // the decision may still be writing result
	}
	return result, nil
}

// spread waits, for a while, until every broker that is not fenced has applied what is committed now.
func (t *term) spread(ctx context.Context) {
	index := t.c.Image().Index()
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	_ = t.applied.await(ctx, func() bool { // the change is committed either way
		t.mu.Lock()
		defer t.mu.Unlock()
		for b := range t.c.Image().Brokers() {
			if !b.Fenced && t.feeds[b.ID].index < index {
				return false
			}
		}
		return true
	})
}

// watch has the broker probed when the connection of its heartbeats ends.
func (t *term) watch(conn *wire.Conn, broker run) {
	t.mu.Lock()
	known := t.watched[conn]
	t.watched[conn] = true
	t.mu.Unlock()
	if known {
		return
	}
	conn.OnClose(func() {
		t.mu.Lock()
		delete(t.watched, conn)
		t.mu.Unlock()
		t.probe(broker.BrokerID, broker.BrokerEpoch)
	})
}

// probe has a broker fenced at once if its port refuses connections.
func (t *term) probe(id int32, epoch int64) {
	b, since := t.c.Image().Broker(id), time.Now()
	if b == nil || b.Epoch != epoch || b.Fenced {
		return
	}
	address := b.InterBrokerAddress()
	t.mu.Lock()
	defer t.mu.Unlock()
	if address == "" || t.ctx.Err() != nil {
		return
	}
	t.probes.Go(func() {
		if quorum.Refuses(t.ctx, t.c.options.Dial, address) {
			t.mu.Lock()
			t.core.Refused(id, epoch, since)
			t.mu.Unlock()
			flow.Nudge(t.wake)
		}
	})
}
