package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// The kinds of endpoint that DescribeCluster asks about.
const (
	brokerEndpointType     = 1
	controllerEndpointType = 2
)

func (c *conn) describeCluster(req *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	resp, image := kmsg.NewPtrDescribeClusterResponse(), c.image()
	if req.EndpointType != brokerEndpointType {
		err := protocol.Errorf(kerr.UnsupportedEndpointType, "Endpoint type %d is unknown.", req.EndpointType)
		if req.EndpointType == controllerEndpointType {
			err = protocol.Errorf(kerr.MismatchedEndpointType, "This is a broker's listener, and the request is for a controller's.")
		}
		resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
		return resp
	}
	resp.ClusterID, resp.ControllerID = image.PublicClusterID(), c.adminBroker(image)
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.authorizedOnCluster()
	}
	for b := range image.Brokers() {
		endpoint, ok := b.Endpoint(c.Listener())
		if !ok || b.Fenced && !req.IncludeFencedBrokers {
			continue
		}
		described := kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port, IsFenced: b.Fenced}
		if b.Rack != "" {
			described.Rack = &b.Rack
		}
		resp.Brokers = append(resp.Brokers, described)
	}
	return resp
}
