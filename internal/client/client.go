package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Client is a franz-go client of a cluster that has answered.
type Client struct {
	*kgo.Client
	Versions *kmsg.ApiVersionsResponse // of the first node that answered
	Seed     *kgo.Broker               // that node

	settings   *settings
	notice     func(string)
	controller *kgo.Broker // where every request goes, when bootstrap.controllers is set: the active one, if any is
}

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
		return nil, errors.New("no server to connect to: set bootstrap.servers")
	}
	c := &Client{settings: s, notice: notice}
	if c.Client, err = kgo.NewClient(append(slices.Clone(s.options), kgo.Dialer(s.dial), kgo.WithHooks(&s.heard), ForgetDeadBrokers())...); err != nil {
		return nil, err
	}
	servers := strings.Join(s.seeds, ", ")
	waiting := time.AfterFunc(quietWait, func() { notice("waiting for an answer from " + servers) })
	defer waiting.Stop()
	for deadline := time.Now().Add(s.patience); ; {
		if err = c.bootstrap(ctx); err == nil {
			return c, nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			c.Close()
			return nil, err
		}
		time.Sleep(100 * time.Millisecond)
	}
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
	c := &Client{settings: s, notice: func(string) {}}
	// It lives too briefly to need ForgetDeadBrokers, whose refresh can hand a request the broker that has just failed it.
	if c.Client, err = kgo.NewClient(append(slices.Clone(s.options), kgo.Dialer(s.dial))...); err != nil {
		return nil, err
	}
	// One at a time: a login that is broken off would be logged by its broker.
	for _, c.Seed = range c.SeedBrokers() {
		if c.Versions, err = versionsRequest().RequestWith(ctx, c.Seed); err == nil {
			return c.Through(c.Seed), nil
		}
	}
	c.Close()
	return nil, err
}

func versionsRequest() *kmsg.ApiVersionsRequest {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "klamm", "0"
	return req
}

// Open returns a new franz-go client in the role given to Connect, with more options. It gives notice of each broker
// that it cannot reach, since it goes on trying.
func (c *Client) Open(options ...kgo.Opt) (*kgo.Client, error) {
	s := c.settings
	s.opening.Lock()
	defer s.opening.Unlock()
	// Connect has shown that the login works, so a connection that closes early is of a broker that has died.
	own := []kgo.Opt{kgo.Dialer(s.dial), kgo.WithHooks(&outages{notice: c.notice}), ForgetDeadBrokers(), kgo.AlwaysRetryEOF()}
	return kgo.NewClient(slices.Concat(s.options, s.roleOptions, own, options)...)
}

// Dial opens a connection as the client would, for a wire.Client that sends a request of Klamm's own.
func (c *Client) Dial(ctx context.Context, address string) (net.Conn, error) {
	d := auth.Dialer{Mechanism: c.settings.security.mechanism, Connect: func(ctx context.Context, address string) (net.Conn, error) {
		return c.settings.dial(ctx, "tcp", address)
	}}
	return d.Dial(ctx, address)
}

// Through returns a view of the client that sends every request to one broker, for when others may not answer.
func (c *Client) Through(broker *kgo.Broker) *Client {
	view := *c
	view.controller = broker
	return &view
}

// Serves reports whether the cluster knows a request.
func (c *Client) Serves(key kmsg.Key) bool { return c.MaxVersion(key) >= 0 }

// MaxVersion returns the newest version of a request that the cluster serves, or -1.
func (c *Client) MaxVersion(key kmsg.Key) int16 {
	for _, served := range c.Versions.ApiKeys {
		if served.ApiKey == key.Int16() {
			return served.MaxVersion
		}
	}
	return -1
}

// Require returns an error if the cluster does not know a request.
func (c *Client) Require(key kmsg.Key) error {
	if !c.Serves(key) {
		return fmt.Errorf("this cluster does not serve %s requests", key.Name())
	}
	return nil
}

// Request sends a request to the broker that it is for, or to the active controller.
func (c *Client) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if err := c.Require(kmsg.Key(req.Key())); err != nil {
		return nil, err
	}
	if c.ToControllers() && req.Key() == kmsg.Metadata.Int16() {
		return nil, errors.New("a controller lists no topics or brokers; name one, or give --bootstrap-server")
	}
	if c.controller != nil {
		return c.controller.Request(ctx, req)
	}
	return c.Client.Request(ctx, req)
}

// greeting is what a bootstrap server answered.
type greeting struct {
	seed     *kgo.Broker
	versions *kmsg.ApiVersionsResponse
	brokers  []string // their advertised addresses
}

func (c *Client) bootstrap(ctx context.Context) error {
	s, seeds := c.settings, c.SeedBrokers()[:len(c.settings.seeds)]
	g, err := firstOf(ctx, len(seeds), func(ctx context.Context, i int) (greeting, error) { return s.greet(ctx, seeds[i], s.seeds[i]) })
	if err != nil {
		return err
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
	s.seeds = []string{reached}
	if err := c.UpdateSeedBrokers(reached); err != nil {
		return err
	}
	g, err = s.greet(ctx, c.SeedBrokers()[0], reached)
	c.Versions, c.Seed = g.versions, g.seed
	return err
}

func (s *settings) greet(ctx context.Context, seed *kgo.Broker, address string) (g greeting, err error) {
	g.seed = seed
	if g.versions, err = versionsRequest().RequestWith(ctx, seed); err != nil {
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
	metadata, err := req.RequestWith(ctx, seed)
	if err != nil {
		return g, s.explainRejection(address, err)
	}
	for _, broker := range metadata.Brokers {
		g.brokers = append(g.brokers, protocol.Address(broker.Host, broker.Port))
	}
	return g, nil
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

// Refusal returns nil for no error code, and otherwise an error in the broker's words that errors.Is matches to kerr's.
func Refusal(code int16, message *string) error {
	if code == 0 {
		return nil
	}
	r := &refusal{cause: kerr.TypedErrorForCode(code)}
	if r.message = r.cause.Description; message != nil && *message != "" {
		r.message = *message
	}
	return r
}

type refusal struct {
	cause   *kerr.Error
	message string
}

func (r *refusal) Error() string { return fmt.Sprintf("%s (%s)", r.message, r.cause.Message) }
func (r *refusal) Unwrap() error { return r.cause }
