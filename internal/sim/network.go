package sim

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
)

// Besides the brokers there are two nodes: the active controller, wherever it runs, and the clients.
const (
	controllerID int32 = 0
	clientsID    int32 = maxBrokers + 1
)

const (
	requestTimeout = time.Second
	longestDelay   = 6 * time.Second
)

// link is one direction between two nodes.
type link struct{ from, to int32 }

type network struct {
	cut  [clientsID + 1][clientsID + 1]bool
	lost *broker // cut off for good
}

func (n *network) isCut(from, to int32) bool {
	return from != to && (n.cut[from][to] || n.lost != nil && (from == n.lost.id || to == n.lost.id))
}

// sendOnce has deliver run at the other end: perhaps late, or never. The sender may be long dead by then.
func (w *world) sendOnce(from, to int32, deliver func()) {
	switch isLossy := w.isStormy && from != to; {
	case w.network.isCut(from, to), isLossy && w.oneIn(w.plan.lossOdds):
	case isLossy && w.oneIn(w.plan.delayOdds):
		w.after(w.within(longestDelay), deliver) // held up on a connection that its sender has given up
	default:
		w.after(w.within(w.plan.latency), deliver)
	}
}

// send may also deliver twice.
func (w *world) send(from, to int32, deliver func()) {
	if w.sendOnce(from, to, deliver); w.isStormy && !w.network.isCut(from, to) && w.oneIn(2*w.plan.delayOdds) {
		w.after(w.within(longestDelay), deliver)
	}
}

var errNoAnswer = errors.New("no answer")

// route is the way of a request to the broker that leads a partition in the sender's view.
type route struct {
	from    int32
	view    *metadata.Image
	to      *partition
	timeout time.Duration
}

// handler serves a request, and calls reply at most once.
type handler[T any] func(r *replica, reply func(T, error))

// request calls done once, with the reply or errNoAnswer. A request that was given up may still be served, so one
// that is retried may be served twice.
func request[T any](w *world, via route, serve handler[T], done func(T, error)) {
	var none T
	isDone := false
	finish := func(answer T, err error) {
		if !isDone {
			isDone = true
			done(answer, err)
		}
	}
	described := via.to.in(via.view)
	if described == nil || described.Leader == metadata.NoLeader {
		w.after(0, func() { finish(none, kerr.LeaderNotAvailable) })
		return
	}
	w.after(via.timeout, func() { finish(none, errNoAnswer) })
	b := w.brokers[described.Leader-1]
	reply := func(answer T, err error) { w.sendOnce(b.id, via.from, func() { finish(answer, err) }) }
	w.sendOnce(via.from, b.id, func() {
		process := b.running
		if process == nil {
			reply(none, kerr.NetworkException)
			return
		}
		process.do(func() {
			if r := process.replicas[via.to.slot]; r != nil && r.leader != nil {
				serve(r, reply)
			} else {
				reply(none, kerr.NotLeaderForPartition)
			}
		})
	})
}

// refuse replies with an error alone.
func refuse[T any](reply func(T, error), err error) {
	var none T
	reply(none, err)
}

// isTransient reports whether the same request may yet succeed.
func isTransient(err error) bool {
	return errors.Is(err, errNoAnswer) || errors.Is(err, kerr.ConcurrentTransactions) || kerr.IsRetriable(err)
}
