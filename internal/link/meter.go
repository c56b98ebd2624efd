package link

import (
	"cmp"
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/wire"
)

// meter counts the bytes that a link's fetches bring, as they are on the wire, and holds them to a rate. A reply is
// charged as it is read, and the next fetch waits out the debt.
type meter struct {
	totalBytes atomic.Int64
	throttle   flow.Throttle
}

// setRate takes 0 for no limit.
func (m *meter) setRate(bytesPerSecond float64) {
	const credit = 250 * time.Millisecond // makes up for the time that a fetch itself takes
	m.throttle.SetRate(cmp.Or(bytesPerSecond, flow.NoLimit), credit, time.Now())
}

func (m *meter) pace(ctx context.Context) {
	for rest := m.throttle.Charge(0, time.Now()); rest > 0 && flow.Pause(ctx, rest); {
		rest = m.throttle.Charge(0, time.Now())
	}
}

func (m *meter) count(dial wire.Dialer) wire.Dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		return &countedConn{conn, m}, nil
	}
}

type countedConn struct {
	net.Conn
	meter *meter
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.meter.totalBytes.Add(int64(n))
	c.meter.throttle.Charge(n, time.Now())
	return n, err
}
