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

func (c *conn) describeCluster(req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp, image := kmsg.NewPtrDescribeClusterResponse(), c.image()
	if err := checkEndpointType(req, brokerEndpointType); err != nil {
		return failed(req, err)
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

func (c *conn) describeControllers(req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if err := checkEndpointType(req, controllerEndpointType); err != nil {
		return failed(req, err)
	}
	resp.EndpointType, resp.ClusterID = controllerEndpointType, c.image().PublicClusterID()
	resp.ControllerID, resp.Brokers = c.Controller.Controllers()
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.authorizedOnCluster()
	}
	return resp
}

func checkEndpointType(req *kmsg.DescribeClusterRequest, served int8) error {
	owners, code := map[int8]string{brokerEndpointType: "broker", controllerEndpointType: "controller"}, kerr.MismatchedEndpointType
	switch {
	case req.EndpointType == served:
		return nil
	case owners[req.EndpointType] == "":
		return protocol.Errorf(kerr.UnsupportedEndpointType, "Endpoint type %d is unknown.", req.EndpointType)
	case req.Version == 0:
		code = kerr.InvalidRequest
	}
	return protocol.Errorf(code, "This is a %s's listener, and the request is for a %s's.", owners[served], owners[req.EndpointType])
}
