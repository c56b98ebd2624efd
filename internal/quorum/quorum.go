// Package quorum keeps a log of opaque entries the same on every controller, through etcd's Raft. It owns Raft's
// storage, transport, snapshots and membership. docs/formats.md gives its files and requests.
package quorum

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// Machine is the state that the log drives. Its methods are called from one goroutine, and must not wait.
type Machine interface {
	// Apply is given each committed entry. Indexes that Raft uses for itself are skipped.
	Apply(index uint64, data []byte) error
	// Restore replaces the state. data is empty for the state before the first entry.
	Restore(index uint64, data []byte) error
	// Snapshot returns a function that encodes the present state, later and on any goroutine.
	Snapshot() func() []byte
	// Lead says that this node leads, and has applied everything that earlier leaders committed.
	Lead(Term)
	Resign()
}

// Term is one leadership of this node.
type Term struct {
	Number uint64
	// Predecessor is the node that led before, or -1, and LastHeard when it last sent anything.
	Predecessor int32
	LastHeard   time.Time
}

// Options describe one controller.
type Options struct {
	NodeID int32
	// Address is where others reach this controller. It is empty for a quorum of one with no listener.
	Address string
	// IsBroker and Rack describe the broker in the same process.
	IsBroker bool
	Rack     string
	// Voters, or else Bootstrap, lists the founding voters. With neither this node founds a quorum alone.
	Voters    []config.Voter
	Bootstrap []string

	Files *vfs.Cache
	Dir   string
	// ClusterID is the id in the node's data directories, or zero. Adopt is given the quorum's once it is known.
	ClusterID protocol.UUID
	Adopt     func(protocol.UUID) error

	// Tick is the unit of Raft's timers: a heartbeat takes 2, and an election timeout 15 to 30.
	Tick time.Duration
	// SnapshotBytes is how much the log grows between snapshots.
	SnapshotBytes int64

	Machine Machine
	Dial    wire.Dialer
	Logger  *slog.Logger
	// Fatal is called, at most once, when the node cannot go on.
	Fatal func(error)
}

// ErrNotLeader means that this node does not lead, or no longer. What was proposed may still be committed.
var ErrNotLeader = errors.New("this controller does not lead the quorum")

// Quorum is one controller's part in the quorum.
type Quorum struct {
	options Options
	self    Member
	store   *store

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	failed  sync.Once

	view     atomic.Pointer[View]
	caughtUp atomic.Bool
	started  chan struct{} // closed once the node belongs to a quorum, and calls are served
	greeted  chan struct{} // another controller has been heard while this one looks for its quorum
	calls    chan func(*node)

	mu      sync.Mutex
	watched map[*wire.Conn]bool
	closed  bool
}

// HasCaughtUp reports whether the node has, since it started, applied all that a leader told it was committed.
func (q *Quorum) HasCaughtUp() bool { return q.caughtUp.Load() }

// View is what a controller knows of its quorum at one moment.
type View struct {
	// ID names the quorum: a recovered one has a new ID and the old ClusterID. Both are zero until it is found.
	ID, ClusterID protocol.UUID
	Founders      []Member
	Members       []Member
	Leader        *Member // nil if none is known
	// Changed is closed when a newer view exists.
	Changed <-chan struct{}
	changed chan struct{}
}

// Open reads the directory, or makes it. Nothing runs until Start.
func Open(options Options) (*Quorum, error) {
	s, err := openStore(options.Files, options.Dir, options.NodeID)
	if err != nil {
		return nil, err
	}
	q := &Quorum{
		options: options, store: s,
		self: Member{
			NodeID: options.NodeID, DirID: s.state.DirID, Address: options.Address, IsBroker: options.IsBroker, Rack: options.Rack,
		},
		started: make(chan struct{}), greeted: make(chan struct{}, 1), calls: make(chan func(*node), 256),
		watched: map[*wire.Conn]bool{},
	}
	if err := q.identify(); err != nil {
		return nil, errors.Join(err, s.close())
	}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	q.publish(s.state, nil, nil)
	return q, nil
}

// Start finds or founds the quorum and takes part in it, in the background.
func (q *Quorum) Start() {
	q.spawn(func() {
		if err := q.run(); err != nil {
			q.fail(err)
		}
	})
}

func (q *Quorum) run() error {
	if err := q.discover(); err != nil {
		return err
	}
	if err := q.options.Adopt(q.store.state.ClusterID); err != nil {
		return err
	}
	n, err := newNode(q)
	if err != nil {
		return err
	}
	close(q.started)
	q.spawn(q.seekSeat)
	return n.run()
}

// spawn runs f on a goroutine that Close waits for, unless Close has begun.
func (q *Quorum) spawn(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.workers.Go(f)
	}
}

func (q *Quorum) fail(err error) {
	q.failed.Do(func() {
		if q.ctx.Err() == nil {
			q.cancel()
			q.options.Fatal(fmt.Errorf("metadata quorum in %s: %w", q.options.Dir, err))
		}
	})
}

// View returns the latest view.
func (q *Quorum) View() *View { return q.view.Load() }

// Self returns this controller's identity.
func (q *Quorum) Self() Member { return q.self }

func (q *Quorum) publish(s state, members []Member, leader *Member) {
	changed := make(chan struct{})
	view := &View{
		ID: s.QuorumID, ClusterID: s.ClusterID, Founders: s.Founders, Members: members, Leader: leader,
		Changed: changed, changed: changed,
	}
	if old := q.view.Swap(view); old != nil {
		close(old.changed)
	}
}

// post has f run on the node's goroutine, unless ctx or the quorum ends first.
func (q *Quorum) post(ctx context.Context, f func(*node)) {
	select {
	case q.calls <- f:
	case <-ctx.Done():
	case <-q.ctx.Done():
	}
}

// ask runs f on the node's goroutine, and waits until f, or what f starts, answers on done.
func (q *Quorum) ask(ctx context.Context, f func(n *node, done chan<- error)) error {
	done := make(chan error, 1)
	q.post(ctx, func(n *node) { f(n, done) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-q.ctx.Done():
		return ErrNotLeader
	}
}

// Propose appends an entry, provided that this node still leads in the given term, and returns once the Machine
// has applied it.
func (q *Quorum) Propose(term uint64, data []byte) error {
	return q.ask(q.ctx, func(n *node, done chan<- error) {
		if n.leading != term || n.raft.Propose(data) != nil {
			done <- ErrNotLeader
			return
		}
		n.proposals = append(n.proposals, done)
	})
}

// Close stops at once.
func (q *Quorum) Close() error {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.cancel()
	q.workers.Wait()
	return q.store.close()
}
