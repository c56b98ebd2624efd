package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// ifActive serves an admin request on the controller's listener. Any but the active controller sends the client on.
func ifActive(c *conn, call *wire.Call) error {
	req, err := call.Decode()
	if err != nil {
		return err
	}
	var fault error
	resp := c.guarded(req, func() kmsg.Response {
		resp, err := c.Controller.Serve(c.Conn, req)
		if err == nil {
			return resp
		}
		if isStandbyRefusal(err) {
			return failed(req, err)
		}
		if !errors.Is(err, kerr.NotController) {
			fault = err
		}
		return failed(req, protocol.Errorf(kerr.NotController, "Controller %d is not the active one.", c.Node.ID))
	})
	if fault != nil {
		return fault
	}
	c.audit(req, resp)
	resp.SetVersion(call.Version)
	return call.Reply(resp)
}

// pointToBrokers is a controller's answer to Metadata, for the tools that are given it as their ZooKeeper. It names
// no topic, so a client asks a broker next.
func (c *conn) pointToBrokers(*kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp, image := kmsg.NewPtrMetadataResponse(), c.image()
	resp.ClusterID = new(image.PublicClusterID())
	for b := range image.Brokers() {
		if described, ok := replica.DescribeBroker(b, b.InterBrokerListener); ok {
			resp.Brokers = append(resp.Brokers, described)
			if resp.ControllerID < 0 {
				resp.ControllerID = b.ID
			}
		}
	}
	return resp
}

func (c *conn) describeControllers(req *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if req.EndpointType != controllerEndpointType {
		err := protocol.Errorf(kerr.UnsupportedEndpointType, "Endpoint type %d is unknown.", req.EndpointType)
		if req.EndpointType == brokerEndpointType {
			code := kerr.MismatchedEndpointType
			if req.Version == 0 {
				code = kerr.InvalidRequest
			}
			err = protocol.Errorf(code, "This is a controller's listener, and the request is for a broker's.")
		}
		resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
		return resp
	}
	resp.EndpointType, resp.ClusterID = controllerEndpointType, c.image().PublicClusterID()
	resp.ControllerID, resp.Brokers = c.Controller.Controllers()
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.authorizedOnCluster()
	}
	return resp
}
