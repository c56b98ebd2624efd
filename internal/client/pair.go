package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds how an Operator chooses between the two clusters of a pair, since its bootstrap servers may be of
// both, as a client's are.

// seedPatience is how long it waits to hear them all.
const seedPatience = 3 * time.Second

// chooseSide returns a server of the primary, or of the only cluster that was named. It never takes a standby for want
// of a primary: a backup or an election that was meant for one must not reach the other.
func (c *Client) chooseSide(ctx context.Context, first greeting) (greeting, error) {
	hearing, cancel := context.WithTimeout(ctx, seedPatience)
	defer cancel()
	seeds := c.SeedBrokers()
	heard, errs := make([]greeting, len(c.seeds)), make([]error, len(c.seeds))
	flow.InParallel(len(c.seeds), c.seeds, func(i int, address string) {
		if heard[i] = first; address != first.address {
			heard[i], errs[i] = c.settings.greet(hearing, seeds[i], address)
		}
	})
	for i, other := range heard {
		if errs[i] == nil && (other.side == nil || other.side.ClusterID != first.side.ClusterID) {
			return primaryOf(first, other)
		}
	}
	if first.side.Role == metadata.Primary {
		return first, nil
	}
	for i, address := range c.seeds {
		if errs[i] != nil && !first.hasBrokerAt(ctx, address) {
			return first, fmt.Errorf("%s may be the primary, and does not answer: %w. The cluster at %s is %s; to work on that, name only its brokers",
				address, errs[i], first.address, first.side.Role)
		}
	}
	return first, nil
}

// primaryOf goes by generation, since a primary that was cut off may not have heard of a failover.
func primaryOf(a, b greeting) (greeting, error) {
	if b.side == nil {
		return a, fmt.Errorf("%s and %s are of different clusters; name the brokers of one", a.address, b.address)
	}
	if b.side.Generation > a.side.Generation || b.side.Generation == a.side.Generation && b.side.Role == metadata.Primary {
		a, b = b, a
	}
	if a.side.Role != metadata.Primary || b.side.Role == metadata.FailingOver && b.side.Generation == a.side.Generation {
		return a, fmt.Errorf("the cluster at %s is %s, and that at %s is %s; wait until one has taken over, or name the brokers of one",
			a.address, a.side.Role, b.address, b.side.Role)
	}
	return a, nil
}

// hasBrokerAt reports whether an address is of the cluster that answered, though that broker may be down.
func (g greeting) hasBrokerAt(ctx context.Context, address string) bool {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeFencedBrokers = true
	resp, err := req.RequestWith(ctx, g.seed)
	return err == nil && slices.ContainsFunc(resp.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool {
		return protocol.Address(b.Host, b.Port) == address
	})
}
