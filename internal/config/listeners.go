package config

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Listener is an address that a node listens on, or tells others to reach it at.
type Listener struct {
	Name       string // in upper case
	Protocol   string
	Host       string // "" is every interface; an advertised host is never ""
	Port       int    // 0 is any free port
	Controller bool   // it serves the controller, not clients
}

// Address returns host:port.
func (l Listener) Address() string { return net.JoinHostPort(l.Host, strconv.Itoa(l.Port)) }

const plaintext = "PLAINTEXT"

func (l *loader) listeners() error {
	n := l.node
	var err error
	if n.Listeners, err = l.parseListeners("listeners"); err != nil {
		return err
	}
	if err := l.assignProtocols(); err != nil {
		return err
	}
	var forClients []string
	for i, listener := range n.Listeners {
		if !listener.Controller {
			forClients = append(forClients, listener.Name)
		}
		for _, other := range n.Listeners[:i] {
			if listener.Port != 0 && listener.Address() == other.Address() {
				return l.errorf("listeners", "%s and %s have the same port", other.Name, listener.Name)
			}
		}
	}
	hasControllerListener := len(forClients) < len(n.Listeners)
	isAlone := n.IsBroker && len(n.Voters)+len(n.Bootstrap) == 0
	switch {
	case n.IsBroker && len(forClients) == 0:
		return l.errorf("listeners", "a broker needs a listener that is not in controller.listener.names")
	case !n.IsBroker && len(forClients) > 0:
		return l.errorf("listeners", "%s must be in controller.listener.names, since this node is not a broker", forClients[0])
	case !n.IsController && hasControllerListener:
		return l.errorf("listeners", "holds one of controller.listener.names, but this node is not a controller")
	case n.IsController && !isAlone && !hasControllerListener:
		return l.errorf("controller.listener.names", "must name one of listeners, on which this controller is reached")
	}
	if err := l.chooseInterBroker(forClients); err != nil {
		return err
	}
	return l.advertise()
}

func (l *loader) parseListeners(key string) ([]Listener, error) {
	var listeners []Listener
	for _, item := range l.values.List(key) {
		name, address, _ := strings.Cut(item, "://")
		host, port, ok := splitAddress(address)
		if !ok || !isWord(name, "_-") {
			return nil, l.errorf(key, "%q must be NAME://host:port, with a port up to 65535", item)
		}
		name = strings.ToUpper(name)
		if indexOf(listeners, name) >= 0 {
			return nil, l.errorf(key, "names %s twice", name)
		}
		listeners = append(listeners, Listener{Name: name, Host: host, Port: port})
	}
	return listeners, nil
}

func (l *loader) assignProtocols() error {
	const mapKey = "listener.security.protocol.map"
	protocols := map[string]string{}
	for _, item := range splitList(strings.ToUpper(l.values.String(mapKey))) {
		name, kind, _ := strings.Cut(item, ":")
		name, kind = strings.TrimSpace(name), strings.TrimSpace(kind)
		if !slices.Contains([]string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, kind) {
			return l.errorf(mapKey, "%q must be NAME:PROTOCOL, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", item)
		}
		if _, ok := protocols[name]; ok {
			return l.errorf(mapKey, "names %q twice", name)
		}
		protocols[name] = kind
	}
	check := func(key, name string) error {
		if protocols[name] == "" {
			return l.errorf(key, "%s has no protocol; add %[1]s:PLAINTEXT to %s (and a controller's listener to controller.listener.names)", printable(name), mapKey)
		}
		return nil
	}
	controllerNames := splitList(strings.ToUpper(l.values.String("controller.listener.names")))
	for _, name := range controllerNames {
		if protocols[name] == "" && !l.values.IsSet(mapKey) {
			protocols[name] = plaintext
		}
		if err := check("controller.listener.names", name); err != nil {
			return err
		}
	}
	l.protocols, l.node.ToControllers = protocols, ListenerRef{Protocol: plaintext}
	if len(controllerNames) > 0 {
		l.node.ToControllers = ListenerRef{controllerNames[0], protocols[controllerNames[0]]}
	}
	for i := range l.node.Listeners {
		listener := &l.node.Listeners[i]
		if err := check("listeners", listener.Name); err != nil {
			return err
		}
		listener.Protocol, listener.Controller = protocols[listener.Name], slices.Contains(controllerNames, listener.Name)
	}
	return nil
}

func (l *loader) advertise() error {
	const key = "advertised.listeners"
	stated, err := l.parseListeners(key)
	if err != nil {
		return err
	}
	for _, listener := range stated {
		if indexOf(l.node.Listeners, listener.Name) < 0 {
			return l.errorf(key, "%s is not among listeners", listener.Name)
		}
		if isWildcard(listener.Host) {
			return l.errorf(key, "no client can connect to %s; give a host name or an address", listener.Host)
		}
	}
	first := slices.IndexFunc(l.node.Listeners, func(l Listener) bool { return l.Controller })
	for at, listener := range l.node.Listeners {
		if i := indexOf(stated, listener.Name); i >= 0 {
			listener.Host, listener.Port = stated[i].Host, stated[i].Port
		} else if address := l.ownVoterAddress(); at == first && address != "" {
			listener.Host, listener.Port, _ = splitAddress(address)
		}
		if listener.Host == "" || isWildcard(listener.Host) {
			if listener.Host, err = os.Hostname(); err != nil {
				return fmt.Errorf("%s must be set, since this machine's name is unknown: %w", key, err)
			}
		}
		l.node.Advertised = append(l.node.Advertised, listener)
	}
	return nil
}

func indexOf(listeners []Listener, name string) int {
	return slices.IndexFunc(listeners, func(l Listener) bool { return l.Name == name })
}

func splitAddress(address string) (host string, port int, ok bool) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil || host != "" && !isWord(host, "_-.:%") {
		return "", 0, false
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	return host, int(number), err == nil
}

func isDialable(address string) bool {
	host, _, ok := splitAddress(address)
	return ok && host != ""
}

func isWildcard(host string) bool { return net.ParseIP(host).IsUnspecified() }

// isWord reports whether text is made of letters, digits and the given marks.
func isWord(text, marks string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(marks, r)
	})
}
