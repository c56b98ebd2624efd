package link

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

const (
	clientID          = "klamm-link"
	maxIdlePerAddress = 4
)

// pool keeps idle connections to the brokers of one cluster. Every request sent through it may be sent twice.
type pool struct {
	dial wire.Dialer

	mu   sync.Mutex
	idle map[string][]*wire.Client // nil once closed
}

func newPool(dial wire.Dialer) *pool { return &pool{dial: dial, idle: map[string][]*wire.Client{}} }

// to returns a way to one broker. Its replies own their bytes.
func (p *pool) to(address string) kmsg.Requestor { return pooled{p, address} }

type pooled struct {
	*pool
	address string
}

func (p pooled) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	client, wasIdle := p.take()
	defer p.giveBack(client)
	resp, err := client.Request(ctx, req)
	if err != nil && wasIdle && ctx.Err() == nil {
		resp, err = client.Request(ctx, req) // the broker may have closed the old connection, or restarted
	}
	if err == nil {
		client.KeepReply()
	}
	return resp, err
}

func (p pooled) take() (client *wire.Client, wasIdle bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[p.address]
	if len(idle) == 0 {
		return wire.NewClient(p.dial, p.address, clientID), false
	}
	p.idle[p.address] = idle[:len(idle)-1]
	return idle[len(idle)-1], true
}

func (p pooled) giveBack(client *wire.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil || len(p.idle[p.address]) >= maxIdlePerAddress || !client.IsConnected() {
		client.Close()
		return
	}
	p.idle[p.address] = append(p.idle[p.address], client)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, clients := range p.idle {
		for _, client := range clients {
			client.Close()
		}
	}
	p.idle = nil
}
