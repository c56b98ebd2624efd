// Package fetcher pulls partitions from the broker that leads them, with Kafka's Fetch, and hands what arrives to
// a sink for each.
package fetcher

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// fetchVersion is the first version to carry everything that a follower says: its broker epoch came last.
const fetchVersion = 16

// Link is the ReplicaID of a link. It fetches at the first version that names topics by id, and takes packed batches.
const (
	Link        = -1
	linkVersion = 13
)

// minBackoff is the first wait after an error. Most are a leader that hears of its election a moment later.
const minBackoff = 5 * time.Millisecond

// Position is where a sink's copy ends.
type Position struct {
	LeaderEpoch int32 // the epoch of the leader that the sink expects
	Offset      int64
	LastEpoch   int32 // of the last batch held, or -1
	StartOffset int64
}

// Sink is one partition's destination. Its methods are called from the loop's goroutine. After an error from
// either, the partition rests for a growing back-off while the others go on.
type Sink interface {
	// Position returns where to fetch from. It is asked when the sink is added and after each Receive.
	Position() (Position, error)
	// Receive takes the answer to a fetch from the given position. Its bytes are valid only during the call.
	Receive(from Position, answer *kmsg.FetchResponseTopicPartition) error
}

// Options configure a Loop.
type Options struct {
	Dial    wire.Dialer
	Address string
	Logger  *slog.Logger

	// ReplicaID is Link for a loop that reads another cluster, as a consumer does.
	ReplicaID   int32
	BrokerEpoch int64
	// Pace, if set, is called before each fetch, and Heard with the outcome of each.
	Pace  func(context.Context)
	Heard func(error)

	MaxWait           time.Duration
	MinBytes          int32
	MaxBytes          int32
	PartitionMaxBytes int32
	MaxBackoff        time.Duration
	// Timeout is how much longer than MaxWait a reply may take.
	Timeout time.Duration
}

// Loop fetches from one broker over one session.
type Loop struct {
	options Options
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	changes map[protocol.PartitionID]Sink // not yet seen by the loop; nil removes
	changed chan struct{}

	// parkedSession is the session whose fetch may be waiting at the leader, or 0.
	parkedSession atomic.Int32
	interrupts    chan struct{}
}

// Start returns a running loop with no partitions.
func Start(options Options) *Loop {
	ctx, cancel := context.WithCancel(context.Background())
	l := &Loop{
		options: options, cancel: cancel, changes: map[protocol.PartitionID]Sink{},
		changed: make(chan struct{}, 1), interrupts: make(chan struct{}, 1),
	}
	l.running.Go(func() { l.run(ctx) })
	l.running.Go(func() { l.interruptWaits(ctx) })
	return l
}

// Add starts fetching a partition into sink, in place of any sink that it had.
func (l *Loop) Add(id protocol.PartitionID, sink Sink) {
	l.change(id, sink)
	flow.Nudge(l.interrupts)
}

// Remove stops fetching a partition. Its sink may still receive the answer to a fetch that is under way.
func (l *Loop) Remove(id protocol.PartitionID) { l.change(id, nil) }

// Close stops the loop and waits for it.
func (l *Loop) Close() {
	l.cancel()
	l.running.Wait()
}

func (l *Loop) change(id protocol.PartitionID, sink Sink) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes[id] = sink
	flow.Nudge(l.changed)
}

func (l *Loop) run(ctx context.Context) {
	client := wire.NewClient(l.options.Dial, l.options.Address, "klamm-fetcher")
	defer client.Close()
	s := newSession(&l.options)
	var backoff time.Duration
	for ctx.Err() == nil {
		if l.options.Pace != nil {
			l.options.Pace(ctx)
		}
		// Set before the changes are taken: an Add is then either in this fetch, or interrupts it.
		l.parkedSession.Store(s.id)
		l.takeChanges(s)
		req, wait := s.nextRequest(time.Now())
		if req == nil {
			l.sleep(ctx, wait)
			continue
		}
		resp, err := l.send(ctx, client, req)
		if err == nil {
			err = s.receive(resp)
		}
		if l.options.Heard != nil {
			l.options.Heard(err)
		}
		if err == nil {
			backoff = 0
			continue
		}
		l.options.Logger.Debug("fetch failed", "address", l.options.Address, "error", err)
		s.restart()
		backoff = l.options.nextBackoff(backoff)
		l.sleep(ctx, backoff)
	}
}

func (o *Options) nextBackoff(previous time.Duration) time.Duration {
	return max(minBackoff, min(2*previous, o.MaxBackoff))
}

func (l *Loop) takeChanges(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.changes) == 0 {
		return
	}
	for id, sink := range l.changes {
		s.set(id, sink)
	}
	l.changes = map[protocol.PartitionID]Sink{}
}

func (l *Loop) sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-l.changed:
	case <-ctx.Done():
	}
}

func (l *Loop) send(ctx context.Context, client *wire.Client, req *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, l.options.MaxWait+l.options.Timeout)
	defer cancel()
	resp, err := client.Request(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.FetchResponse), nil
}

// interruptWaits keeps a new partition from waiting behind a fetch that is parked at the leader. Over a second
// connection it sends a request that is out of step with the session: the leader refuses it, and ends the wait.
func (l *Loop) interruptWaits(ctx context.Context) {
	client := wire.NewClient(l.options.Dial, l.options.Address, "klamm-fetcher")
	defer client.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.interrupts:
		}
		req := l.options.newRequest()
		req.SessionID, req.SessionEpoch = l.parkedSession.Load(), math.MinInt32
		if req.SessionID > 0 {
			_, _ = l.send(ctx, client, req) // if this fails, the wait ends by itself within MaxWait
		}
	}
}

func (o *Options) newRequest() *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxBytes = fetchVersion, o.MinBytes, o.MaxBytes
	if o.ReplicaID == Link {
		req.Version = linkVersion
		req.UnknownTags.Set(protocol.LinkTag, nil)
	} else {
		req.ReplicaState.ID, req.ReplicaState.Epoch = o.ReplicaID, o.BrokerEpoch
	}
	return req
}
