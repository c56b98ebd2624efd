package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// ToControllers reports whether the client was given controllers, not brokers.
func (c *Client) ToControllers() bool { return c.settings.toControllers }

// DescribeCluster asks for the brokers, the fenced ones too, or of a controller for the controllers.
func (c *Client) DescribeCluster(ctx context.Context) (*kmsg.DescribeClusterResponse, error) {
	req := kmsg.NewPtrDescribeClusterRequest()
	if req.IncludeFencedBrokers = !c.ToControllers(); c.ToControllers() {
		req.EndpointType = 2
	}
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	return resp, Refusal(resp.ErrorCode, resp.ErrorMessage)
}

// findActive has requests go to the controller that seed calls active, or with none, to seed.
func (c *Client) findActive(ctx context.Context, seed *kgo.Broker) error {
	c.only = seed
	described, err := c.DescribeCluster(ctx)
	if err != nil || described.ControllerID < 0 || len(described.Brokers) < 2 {
		return err
	}
	return c.turnTo(ctx, described, described.ControllerID)
}

func (c *Client) turnTo(ctx context.Context, described *kmsg.DescribeClusterResponse, id int32) error {
	i := slices.IndexFunc(described.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == id })
	if i < 0 {
		return fmt.Errorf("the cluster has no running node %d", id)
	}
	return c.TurnToNode(ctx, described.Brokers[i])
}

// TurnTo has all further requests go to one broker or controller, and Versions describe it.
func (c *Client) TurnTo(ctx context.Context, id int32) error {
	described, err := c.DescribeCluster(ctx)
	if err != nil {
		return err
	}
	return c.turnTo(ctx, described, id)
}

// TurnToNode is TurnTo for a node that has been described.
func (c *Client) TurnToNode(ctx context.Context, node kmsg.DescribeClusterResponseBroker) error {
	address := protocol.Address(node.Host, node.Port)
	// The first seeds stay, so that WhileNotActive has them to ask.
	if err := c.UpdateSeedBrokers(append(slices.Clone(c.seeds), address)...); err != nil {
		return err
	}
	g, err := c.settings.greet(ctx, c.SeedBrokers()[len(c.seeds)], address)
	if c.only = g.seed; err == nil {
		c.Versions = g.versions
	}
	return err
}

// electionPatience is how long a client of controllers waits for one to be active.
const electionPatience = 5 * time.Second

// WhileNotActive calls ask, and again with the next active controller if the last no longer was.
func (c *Client) WhileNotActive(ctx context.Context, ask func() error) error {
	err := ask()
	for deadline := time.Now().Add(electionPatience); c.ToControllers() && errors.Is(err, kerr.NotController); {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return errors.New("no controller is active; a majority of them must be running")
		}
		if time.Sleep(50 * time.Millisecond); c.bootstrap(ctx) == nil {
			err = ask()
		}
	}
	return err
}
