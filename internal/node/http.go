package node

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/klamm-io/klamm/internal/console"
	"github.com/klamm-io/klamm/internal/metadata"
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
	if n.config.Resolve(nil, nil).IsSet("http.listener") {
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
	if n.httpSocket == nil || n.httpSocket.Addr().(*net.TCPAddr).IP.IsLoopback() || n.config.Resolve(nil, nil).String("http.console") == "off" {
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

// Seeds returns this broker's inter-broker address or, on a node that is only a controller, those of the live brokers.
func (n *Node) Seeds() (addresses []string) {
	if n.broker != nil {
		return []string{n.InterBrokerAddress()}
	}
	for b := range n.controller.Image().Brokers() {
		if endpoint, ok := b.Endpoint(b.InterBrokerListener); ok && !b.Fenced {
			addresses = append(addresses, endpoint.Address())
		}
	}
	return addresses
}
