package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/replica"
)

// security is how a node's listeners know their peers, and how it proves itself to the other nodes.
type security struct {
	static *config.Values
	// replicas has the settings and the users of the moment, once a broker runs.
	replicas atomic.Pointer[replica.Set]

	authorizer               *auth.Authorizer // nil for none
	listeners                map[string]*auth.Listener
	toBrokers, toControllers auth.Dialer
}

// secure reads the stores and checks the security settings, before anything is bound or written.
func (n *Node) secure() (err error) {
	s := &n.security
	s.static, s.listeners = n.config.Static(), map[string]*auth.Listener{}
	if s.static.HasAuthorizer() {
		s.authorizer = &auth.Authorizer{SuperUsers: s.static.SuperUsers(), AllowsUnlisted: s.static.Bool("allow.everyone.if.no.acl.found")}
	}
	for _, l := range n.config.Listeners {
		users := s.brokerUser
		if l.Controller {
			users = n.controllerUser
		}
		s.listeners[l.Name], err = auth.NewListener(auth.ListenerOptions{
			Protocol: l.Protocol, Users: users, Logger: n.logger.With("listener", l.Name),
			Settings: func(mechanism string) auth.Settings {
				return settingsOf(s.values(), config.ListenerRef{Name: l.Name, Protocol: l.Protocol}, mechanism)
			},
		})
		if err != nil {
			return fmt.Errorf("listener %s: %w", l.Name, err)
		}
	}
	// A node that is alone dials nobody, and one that is only a controller dials brokers for the console alone.
	hasPeers := len(n.config.Voters)+len(n.config.Bootstrap) > 0 && (!n.config.IsController || len(n.config.Voters) != 1)
	if s.toControllers, err = n.dialer(n.config.ToControllers, "sasl.mechanism.controller.protocol"); err != nil && hasPeers {
		return err
	}
	if s.toBrokers, err = n.dialer(n.config.ToBrokers, "sasl.mechanism.inter.broker.protocol"); err != nil && hasPeers && n.config.IsBroker {
		return err
	}
	return nil
}

func (s *security) values() *config.Values {
	if replicas := s.replicas.Load(); replicas != nil {
		return replicas.Settings()
	}
	return s.static
}

func (s *security) brokerUser(name string) metadata.User {
	if replicas := s.replicas.Load(); replicas != nil {
		return replicas.Image().User(name)
	}
	return metadata.User{Name: name}
}

// settingsOf returns the settings of a listener, for one mechanism or for "".
func settingsOf(values *config.Values, l config.ListenerRef, mechanism string) auth.Settings {
	return func(key string) string {
		if key == "ssl.client.auth" && l.Protocol != "SSL" { // as in Kafka, a login and a certificate only if the listener itself asks
			text, _ := values.SetForListener(l.Name, "", key)
			return text
		}
		return values.OfListener(l.Name, mechanism, key)
	}
}

// dialer returns, with an error, a dialer that fails with it.
func (n *Node) dialer(to config.ListenerRef, mechanismKey string) (d auth.Dialer, err error) {
	s := &n.security
	defer func() {
		if err != nil {
			err = fmt.Errorf("to reach the other nodes' listener %s: %w", to.Name, err)
			d = auth.Dialer{Connect: func(context.Context, string) (net.Conn, error) { return nil, err }}
		}
	}()
	d.Connect = n.options.Dial
	if auth.UsesTLS(to.Protocol) {
		stores, err := auth.NewReloader(func() auth.Settings { return settingsOf(s.values(), to, "") }, auth.ClientTLS, n.logger.With("dialling", to.Name))
		if err != nil {
			return d, err
		}
		d.TLS = stores.Current
	}
	if auth.UsesSASL(to.Protocol) {
		mechanism := s.static.String(mechanismKey)
		if !slices.Contains(auth.Mechanisms, mechanism) {
			return d, fmt.Errorf("%s: is %s, and must be among %s", mechanismKey, mechanism, strings.Join(auth.Mechanisms, ", "))
		}
		if own := s.listeners[to.Name]; own != nil && !slices.Contains(own.Mechanisms, mechanism) {
			return d, fmt.Errorf("%s: %s is not among the listener's sasl.enabled.mechanisms", mechanismKey, mechanism)
		}
		d.Mechanism, err = auth.ClientMechanism(mechanism, settingsOf(s.static, to, mechanism))
	}
	return d, err
}

// checkTLS says why a broker could not load its stores if these were its settings.
func (n *Node) checkTLS(values *config.Values) error {
	var errs []error
	for _, l := range n.config.Listeners {
		if auth.UsesTLS(l.Protocol) {
			if _, err := auth.ServerTLS(settingsOf(values, config.ListenerRef{Name: l.Name, Protocol: l.Protocol}, "")); err != nil {
				errs = append(errs, fmt.Errorf("listener %s: %w", l.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// warnOfOpenListeners names the listeners that other machines can reach and use without saying who they are.
func (n *Node) warnOfOpenListeners() {
	for _, l := range n.listeners {
		if address := l.socket.Addr().(*net.TCPAddr); !address.IP.IsLoopback() && !n.security.listeners[l.advertised.Name].Authenticates() {
			n.logger.Warn("a listener beyond loopback does not authenticate its clients; use SASL or ssl.client.auth=required, or keep strangers off the network",
				"listener", l.advertised.Name, "address", address.String())
		}
	}
}
