package api

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// door holds a service's listeners to the limits on connections.
type door struct {
	*Service
	maxIdle time.Duration
	// descriptors is how many connections the process can afford, whatever the settings say.
	descriptors int

	mu         sync.Mutex
	rules      *doorRules
	count      int
	byListener map[string]int
	byAddress  map[netip.Addr]int
}

// doorRules is the settings, as a door reads them. It is immutable.
type doorRules struct {
	settings   *config.Values
	overrides  map[netip.Addr]int
	all        crowdRule
	byListener map[string]crowdRule
	// spared is the inter-broker listener, if clients have another. Only its own rule holds for it.
	spared string
}

type crowdRule struct {
	most int
	pace *auth.Meter // of new connections
}

// Door returns what admits connections to the service's listeners. A controller's knows no limit but the descriptors,
// so that a setting meant for clients cannot cost the quorum.
func (s *Service) Door(descriptors int) wire.Door {
	return &door{
		Service: s, descriptors: descriptors, maxIdle: s.Node.Static().Duration("connections.max.idle.ms"),
		byListener: map[string]int{}, byAddress: map[netip.Addr]int{},
	}
}

func (d *door) MaxIdle() time.Duration { return d.maxIdle }

func (d *door) Admit(ctx context.Context, listener string, peer netip.Addr) (leave func(), err error) {
	var rules *doorRules
	if d.role == BrokerRole {
		rules = d.currentRules(ctx)
	}
	if err := d.enter(rules, listener, peer); err != nil {
		return nil, err
	}
	if rules != nil {
		rules.keepPace(ctx, listener)
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.add(listener, peer, -1)
	}, nil
}

func (d *door) enter(rules *doorRules, listener string, peer netip.Addr) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.count >= d.descriptors {
		return fmt.Errorf("the node has the %d connections that its limit of open files allows", d.descriptors)
	}
	if rules != nil {
		if err := d.check(rules, listener, peer); err != nil {
			return err
		}
	}
	d.add(listener, peer, +1)
	return nil
}

func (d *door) add(listener string, peer netip.Addr, n int) {
	d.count += n
	d.byListener[listener] += n
	if d.byAddress[peer] += n; d.byAddress[peer] == 0 {
		delete(d.byAddress, peer)
	}
}

func (d *door) check(rules *doorRules, listener string, peer netip.Addr) error {
	perAddress, ok := rules.overrides[peer]
	if !ok {
		perAddress = rules.settings.Int("max.connections.per.ip")
	}
	now := time.Now()
	switch pace := d.quotas.OfAddress(d.image(), peer, now); {
	case d.byAddress[peer] >= perAddress:
		return fmt.Errorf("its address has the %d connections that max.connections.per.ip or its overrides allow", perAddress)
	case d.byListener[listener] >= rules.byListener[listener].most:
		return fmt.Errorf("listener %s has the %d connections that its max.connections allows", listener, rules.byListener[listener].most)
	case d.count >= rules.all.most && listener != rules.spared:
		return fmt.Errorf("the broker has the %d connections that max.connections allows", rules.all.most)
	case !pace.Allows(1, now):
		return fmt.Errorf("its address is past its quota %s", metadata.ConnectionCreationRate)
	default:
		pace.Charge(1, now)
		return nil
	}
}

// keepPace holds up the listener for as long as max.connection.creation.rate asks.
func (r *doorRules) keepPace(ctx context.Context, listener string) {
	now := time.Now()
	debt := r.byListener[listener].pace.Charge(1, now)
	if listener != r.spared {
		debt = max(debt, r.all.pace.Charge(1, now))
	}
	if debt > 0 {
		flow.Pause(ctx, min(debt, time.Second)) // a rate of 0 must not keep the listener from seeing the next setting
	}
}

func (d *door) currentRules(ctx context.Context) *doorRules {
	d.mu.Lock()
	rules, settings := d.rules, d.settings()
	d.mu.Unlock()
	if rules != nil && rules.settings == settings {
		return rules
	}
	rules = &doorRules{settings: settings, overrides: d.resolveOverrides(ctx, settings), byListener: map[string]crowdRule{}}
	rules.all = d.crowdRule(settings.Int)
	for _, l := range d.Node.Listeners {
		if !l.Controller {
			rules.byListener[l.Name] = d.crowdRule(func(name string) int { return settings.ListenerLimit(l.Name, name) })
		}
	}
	if len(rules.byListener) > 1 {
		rules.spared = d.Node.InterBrokerListener
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rules = rules
	return rules
}

func (d *door) crowdRule(limit func(name string) int) crowdRule {
	rule := crowdRule{most: limit("max.connections")}
	if rate := limit("max.connection.creation.rate"); rate < math.MaxInt32 {
		rule.pace = auth.NewMeter(float64(rate), d.quotas.burst, time.Now())
	}
	return rule
}

func (d *door) resolveOverrides(ctx context.Context, settings *config.Values) map[netip.Addr]int {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	overrides := map[netip.Addr]int{}
	for host, most := range settings.ConnectionOverrides() {
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			d.Logger.Warn("a host in max.connections.per.ip.overrides has no address, and is left out", "host", host, "error", err)
		}
		for _, address := range addresses {
			overrides[address.Unmap().WithZone("")] = most
		}
	}
	return overrides
}
