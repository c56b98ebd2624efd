package sim

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

const retryBackoff = 400 * time.Millisecond

// seat is an application: one process at a time, but for zombies. When its latest ends, another starts.
type seat struct {
	name      string
	life      func(*client)
	latest    *client
	processes int
	successes int // of whatever its work is, for the checks of progress
}

// client is one process. It is a coroutine, so it runs only while the event that resumed it waits.
type client struct {
	*world
	seat   *seat
	number int
	// Where it looks for the leaders of data, and for coordinators.
	view, coordinators *metadata.Image

	resume func()
	yield  func(struct{}) bool
	stop   func()
}

func (c *client) String() string { return fmt.Sprintf("%s.%d", c.seat.name, c.number) }

var errStopped = errors.New("the run is over")

func (w *world) startClients() {
	add := func(kind string, count int, newLife func() func(*client)) {
		for i := range count {
			s := &seat{name: fmt.Sprint(kind, i+1), life: newLife()}
			w.seats = append(w.seats, s)
			w.spawn(s)
		}
	}
	w.inputs = 2 + w.random.Int32N(3)
	add("producer", w.plan.idempotent, func() func(*client) { return produceIdempotently })
	add("txn", w.plan.transactional, func() func(*client) { return new(transactionalID).produce })
	add("member", w.plan.members, func() func(*client) { return membership{isStatic: w.oneIn(3)}.consume })
}

func (w *world) spawn(s *seat) {
	s.processes++
	c := &client{world: w, seat: s, number: s.processes, view: w.quorum.image, coordinators: w.quorum.image}
	next, stop := iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != any(errStopped) {
				panic(cause)
			}
		}()
		c.yield = yield
		s.life(c)
		if c.note("%v ends", c); s.latest == c {
			w.spawn(s)
		}
	})
	c.resume, c.stop = func() { next() }, stop
	s.latest, w.clients = c, append(w.clients, c)
	w.after(w.within(time.Second), c.resume)
}

func (w *world) stopClients() {
	for _, c := range w.clients {
		c.stop()
	}
}

// park waits for resume.
func (c *client) park() {
	if !c.yield(struct{}{}) {
		panic(errStopped)
	}
}

func (c *client) sleep(longest time.Duration) {
	c.after(c.within(longest), c.resume)
	c.park()
}

// rest is long at times and short at others, so that work comes in bursts.
func (c *client) rest() { c.sleep(pick(c.world, c.plan.latency, c.plan.pace, c.plan.pace)) }

// isWanted is false of a zombie once the faults have ended.
func (c *client) isWanted() bool { return c.seat.latest == c || c.isStormy }

func (c *client) lapses() bool { return c.isStormy && c.oneIn(c.plan.lapseOdds) }

// falter may pause the process, perhaps for so long that another is started. It reports whether it crashes.
func (c *client) falter() (crashes bool) {
	if !c.lapses() {
		return false
	}
	c.Counts[Faults]++
	if c.oneIn(4) {
		return true
	}
	if c.note("%v pauses", c); c.oneIn(2) && c.seat.latest == c {
		c.spawn(c.seat)
	}
	c.sleep(5 * time.Second)
	return false
}

func (c *client) routeTo(p *partition) route {
	via := route{from: clientsID, view: c.view, to: p, timeout: requestTimeout}
	if p.Topic != dataTopic {
		via.view = c.coordinators
	}
	return via
}

// backOff waits, and asks any broker for the leaders. As in a real client, a leader's epoch never goes back, but
// nothing tells a coordinator from its predecessor.
func (c *client) backOff() {
	c.sleep(retryBackoff)
	if r := pick(c.world, c.brokers...).running; r != nil && r.image != nil {
		if c.coordinators = r.image; r.image.Index() > c.view.Index() {
			c.view = r.image
		}
	}
}

// call waits for the outcome of one request.
func call[T any](c *client, via route, serve handler[T]) (answer T, err error) {
	request(c.world, via, serve, func(got T, failure error) {
		answer, err = got, failure
		c.resume()
	})
	if c.park(); isTransient(err) {
		c.backOff()
	}
	return answer, err
}

// insist calls until the outcome is clear, or now and then gives up.
func insist[T any](c *client, p *partition, serve handler[T]) (T, error) {
	for {
		if answer, err := call(c, c.routeTo(p), serve); !isTransient(err) || c.isStormy && c.oneIn(6) {
			return answer, err
		}
	}
}
