package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Admin tools and MirrorMaker ask about ACLs whether or not there is an authorizer, and learn from this error that
// there is none.
var errNoAuthorizer = protocol.Errorf(kerr.SecurityDisabled, "No authorizer is configured.")

// ifAuthorizing serves a request about ACLs only where they have an effect.
func ifAuthorizing(serve handler) handler {
	refuse := decoded(func(_ *conn, req kmsg.Request) kmsg.Response { return failed(req, errNoAuthorizer) })
	return func(c *conn, call *wire.Call) error {
		if c.Authorizer == nil {
			return refuse(c, call)
		}
		return serve(c, call)
	}
}

func (c *conn) describeACLs(req *kmsg.DescribeACLsRequest) kmsg.Response {
	filter := auth.Filter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	if err := auth.CheckFilter(filter); err != nil {
		return failed(req, err)
	}
	resp := kmsg.NewPtrDescribeACLsResponse()
	var last metadata.Pattern
	for acl := range auth.Select(c.image(), filter) {
		if acl.Pattern != last {
			last = acl.Pattern
			resp.Resources = append(resp.Resources,
				kmsg.DescribeACLsResponseResource{ResourceType: last.Resource, ResourceName: last.Name, ResourcePatternType: last.Type})
		}
		resource := &resp.Resources[len(resp.Resources)-1]
		resource.ACLs = append(resource.ACLs,
			kmsg.DescribeACLsResponseResourceACL{Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission})
	}
	return resp
}
