package api

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// The operations and the types of resource, as the table and the guards name them.
const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite

	aTopic       = kmsg.ACLResourceTypeTopic
	aGroup       = kmsg.ACLResourceTypeGroup
	aTransaction = kmsg.ACLResourceTypeTransactionalId
	theCluster   = kmsg.ACLResourceTypeCluster
)

// access is the table's column that says who may make a request.
type access struct {
	beforeLogin bool
	// cluster is the operation on the cluster without which the whole request is refused, or zero.
	cluster kmsg.ACLOperation
	// hangsUp refuses by closing the connection, for a request whose reply has no place for an error.
	hangsUp bool
	guard   guard
}

// guard stands between a decoded request and its answer, where there is an authorizer. It takes out of the request
// what the caller may not do, adds the refusals to the reply, and takes out of that what the caller may not see.
type guard func(c *conn, req kmsg.Request, answer func() kmsg.Response) kmsg.Response

var (
	// anyone may ask, even before a login.
	anyone = access{beforeLogin: true}
	// anyUser may ask: the reply shows nothing that ACLs cover.
	anyUser = access{}
	// inHandler is for a handler that asks conn.may itself, such as those of the hot path.
	inHandler = access{}
	// nodesOnly is for the private requests between nodes.
	nodesOnly = access{cluster: opClusterAction, hangsUp: true}
)

// onCluster refuses the whole request to a caller who may not do that to the cluster. The request needs a case
// in failed.
func onCluster(operation kmsg.ACLOperation) access { return access{cluster: operation} }

// may reports whether the caller may do something, and logs it if not.
func (c *conn) may(operation kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) bool {
	if c.permits(operation, resource, name) {
		return true
	}
	if c.denials.admits(c.caller.Principal+" from "+c.caller.Host, time.Now()) {
		c.Logger.Info("denied", "principal", c.caller.Principal, "host", c.caller.Host, "request", c.route.name(),
			"operation", operation.String(), "resource", resource.String(), "name", fmt.Sprintf("%.300s", name))
	}
	return false
}

// permits is may for a question that is no denial, as when a list is filtered.
func (c *conn) permits(operation kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) bool {
	switch {
	case c.Authorizer == nil:
		return true
	case !c.hasACLs():
		return c.Authorizer.IsSuper(c.caller)
	}
	return c.Authorizer.Allows(c.image(), c.caller, auth.Action{Operation: operation, Resource: resource, Name: name})
}

// hasACLs is false while a controller, which must listen to find its quorum, has yet to load the metadata. A broker
// does not listen until it has.
func (s *Service) hasACLs() bool { return s.role == BrokerRole || s.Controller.IsLoaded() }

// authorizedOf returns those of a bit set of operations that the caller may perform.
func (c *conn) authorizedOf(operations int32, resource kmsg.ACLResourceType, name string) int32 {
	if c.Authorizer == nil || operations == operationsNotAsked {
		return operations
	}
	for operation := opRead; operations>>operation > 0; operation++ {
		if !c.permits(operation, resource, name) {
			operations &^= 1 << operation
		}
	}
	return operations
}

// authorizedOnCluster is authorizedOf for the cluster, which tells nothing to a caller who may not describe it.
func (c *conn) authorizedOnCluster() int32 {
	if !c.permits(opDescribe, theCluster, auth.ClusterName) {
		return 0
	}
	return c.authorizedOf(clusterOperations, theCluster, auth.ClusterName)
}

// serveAuthorized applies the part of a row's access that needs no look at the request.
func (c *conn) serveAuthorized(call *wire.Call) error {
	needs := c.route.access
	if needs.cluster == 0 || c.may(needs.cluster, theCluster, auth.ClusterName) {
		return c.route.serve(c, call)
	}
	refusal := protocol.Errorf(kerr.ClusterAuthorizationFailed, "%s needs the operation %s on the cluster.", c.caller.Principal, needs.cluster)
	if !c.hasACLs() {
		refusal = protocol.Errorf(kerr.ClusterAuthorizationFailed, "%s is not in super.users, and this controller has yet to load the ACLs.", c.caller.Principal)
	}
	if needs.hangsUp {
		return fmt.Errorf("%s is for nodes: %w", c.route.name(), refusal)
	}
	req, err := call.Decode()
	if err != nil {
		return err
	}
	return c.reply(call, failed(req, refusal))
}

// guarded returns the answer to a request, as its row's guard lets it through.
func (c *conn) guarded(req kmsg.Request, answer func() kmsg.Response) kmsg.Response {
	if c.Authorizer == nil || c.route.access.guard == nil {
		return answer()
	}
	return c.route.access.guard(c, req, answer)
}

// Gate is the active controller's own check of a request that a broker has forwarded for a caller. That broker has
// made the same one, unless its settings differ.
func (s *Service) Gate(caller auth.Caller, req kmsg.Request, answer func() kmsg.Response) kmsg.Response {
	c := &conn{Service: s, caller: caller, route: s.routes[req.Key()]}
	if c.route == nil {
		c.route = &route{endpoint: endpoint{key: kmsg.Key(req.Key()), access: onCluster(opAlter)}}
	}
	if needs := c.route.access.cluster; needs != 0 && !c.may(needs, theCluster, auth.ClusterName) {
		return failed(req, errClusterDenied)
	}
	return c.guarded(req, answer)
}

// The operations that a caller may perform, as bit sets. With no authorizer they are all that apply.
const (
	operationsNotAsked = math.MinInt32

	sharedOperations  = 1<<opDescribe | 1<<opDescribeConfigs | 1<<opAlterConfigs
	groupOperations   = sharedOperations | 1<<opRead | 1<<opDelete
	topicOperations   = groupOperations | 1<<opWrite | 1<<opCreate | 1<<opAlter
	clusterOperations = sharedOperations | 1<<opCreate | 1<<opAlter | 1<<opClusterAction | 1<<opIdempotentWrite
)
