package node

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/console"
)

// bindHTTP does without a port that nobody chose, since several nodes often share a machine.
func (n *Node) bindHTTP() (err error) {
	address := n.config.HTTP.Address
	if address == "" {
		return nil
	}
	if n.config.HTTP.IsTLS {
		if n.httpTLS, err = n.httpSecurity(); err != nil {
			return err
		}
	}
	if n.httpSocket, err = net.Listen("tcp", address); err == nil {
		return nil
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		err = errors.New("the port is taken; stop the program that has it, or set another in http.listener")
	}
	if n.config.Static().IsSet("http.listener") {
		return fmt.Errorf("http.listener cannot listen on %s: %w", address, explainBindError(err))
	}
	n.httpFailure = explainBindError(err)
	return nil
}

func (n *Node) serveHTTP() {
	if n.httpFailure != nil {
		n.logger.Warn("running without metrics and the console", "address", n.config.HTTP.Address, "cause", n.httpFailure)
	}
	if n.httpSocket == nil {
		return
	}
	n.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	n.metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "klamm_node_ready", Help: "1 while /readyz says so.", ConstLabels: prometheus.Labels{"node_id": strconv.Itoa(int(n.config.ID))},
	}, func() float64 {
		if n.NotReady() != nil {
			return 0
		}
		return 1
	}))
	n.httpServer = console.Serve(n.httpSocket, console.Options{Node: n, Config: n.config, TLS: n.httpTLS, Metrics: n.metrics, Logger: n.logger})
}

// warnOfOpenConsole is called once the node knows its cluster.
func (n *Node) warnOfOpenConsole() {
	if n.httpSocket == nil || n.httpSocket.Addr().(*net.TCPAddr).IP.IsLoopback() || n.config.Static().String("http.console") == "off" {
		return
	}
	switch address := n.httpSocket.Addr().String(); {
	case n.NeedsLogin() && n.httpTLS == nil:
		n.logger.Warn("the console takes passwords without TLS beyond loopback; begin http.listener with https://", "address", address)
	case !n.NeedsLogin() && (n.httpTLS == nil || !n.httpTLS.Authenticates()):
		n.logger.Warn("the console is open to whoever reaches it; for metrics alone, set http.console=off", "address", address)
	}
}

func (n *Node) closeHTTP() {
	if n.httpServer != nil {
		n.httpServer.Close()
	}
	if n.httpSocket != nil {
		n.httpSocket.Close()
	}
}

// URL returns where a browser on this machine finds the HTTP listener, or "" if there is none.
func (n *Node) URL() string {
	if n.httpSocket == nil {
		return ""
	}
	scheme := "http://"
	if n.config.HTTP.IsTLS {
		scheme = "https://"
	}
	host, _, _ := net.SplitHostPort(n.config.HTTP.Address)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(n.httpSocket.Addr().(*net.TCPAddr).Port))
}

// httpSecurity makes an HTTPS listener of the ssl. settings, under the listener name HTTP.
func (n *Node) httpSecurity() (*auth.Listener, error) {
	const name = config.HTTPListener
	l, err := auth.NewListener(auth.ListenerOptions{
		Protocol: "SSL", Logger: n.logger.With("listener", name),
		// With no protocol, the ssl.client.auth of all listeners does not apply, which would lock probes out.
		Settings: func(string) auth.Settings { return settingsOf(n.security.values(), config.ListenerRef{Name: name}, "") },
	})
	if err != nil {
		return nil, fmt.Errorf("http.listener: %w", err)
	}
	return l, nil
}
