package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// quietWait is how long Connect waits before it says what it is waiting for.
const quietWait = 3 * time.Second

// Connect returns a client once a bootstrap server has answered and an advertised address has taken a connection.
// Otherwise it fails at once, or after default.api.timeout.ms if that is set. Warnings go to notice, from any goroutine.
//
// The client is an admin client whatever the role. Open gives the producer or consumer.
func Connect(ctx context.Context, role Role, properties Properties, notice func(string)) (*Client, error) {
	s, err := translate(role, properties, notice)
	if err != nil {
		return nil, err
	}
	if len(s.seeds) == 0 {
		return nil, errNoServer
	}
	c := &Client{settings: s, seeds: s.seeds, notice: notice}
	if c.Client, err = kgo.NewClient(append(slices.Clone(s.options), kgo.Dialer(s.dial), kgo.WithHooks(&s.heard), ForgetDeadBrokers())...); err != nil {
		return nil, err
	}
	servers := strings.Join(s.seeds, ", ")
	waiting := time.AfterFunc(quietWait, func() { notice("waiting for an answer from " + servers) })
	defer waiting.Stop()
	if err := s.persist(ctx, c.bootstrap); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

var errNoServer = errors.New("no server to connect to: set bootstrap.servers")

// persist tries to reach a cluster until that works or the patience is over.
func (s *settings) persist(ctx context.Context, try func(context.Context) error) error {
	for deadline := time.Now().Add(s.patience); ; {
		if err := try(ctx); err == nil || time.Now().After(deadline) || !flow.Pause(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// ToSeed returns a connection, for requests of Klamm's own, to the first bootstrap server that takes one. It asks for
// no Metadata, which on a standby names the brokers of its primary.
func ToSeed(properties Properties, notice func(string)) (*wire.Client, error) {
	s, err := translate(Admin, properties, notice)
	if err != nil {
		return nil, err
	}
	if len(s.seeds) == 0 {
		return nil, errNoServer
	}
	return wire.NewClient(func(ctx context.Context, _ string) (conn net.Conn, err error) {
		err = s.persist(ctx, func(ctx context.Context) (first error) {
			for _, address := range s.seeds {
				if conn, err = s.logIn(ctx, address); err == nil {
					return nil
				}
				first = cmp.Or(first, err)
			}
			return first
		})
		return conn, err
	}, strings.Join(s.seeds, ","), s.clientID), nil
}

// Within returns a client for a node's own use, whose dialer gives connections that need no TLS and no login. It asks
// the first seed that answers whatever any broker can tell. Open gives a producer.
func Within(ctx context.Context, seeds []string, dial wire.Dialer) (*Client, error) {
	var properties Properties
	properties.Set("bootstrap.servers", strings.Join(seeds, ","), "")
	properties.Set("client.id", "klamm-console", "")
	properties.Set("default.api.timeout.ms", "8000", "")
	s, err := translate(Producer, properties, func(string) {})
	if err != nil {
		return nil, err
	}
	if s.within = dial; len(seeds) == 0 {
		return nil, errors.New("no broker is running")
	}
	c := &Client{settings: s, seeds: s.seeds, notice: func(string) {}}
	// It lives too briefly to need ForgetDeadBrokers, whose refresh can hand a request the broker that has just failed it.
	if c.Client, err = kgo.NewClient(append(slices.Clone(s.options), kgo.Dialer(s.dial))...); err != nil {
		return nil, err
	}
	// One at a time: a login that is broken off would be logged by its broker.
	for _, c.Seed = range c.SeedBrokers() {
		if c.Versions, err = AskVersions(ctx, c.Seed); err == nil {
			return c.Through(c.Seed), nil
		}
	}
	c.Close()
	return nil, err
}

// greeting is what a bootstrap server answered.
type greeting struct {
	seed     *kgo.Broker
	address  string
	versions *kmsg.ApiVersionsResponse
	brokers  []string // their advertised addresses
	// side is nil unless the client is an Operator, and the cluster one of a pair.
	side *metadata.Side
}

func (c *Client) bootstrap(ctx context.Context) error {
	s, seeds := c.settings, c.SeedBrokers()[:len(c.seeds)]
	g, err := firstOf(ctx, len(seeds), func(ctx context.Context, i int) (greeting, error) { return s.greet(ctx, seeds[i], c.seeds[i]) })
	if err != nil {
		return err
	}
	if g.side != nil {
		if g, err = c.chooseSide(ctx, g); err != nil {
			return err
		}
		return c.keepTo(ctx, g.address)
	}
	if c.Versions, c.Seed = g.versions, g.seed; s.toControllers {
		return c.findActive(ctx, g.seed)
	}
	if len(g.brokers) == 0 {
		return errors.New("the cluster has no broker that is ready; start one, or wait for it")
	}
	reached, err := firstOf(ctx, len(g.brokers), func(ctx context.Context, i int) (string, error) {
		conn, err := s.dial(ctx, "tcp", g.brokers[i])
		if err == nil {
			conn.Close()
		}
		return g.brokers[i], err
	})
	if err != nil || c.Serves(kmsg.Produce) {
		return err
	}
	// A controller answered in ZooKeeper's place. It only points to the brokers.
	s.options = append(s.options, kgo.SeedBrokers(g.brokers...))
	return c.keepTo(ctx, reached)
}

// keepTo makes one broker the only bootstrap server, so that no other can answer for another cluster.
func (c *Client) keepTo(ctx context.Context, address string) error {
	c.seeds = []string{address}
	if err := c.UpdateSeedBrokers(address); err != nil {
		return err
	}
	g, err := c.settings.greet(ctx, c.SeedBrokers()[0], address)
	if c.Versions, c.Seed = g.versions, g.seed; g.side != nil {
		c.PairRole = g.side.Role
	}
	return err
}

func (s *settings) greet(ctx context.Context, seed *kgo.Broker, address string) (g greeting, err error) {
	g.seed, g.address = seed, address
	if g.versions, err = AskVersions(ctx, seed); err != nil {
		return g, s.explainSilence(ctx, address, err)
	}
	if s.toControllers {
		if (&Client{Versions: g.versions}).Serves(kmsg.Produce) {
			return g, fmt.Errorf("%s is a broker, not a controller; give it as --bootstrap-server", address)
		}
		return g, nil
	}
	if !(&Client{Versions: g.versions}).Serves(kmsg.Metadata) {
		return g, fmt.Errorf("%s is a controller, not a broker; give the address of a broker's listener", address)
	}
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := req.RequestWith(ctx, seed)
	if err != nil {
		return g, s.explainRejection(address, err)
	}
	for _, broker := range resp.Brokers {
		g.brokers = append(g.brokers, protocol.Address(broker.Host, broker.Port))
	}
	if side, isPaired := protocol.LinkTagOf(&resp.UnknownTags); isPaired {
		err = wire.DecodeCBOR(side, &g.side)
	}
	return g, err
}

// firstOf makes n attempts at once, and returns the first success or else the error of attempt 0.
func firstOf[T any](ctx context.Context, n int, attempt func(context.Context, int) (T, error)) (value T, err error) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	values, errs, done := make([]T, n), make([]error, n), make(chan int, n)
	for i := range n {
		attempts.Go(func() {
			values[i], errs[i] = attempt(ctx, i)
			done <- i
		})
	}
	for range n {
		if i := <-done; errs[i] == nil {
			return values[i], nil
		}
	}
	return value, errs[0]
}
