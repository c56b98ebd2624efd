package node

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/klamm-io/klamm/internal/config"
)

// boundListener is a listener's socket, and the address that others are given for it.
type boundListener struct {
	advertised config.Listener
	socket     net.Listener
}

func (n *Node) bind() error {
	for i, l := range n.config.Listeners {
		socket, err := net.Listen("tcp", l.Address())
		if err != nil {
			return fmt.Errorf("listener %s cannot listen on %s: %w", l.Name, l.Address(), explainBindError(err))
		}
		advertised := n.config.Advertised[i]
		if advertised.Port == 0 {
			advertised.Port = socket.Addr().(*net.TCPAddr).Port
		}
		n.listeners = append(n.listeners, boundListener{advertised: advertised, socket: n.security.listeners[l.Name].Wrap(socket)})
	}
	return nil
}

func explainBindError(err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return errors.New("the port is taken; stop the program that has it, or set another in listeners")
	}
	if cause, ok := errors.AsType[*os.SyscallError](err); ok {
		return cause.Err
	}
	return err
}

// Listeners describes each listener for a person: where it is bound, and what is advertised if that differs.
func (n *Node) Listeners() (described []string) {
	for i, l := range n.listeners {
		bound := n.config.Listeners[i]
		if bound.Port = l.socket.Addr().(*net.TCPAddr).Port; bound.Host == "" {
			bound.Host = "0.0.0.0"
		}
		text := bound.Name + "://" + bound.Address()
		if l.advertised.Address() != bound.Address() {
			text += " (advertised as " + l.advertised.Address() + ")"
		}
		described = append(described, text)
	}
	return described
}

// BrokerAddress returns the advertised address of the first listener for clients, or "".
func (n *Node) BrokerAddress() string {
	for _, l := range n.listeners {
		if !l.advertised.Controller {
			return l.advertised.Address()
		}
	}
	return ""
}

// ControllerAddress returns where the other nodes reach this one's controller, or "" if it has no listener.
func (n *Node) ControllerAddress() string {
	for _, voter := range n.config.Voters {
		if voter.ID == n.config.ID && n.config.IsController {
			return voter.Address
		}
	}
	for _, l := range n.listeners {
		if l.advertised.Controller {
			return l.advertised.Address()
		}
	}
	return ""
}
