package console

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

// maxConnections keeps a flood of this port from taking the descriptors that the logs need.
const maxConnections = 256

// connections are those that are open. At the limit a new one takes the place of another, or whoever held them all
// would fail the node's health checks.
type connections struct {
	mu   sync.Mutex
	open map[net.Conn]connection
}

type connection struct {
	isBusy bool // with a request
	since  time.Time
}

// givesWayTo prefers to close a connection that waits, and then the one that has been as it is for longest.
func (c connection) givesWayTo(other connection) bool {
	if c.isBusy != other.isBusy {
		return other.isBusy
	}
	return c.since.Before(other.since)
}

// observe is an http.Server's ConnState.
func (c *connections) observe(socket net.Conn, state http.ConnState) {
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn() // whose Close writes nothing, and so cannot block
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if state == http.StateNew && len(c.open) == maxConnections {
		c.closeOne()
	}
	if _, isOpen := c.open[socket]; state == http.StateClosed {
		delete(c.open, socket)
	} else if isOpen || state == http.StateNew {
		c.open[socket] = connection{isBusy: state == http.StateActive, since: time.Now()}
	}
}

func (c *connections) closeOne() {
	var chosen net.Conn
	for socket, state := range c.open {
		if chosen == nil || state.givesWayTo(c.open[chosen]) {
			chosen = socket
		}
	}
	delete(c.open, chosen)
	chosen.Close()
}
