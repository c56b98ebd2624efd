package node

import (
	"context"
	"net"

	"github.com/klamm-io/klamm/internal/api"
	"github.com/klamm-io/klamm/internal/auth"
)

// dialController reaches this node's own controller in memory, so that a lone node needs no port for it.
func (n *Node) dialController(ctx context.Context, address string) (net.Conn, error) {
	if n.config.IsController && address == n.ControllerAddress() {
		client, served := auth.Pipe(auth.Caller{Principal: auth.Self})
		n.controllerServer.Attach("CONTROLLER", served)
		return client, nil
	}
	return n.security.toControllers.Dial(ctx, address)
}

// dialBroker reaches the inter-broker listener of another broker.
func (n *Node) dialBroker(ctx context.Context, address string) (net.Conn, error) {
	return n.security.toBrokers.Dial(ctx, address)
}

// InterBrokerAddress returns where the other brokers reach this one, or "" if it is no broker.
func (n *Node) InterBrokerAddress() string {
	for _, l := range n.listeners {
		if l.advertised.Name == n.config.InterBrokerListener {
			return l.advertised.Address()
		}
	}
	return ""
}

// DialAs returns a connection to a broker's inter-broker address on which every request has the caller's rights, and
// no login is needed. This broker is reached in memory, once it is ready.
func (n *Node) DialAs(ctx context.Context, caller auth.Caller, address string) (net.Conn, error) {
	if address == n.InterBrokerAddress() {
		if err := n.Ready(ctx); err != nil {
			return nil, err
		}
		client, served := auth.Pipe(caller)
		n.broker.server.Attach(n.config.InterBrokerListener, served)
		return client, nil
	}
	socket, err := n.security.toBrokers.Open(ctx, address)
	if err != nil {
		return nil, err
	}
	if err := api.ActAs(ctx, socket, caller); err != nil {
		return nil, err
	}
	return socket, nil
}

// Seeds returns this broker's inter-broker address or, on a node that is only a controller, those of the live brokers.
func (n *Node) Seeds() (addresses []string) {
	if n.broker != nil {
		return []string{n.InterBrokerAddress()}
	}
	for b := range n.controller.Image().Brokers() {
		if address := b.InterBrokerAddress(); address != "" && !b.Fenced {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
