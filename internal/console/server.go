// Package console is a node's HTTP listener: metrics, health and the web console. The console reaches the cluster
// only as a client, with its user's rights, so it decides nothing about who may do what.
package console

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
)

// Node is what the listener needs of its node.
type Node interface {
	// HasStarted reports whether the node has joined its cluster, whatever has become of it since.
	HasStarted() bool
	// NotReady says why the node does not serve, or returns nil.
	NotReady() error
	// NotCaughtUp says why it is too soon to restart the next node, or returns nil.
	NotCaughtUp() error
	// Seeds returns the addresses from which a client finds the brokers.
	Seeds() []string
	// BrokerAddress returns where clients reach this node, or "" if it is no broker.
	BrokerAddress() string
	// Role returns the cluster's role in a standby pair.
	Role() metadata.Role
	// DialAs connects to a broker with a caller's rights.
	DialAs(ctx context.Context, caller auth.Caller, address string) (net.Conn, error)

	NeedsLogin() bool
	CheckPassword(user, password string) bool
	User(name string) metadata.User
}

// Options configure a Server.
type Options struct {
	Node    Node
	Config  *config.Node
	TLS     *auth.Listener // nil for plain HTTP
	Metrics prometheus.Gatherer
	Logger  *slog.Logger
}

// Server answers on one listener.
type Server struct {
	http    *http.Server
	cancel  context.CancelFunc
	serving sync.WaitGroup
}

// Serve takes over the listener, and returns at once.
func Serve(listener net.Listener, options Options) *Server {
	settings := options.Config.Static()
	guarded := http.NewServeMux()
	if settings.String("http.console") != "off" {
		newSite(options, listener.Addr().(*net.TCPAddr).Port).route(guarded)
	}
	if settings.Bool("http.profiling") {
		guarded.HandleFunc("GET /debug/pprof/{name...}", serveProfile)
	}

	routes := http.NewServeMux()
	routes.Handle("/", guard(knownHosts(options.Config), guarded))
	routes.Handle("GET /metrics", promhttp.HandlerFor(options.Metrics, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(options.Logger.Handler(), slog.LevelError), ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8,
	}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.Handle("GET /readyz", probe(options.Node.NotReady))
	routes.Handle("GET /readyz/replicas", probe(options.Node.NotCaughtUp))

	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{cancel: cancel, http: &http.Server{
		Handler: routes, BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, socket)
		},
		ConnState:         (&connections{open: map[net.Conn]connection{}}).observe,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: maxProfileTime + time.Minute,
		IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 128 << 10,
		// What it logs is the fault of a peer, such as a probe that makes no TLS handshake.
		ErrorLog: slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug),
	}}
	if options.TLS != nil {
		listener = options.TLS.Wrap(listener)
	}
	s.serving.Go(func() { _ = s.http.Serve(listener) }) // it ends with Close
	return s
}

// Close ends the requests under way, and gives them a moment to return.
func (s *Server) Close() {
	s.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
	s.serving.Wait()
}

func probe(obstacle func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := obstacle(); err != nil {
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ready")
		}
	}
}
