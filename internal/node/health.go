package node

import (
	"errors"

	"github.com/klamm-io/klamm/internal/metadata"
)

// HasStarted reports whether the node has joined its cluster, whatever has become of it since.
func (n *Node) HasStarted() bool {
	select {
	case <-n.ready:
		return true
	default:
		return false
	}
}

// NotReady says why the node should be sent no clients, or returns nil. A broker that has lost its controllers is
// still ready, since it goes on serving the partitions that it leads.
func (n *Node) NotReady() error {
	if n.isStopping.Load() || n.ctx.Err() != nil {
		return errors.New("the node is stopping")
	}
	if !n.HasStarted() {
		return errors.New("the node is starting: it waits for a majority of the controllers, or opens its logs")
	}
	if n.broker != nil && !n.image().Broker(n.config.ID).Active() {
		return errors.New("the controller has fenced this broker")
	}
	if n.broker == nil && !n.controller.HasLeader() {
		return errors.New("the quorum has no leader")
	}
	return nil
}

// Role returns the cluster's role in a standby pair, which outside one is Primary.
func (n *Node) Role() metadata.Role { return n.image().Role() }
