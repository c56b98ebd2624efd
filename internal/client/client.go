package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Client is a franz-go client of a cluster that has answered.
type Client struct {
	*kgo.Client
	Versions *kmsg.ApiVersionsResponse // of the first node that answered
	Seed     *kgo.Broker               // that node
	// PairRole is the cluster's, as an Operator was told at the start. For any other client it is Primary.
	PairRole metadata.Role

	settings *settings
	seeds    []string // at first those of the settings
	notice   func(string)
	only     *kgo.Broker // if set, where every request goes: the active controller, or the node of Through or TurnTo
}

// AskVersions returns the requests that a node serves.
func AskVersions(ctx context.Context, node *kgo.Broker) (*kmsg.ApiVersionsResponse, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "klamm", "0"
	return req.RequestWith(ctx, node)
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

// Private returns a connection to one broker, for requests of Klamm's own. The caller closes it.
func (c *Client) Private(address string) *wire.Client {
	return wire.NewClient(c.settings.logIn, address, c.settings.clientID)
}

// Through returns a view of the client that sends every request to one broker, for when others may not answer.
func (c *Client) Through(broker *kgo.Broker) *Client {
	view := *c
	view.only = broker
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
	if c.only != nil {
		return c.only.Request(ctx, req)
	}
	resp, err := c.Client.Request(ctx, req)
	// Without a quorum nobody fences the dead, so Metadata goes on listing them, and franz-go may choose one.
	if _, wasNotSent := errors.AsType[*UnreachableError](err); wasNotSent && isForAnyBroker(req) {
		return c.Seed.Request(ctx, req)
	}
	return resp, err
}

func isForAnyBroker(req kmsg.Request) bool {
	var kinds []kmsg.ConfigResourceType
	switch req := req.(type) {
	case *kmsg.DescribeConfigsRequest:
		for _, resource := range req.Resources {
			kinds = append(kinds, resource.ResourceType)
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		for _, resource := range req.Resources {
			kinds = append(kinds, resource.ResourceType)
		}
	case *kmsg.MetadataRequest, *kmsg.DescribeClusterRequest, *kmsg.DescribeTopicPartitionsRequest, *kmsg.DescribeQuorumRequest,
		*kmsg.DescribeACLsRequest, *kmsg.DescribeClientQuotasRequest, *kmsg.DescribeUserSCRAMCredentialsRequest, *kmsg.ListConfigResourcesRequest:
	default:
		return false
	}
	return !slices.Contains(kinds, kmsg.ConfigResourceTypeBroker) && !slices.Contains(kinds, kmsg.ConfigResourceTypeBrokerLogger)
}
