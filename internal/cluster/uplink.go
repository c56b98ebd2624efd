package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	firstRetry = 2 * time.Millisecond
	lastRetry  = 200 * time.Millisecond
	// idleConnections is how many connections an uplink keeps for later requests.
	idleConnections = 4
)

// uplink is a broker's way to the active controller, wherever that is.
type uplink struct {
	dial     wire.Dialer
	clientID string
	listed   []string // from the settings
	// byClientPorts says that those are not the addresses by which the voters know one another, and that a firewall
	// may guard the latter. The leader's is then tried only after all that are listed.
	byClientPorts bool

	mu                  sync.Mutex
	clusterID, quorumID protocol.UUID
	addresses           []string // listed, then learned
	next                string   // the one to try
	term                uint64   // the highest in which a controller has answered
	attempts            map[*attempt]bool
	idle                []*wire.Client
	// troubled says that an attempt has met silence since the last answer. Other connections may hang too.
	troubled bool
	closed   bool
}

// attempt is a request under way. It is given up when a later controller is found elsewhere, since the one it
// went to may be cut off and never answer.
type attempt struct {
	key     int16
	address string
	cancel  context.CancelFunc
	// superseded says that the uplink ended it, so its failure says nothing about the address.
	superseded bool
}

func (a *attempt) supersede() {
	a.superseded = true
	a.cancel()
}

// exchange describes a kind of request.
type exchange struct {
	key int16
	// timeout bounds each attempt, if it is not zero.
	timeout time.Duration
	// search, if it is not zero, ends the call once attempts have failed for that long.
	search time.Duration
	// client holds a connection that no other kind of request may use, if it is not nil.
	client **wire.Client
}

// call sends a request until the active controller answers it or ctx ends. It also returns that controller's term.
func call[R, Q any](ctx context.Context, l *uplink, kind exchange, body Q) (R, uint64, error) {
	var firstFailure time.Time
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		resp, err := try[R](ctx, l, kind, body)
		if err == nil {
			return resp.Body, resp.Term, resp.err()
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		if kind.search > 0 && time.Since(firstFailure) > kind.search || !flow.Pause(ctx, delay) {
			var none R
			return none, 0, protocol.Errorf(kerr.RequestTimedOut, "No active controller answered, and a majority of the controllers must be up: %v.", err)
		}
	}
}

// try makes one attempt. An error means that another should follow.
func try[R, Q any](ctx context.Context, l *uplink, kind exchange, body Q) (*reply[R], error) {
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	if kind.timeout > 0 {
		defer time.AfterFunc(kind.timeout, cancel).Stop()
	}
	l.mu.Lock()
	a := &attempt{key: kind.key, address: l.next, cancel: cancel}
	l.attempts[a] = true
	req := request[Q]{ClusterID: l.clusterID, QuorumID: l.quorumID, Body: body}
	client := l.takeClient(kind, a.address)
	l.mu.Unlock()

	resp := &reply[R]{}
	err := wire.Exchange(bounded, client, kind.key, req, resp)

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.attempts, a)
	l.returnClient(kind, client)
	abandoned := ctx.Err() != nil || a.superseded
	switch {
	case err != nil:
		l.troubled = l.troubled || !abandoned && bounded.Err() != nil
		err = fmt.Errorf("%s does not answer (%w)", describeAddress(a.address), err)
	case resp.Code == kerr.NotController.Code:
		err = fmt.Errorf("%s does not lead the quorum", describeAddress(a.address))
	default:
		l.confirm(a.address, resp.Term)
		l.dropSuspectConnections()
		return resp, nil
	}
	if !abandoned && l.next == a.address {
		l.moveOn(resp.Leader)
	}
	return nil, err
}

func describeAddress(address string) string {
	if address == "" {
		return "this node's controller"
	}
	return "the controller at " + address
}

func (l *uplink) confirm(address string, term uint64) {
	if term <= l.term {
		return
	}
	l.next, l.term = address, term
	for a := range l.attempts {
		if a.address != address {
			a.supersede()
		}
	}
}

// dropSuspectConnections follows a cut that has healed. A connection that lived through it may take far longer to
// notice, or never, and the broker would serve from a stale image meanwhile.
func (l *uplink) dropSuspectConnections() {
	if !l.troubled {
		return
	}
	l.troubled = false
	l.closeIdle()
	for a := range l.attempts {
		if a.key == feedKey {
			a.supersede()
		}
	}
}

func (l *uplink) closeIdle() {
	for _, client := range l.idle {
		client.Close()
	}
	l.idle = nil
}

func (l *uplink) moveOn(leader string) {
	if leader != "" && !l.byClientPorts {
		l.next = leader
		return
	}
	if leader != "" && !slices.Contains(l.listed, leader) {
		l.addresses = append(slices.Clone(l.listed), leader)
	}
	l.next = l.addresses[(slices.Index(l.addresses, l.next)+1)%len(l.addresses)]
}

// learn takes note of the voters as the active controller lists them.
func (l *uplink) learn(voters []string) {
	if l.byClientPorts {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addresses = slices.Clone(l.listed)
	for _, address := range voters {
		if !slices.Contains(l.addresses, address) {
			l.addresses = append(l.addresses, address)
		}
	}
}

func (l *uplink) bind(clusterID, quorumID protocol.UUID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clusterID, l.quorumID = clusterID, quorumID
}

func (l *uplink) takeClient(kind exchange, address string) *wire.Client {
	var client *wire.Client
	if kind.client != nil {
		client = *kind.client
	} else if n := len(l.idle); n > 0 {
		client, l.idle = l.idle[n-1], l.idle[:n-1]
	}
	if client != nil && client.Address() == address {
		return client
	}
	if client != nil {
		client.Close()
	}
	return wire.NewClient(l.dial, address, l.clientID)
}

func (l *uplink) returnClient(kind exchange, client *wire.Client) {
	switch {
	case kind.client != nil:
		*kind.client = client
	case len(l.idle) < idleConnections && !l.closed:
		l.idle = append(l.idle, client)
	default:
		client.Close()
	}
}

func (l *uplink) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closeIdle()
	l.closed = true
}
