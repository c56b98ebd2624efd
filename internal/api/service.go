// Package api turns Kafka's requests into calls on the parts of a node. table.go lists every request that is served.
package api

import (
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/link"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/monitor"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/upkeep"
	"github.com/klamm-io/klamm/internal/wire"
)

// Parts are the parts of a node that requests reach. Those of a role that it lacks are nil.
type Parts struct {
	Node   *config.Node
	Logger *slog.Logger
	// Authorizer is nil where everyone may do everything.
	Authorizer *auth.Authorizer
	Listeners  map[string]*auth.Listener // by name
	// CheckTLS says why the node could not load its stores with these settings.
	CheckTLS func(*config.Values) error

	Member       *cluster.Member
	Replicas     *replica.Set
	DataDirs     []*logdirs.Dir
	Links        *link.Links
	Upkeep       *upkeep.Upkeep
	Monitor      *monitor.Monitor
	Groups       *Groups
	Transactions *Transactions

	Controller *cluster.Controller
}

// Service answers the requests of one role's listeners.
type Service struct {
	Parts
	role   Role
	routes map[int16]*route
	listed []kmsg.ApiVersionsResponseApiKey

	quotas      *quotas // nil on a controller
	loginBudget *wire.Budget
	// maxWait bounds a wait that the peer can prolong, during which its connection does not count as idle.
	maxWait time.Duration

	denials, failedLogins *refusalLog
}

// route is a row of the table, as one service runs it.
type route struct {
	endpoint
	wire       wire.Route
	awaitsRoom bool
}

// NewService returns the service for the listeners of one role.
func NewService(role Role, parts Parts, registry prometheus.Registerer) *Service {
	s := &Service{Parts: parts, role: role, routes: map[int16]*route{}}
	settings := parts.Node.Static()
	budgetBytes := settings.Int64("queued.max.request.bytes")
	if budgetBytes <= 0 {
		budgetBytes = wire.DefaultBudgetBytes()
	}
	// Produce has a budget to itself, so that a flood of records cannot hold up the fetches that commit them.
	produceBudget, otherBudget := wire.NewBudget(budgetBytes), wire.NewBudget(budgetBytes)
	s.denials, s.failedLogins = &refusalLog{logger: s.Logger, message: "denied"}, &refusalLog{logger: s.Logger, message: "login failed"}
	s.maxWait = math.MaxInt32 * time.Millisecond
	if idle := settings.Duration("connections.max.idle.ms"); idle >= 0 {
		s.maxWait = min(max(idle, time.Second), s.maxWait)
	}
	s.loginBudget = wire.NewBudget(loginBudgetBytes)
	if role == BrokerRole {
		s.quotas = newQuotas(settings, registry)
	}
	meters := newMeters(role)

	for _, e := range endpoints(role) {
		r := &route{endpoint: e, awaitsRoom: e.hasLargeReply()}
		r.wire = wire.Route{MaxFrameBytes: e.maxFrameBytes, Budget: otherBudget}
		if e.key == kmsg.Produce {
			r.wire = wire.Route{MaxFrameBytes: settings.Int("socket.request.max.bytes"), Budget: produceBudget, Pipelined: true}
		} else if e.key < wire.FirstPrivateKey {
			r.wire.MaxFrameBytes = min(e.maxFrameBytes, settings.Int("socket.request.max.bytes"))
		}
		if e.key == kmsg.SASLAuthenticate {
			r.wire.MaxFrameBytes = min(r.wire.MaxFrameBytes, settings.Int("sasl.server.max.receive.size"))
		}
		if e.key != kmsg.AlterPartition { // one broker's failure can change the ISRs of all partitions
			r.wire.MaxElements = maxElements
		}
		r.wire.Observer = meters.add(&e)
		s.routes[e.key.Int16()] = r
		if e.key < wire.FirstPrivateKey {
			s.listed = append(s.listed,
				kmsg.ApiVersionsResponseApiKey{ApiKey: e.key.Int16(), MinVersion: e.minVersion, MaxVersion: e.maxVersion})
		}
	}
	registry.MustRegister(meters)
	return s
}

func (s *Service) image() *metadata.Image {
	if s.role == ControllerRole {
		return s.Controller.Image()
	}
	return s.Replicas.Image()
}

func (s *Service) settings() *config.Values {
	if s.role == ControllerRole {
		return s.Node.Resolve(s.image().ClusterConfig(), nil)
	}
	return s.Replicas.Settings()
}

// Accept returns the handler for a new connection.
func (s *Service) Accept(c *wire.Conn) wire.Handler {
	accepted := &conn{Service: s, Conn: c}
	if err := accepted.identify(); err != nil {
		return accepted.refusePeer(err)
	}
	return accepted
}

// conn is one connection's state. Only its own goroutine touches it.
type conn struct {
	*Service
	*wire.Conn
	caller auth.Caller
	// isLoggedIn is set once the caller is known: at once, on a listener without SASL.
	isLoggedIn   bool
	login        login
	usage        usage
	isLibrdkafka bool
	// isOperator is set once the client has called itself protocol.OperatorSoftware.
	isOperator bool

	// Of the request being served.
	route    *route
	clientID string

	veiled    veiledAssignment
	gathering *gathering // nil unless appends are postponed
}

func (c *conn) Route(key int16) (wire.Route, bool) {
	if r := c.routes[key]; r != nil && (c.isLoggedIn || r.access.beforeLogin) {
		route := r.wire
		if !c.isLoggedIn {
			route.Budget = c.loginBudget
		}
		return route, true
	}
	return wire.Route{}, false
}

func (c *conn) Serve(call *wire.Call) error {
	r := c.routes[call.Key]
	if call.Version < r.minVersion || call.Version > r.maxVersion {
		if r.key == kmsg.ApiVersions {
			return call.Reply(unsupportedAPIVersions(&r.endpoint))
		}
		return fmt.Errorf("%s is served from version %d to %d, not at %d", r.name(), r.minVersion, r.maxVersion, call.Version)
	}
	c.route, c.clientID = r, call.ClientID
	if c.login.listener != nil {
		if err := c.admit(); err != nil {
			return err
		}
	}
	if err := c.applyLimits(call); err != nil {
		return err
	}
	return c.serveAuthorized(call)
}
