package link

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/wire"
)

// meter counts the bytes that a link's fetches bring, as they are on the wire, and holds them to a rate. A reply is
// charged as it is read, and the next fetch waits out the debt.
type meter struct {
	totalBytes atomic.Int64

	mu             sync.Mutex
	bytesPerSecond float64 // 0 for no limit
	// paidAt is when the first chargedBytes will have been paid for.
	paidAt       time.Time
	chargedBytes int64
}

func (m *meter) setRate(bytesPerSecond float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bytesPerSecond = bytesPerSecond
}

func (m *meter) pace(ctx context.Context) {
	for debt := m.debt(time.Now()); debt > 0 && pause(ctx, debt); {
		debt = m.debt(time.Now())
	}
}

func (m *meter) debt(now time.Time) time.Duration {
	const credit = 250 * time.Millisecond // makes up for the time that a fetch itself takes
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bytesPerSecond == 0 {
		return 0
	}
	if earliest := now.Add(-credit); m.paidAt.Before(earliest) {
		m.paidAt = earliest
	}
	total := m.totalBytes.Load()
	m.paidAt = m.paidAt.Add(time.Duration(float64(total-m.chargedBytes) / m.bytesPerSecond * float64(time.Second)))
	m.chargedBytes = total
	return m.paidAt.Sub(now)
}

func (m *meter) count(dial wire.Dialer) wire.Dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		return &countedConn{conn, &m.totalBytes}, nil
	}
}

type countedConn struct {
	net.Conn
	total *atomic.Int64
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.total.Add(int64(n))
	return n, err
}
