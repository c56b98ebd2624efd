package node

import (
	"errors"
	"fmt"
	"slices"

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

// NotCaughtUp is NotReady, and also an error until the broker has once been in sync wherever it can be. A replica that
// falls behind later does not count, or a slow cluster would take all its brokers from their clients.
func (n *Node) NotCaughtUp() error {
	if err := n.NotReady(); err != nil || n.broker == nil || n.hasCaughtUp.Load() {
		return err
	}
	behind, self := 0, n.config.ID
	for topic := range n.image().Topics() {
		for _, p := range topic.Partitions() {
			if p.Leader != metadata.NoLeader && slices.Contains(p.Replicas, self) && !slices.Contains(p.ISR, self) && !slices.Contains(p.Adding, self) {
				behind++
			}
		}
	}
	if behind > 0 {
		return fmt.Errorf("%d of the replicas here have yet to catch up", behind)
	}
	n.hasCaughtUp.Store(true)
	return nil
}

// Role returns the cluster's role in a standby pair, which outside one is Primary.
func (n *Node) Role() metadata.Role { return n.image().Role() }
