package api

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// A courier has several connections to a broker, so that one slow answer does not hold up all the others.
	courierConnections = 4
	courierBatch       = 256
	courierTimeout     = 5 * time.Second
)

// courier carries one kind of question to other brokers. Those that come up while its connections are busy share
// a request. Each has a caller waiting for it, which bounds the queues. An idle courier has no goroutine.
type courier[Question, Answer any] struct {
	dial wire.Dialer
	// exchange returns the answers in the order of the questions.
	exchange func(context.Context, *wire.Client, []Question) ([]Answer, error)
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu     sync.Mutex
	routes map[string]*courierRoute[Question, Answer] // by address; nil once closed
}

type courierRoute[Question, Answer any] struct {
	queue []*parcel[Question, Answer]
	idle  []*wire.Client
	busy  int
}

// parcel is one question on its way.
type parcel[Question, Answer any] struct {
	ctx      context.Context
	question Question

	done   chan struct{}
	answer Answer
	err    error
}

func newCourier[Question, Answer any](dial wire.Dialer, exchange func(context.Context, *wire.Client, []Question) ([]Answer, error)) *courier[Question, Answer] {
	c := &courier[Question, Answer]{dial: dial, exchange: exchange, routes: map[string]*courierRoute[Question, Answer]{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// send does not block. The question is dropped if ctx ends before it has left.
func (c *courier[Question, Answer]) send(ctx context.Context, address string, question Question) *parcel[Question, Answer] {
	p := &parcel[Question, Answer]{ctx: ctx, question: question, done: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.routes == nil || address == "" {
		p.fail(errors.New("the broker cannot be reached"))
		return p
	}
	route := c.routes[address]
	if route == nil {
		route = &courierRoute[Question, Answer]{}
		c.routes[address] = route
	}
	route.queue = append(route.queue, p)
	if route.busy < courierConnections {
		route.busy++
		var client *wire.Client
		if last := len(route.idle) - 1; last >= 0 {
			client, route.idle = route.idle[last], route.idle[:last]
		} else {
			client = wire.NewClient(c.dial, address, "klamm-transactions")
		}
		c.running.Go(func() {
			for parcels := c.take(route, client); parcels != nil; parcels = c.take(route, client) {
				c.deliver(route, client, parcels)
			}
		})
	}
	return p
}

// take returns the next batch, or else gives the connection back and returns nil.
func (c *courier[Question, Answer]) take(route *courierRoute[Question, Answer], client *wire.Client) (parcels []*parcel[Question, Answer]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(route.queue) > 0 && len(parcels) < courierBatch {
		if p := route.queue[0]; p.ctx.Err() == nil {
			parcels = append(parcels, p)
		}
		route.queue[0], route.queue = nil, route.queue[1:]
	}
	if parcels == nil {
		route.busy, route.idle = route.busy-1, append(route.idle, client)
	}
	return parcels
}

func (c *courier[Question, Answer]) deliver(route *courierRoute[Question, Answer], client *wire.Client, parcels []*parcel[Question, Answer]) {
	ctx, cancel := context.WithTimeout(c.ctx, courierTimeout)
	defer cancel()
	answers, err := c.exchange(ctx, client, each(parcels, func(p *parcel[Question, Answer]) Question { return p.question }))
	if err == nil && len(answers) != len(parcels) {
		err = fmt.Errorf("%s gave %d answers to %d questions", client.Address(), len(answers), len(parcels))
	}
	if err != nil {
		c.hangUp(route) // the broker may have restarted, and each old connection would fail a question of its own
	}
	for i, p := range parcels {
		if err != nil {
			p.fail(err)
		} else {
			p.answer = answers[i]
			close(p.done)
		}
	}
}

func (c *courier[Question, Answer]) hangUp(route *courierRoute[Question, Answer]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, client := range route.idle {
		client.Close()
	}
}

func (c *courier[Question, Answer]) close() {
	c.mu.Lock()
	routes := c.routes
	c.routes = nil
	c.mu.Unlock()
	c.cancel()
	c.running.Wait()
	for _, route := range routes {
		c.hangUp(route)
	}
}

func (p *parcel[Question, Answer]) fail(err error) {
	p.err = err
	close(p.done)
}

func (p *parcel[Question, Answer]) await() (answer Answer, err error) {
	defer protocol.BeginWait(p.ctx).End()
	select {
	case <-p.done:
		return p.answer, p.err
	case <-p.ctx.Done():
		return answer, p.ctx.Err()
	}
}
