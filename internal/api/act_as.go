package api

import (
	"context"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// actAsKey is the request by which a node hands a connection over to a user whose password it has checked.
const actAsKey = wire.FirstPrivateKey + 220

// actAs needs Alter on the cluster besides its row's ClusterAction, so it gives no more than a new ACL could.
func (c *conn) actAs(req *wire.Private) *wire.Private {
	if !c.may(opAlter, theCluster, auth.ClusterName) {
		return cluster.Refusal(req, protocol.Errorf(kerr.ClusterAuthorizationFailed, "%s needs the operation ALTER on the cluster.", c.caller.Principal))
	}
	var caller auth.Caller
	if err := wire.DecodeCBOR(req.Body, &caller); err != nil || caller.Principal != auth.Principal(caller.User()) {
		return cluster.Refusal(req, protocol.Errorf(kerr.InvalidRequest, "The request names no user."))
	}
	c.caller = caller
	return cluster.Refusal(req, nil)
}

// ActAs has the broker at the other end of a node's new connection take all that follows as the caller's. It closes
// the connection if it fails.
func ActAs(ctx context.Context, socket net.Conn, caller auth.Caller) error {
	client := wire.ClientOn(socket, socket.RemoteAddr().String(), "klamm")
	resp, err := client.Request(ctx, &wire.Private{APIKey: actAsKey, Body: wire.EncodeCBOR(caller)})
	if err == nil {
		err = cluster.ReadRefusal(resp.(*wire.Private))
	}
	if err != nil {
		socket.Close()
		return fmt.Errorf("acting for %s on %s: %w", caller.Principal, socket.RemoteAddr(), err)
	}
	return nil
}
