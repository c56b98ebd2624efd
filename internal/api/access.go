package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/cluster"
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

// onCluster refuses the whole request to a caller who may not do that to the cluster. Kafka's requests need a case
// in failed for it; a private one gets cluster.Refusal.
func onCluster(operation kmsg.ACLOperation) access { return access{cluster: operation} }

// may reports whether the caller may do something, and logs it if not.
func (c *conn) may(operation kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) bool {
	if c.permits(operation, resource, name) {
		return true
	}
	c.Logger.Info("denied", "principal", c.caller.Principal, "host", c.caller.Host, "request", c.route.name(),
		"operation", operation.String(), "resource", resource.String(), "name", name)
	return false
}

// permits is may for a question that is no denial, as when a list is filtered.
func (c *conn) permits(operation kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) bool {
	return c.Authorizer == nil || c.Authorizer.Allows(c.image(), c.caller, auth.Action{Operation: operation, Resource: resource, Name: name})
}

// serveAuthorized applies the part of a row's access that needs no look at the request.
func (c *conn) serveAuthorized(call *wire.Call) error {
	needs := c.route.access
	if needs.cluster == 0 || c.may(needs.cluster, theCluster, auth.ClusterName) {
		return c.route.serve(c, call)
	}
	refusal := protocol.Errorf(kerr.ClusterAuthorizationFailed, "%s needs the operation %s on the cluster.", c.caller.Principal, needs.cluster)
	if needs.hangsUp {
		return fmt.Errorf("%s is for nodes: %w", c.route.name(), refusal)
	}
	req, err := call.Decode()
	if err != nil {
		return err
	}
	if private, ok := req.(*wire.Private); ok {
		return call.Reply(cluster.Refusal(private, refusal))
	}
	resp := failed(req, refusal)
	resp.SetVersion(call.Version)
	return call.Reply(resp)
}

// guarded returns the answer to a request, as its row's guard lets it through.
func (c *conn) guarded(req kmsg.Request, answer func() kmsg.Response) kmsg.Response {
	if c.Authorizer == nil || c.route.access.guard == nil {
		return answer()
	}
	return c.route.access.guard(c, req, answer)
}
