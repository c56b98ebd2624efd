package api

import (
	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/link"
	"github.com/klamm-io/klamm/internal/monitor"
	"github.com/klamm-io/klamm/internal/wire"
)

func (c *conn) commandLinks(req *wire.Private) *wire.Private {
	return c.Links.ServeCommand(c.Context(), link.Asker{Listener: c.Listener(), Principal: c.caller.Principal}, req)
}

func (c *conn) linkWork(req *wire.Private) *wire.Private { return c.Links.ServeWork(c.Context(), req) }

func (c *conn) linkPeer(req *wire.Private) *wire.Private {
	return c.Links.ServePeer(c.Context(), c.Listener(), req)
}

func (c *conn) cleanedOffset(req *wire.Private) *wire.Private { return c.Upkeep.ServeCleaned(req) }

func (c *conn) serveActivity(call *wire.Call) error {
	var req admin.ActivityRequest
	if err := wire.DecodeCBOR(call.Body, &req); err != nil {
		return err
	}
	activity := c.Monitor.Activity(req, monitor.Rights{
		Cluster: c.permits(opDescribe, theCluster, auth.ClusterName),
		Topic:   func(name string) bool { return c.permits(opDescribe, aTopic, name) },
		Group:   func(name string) bool { return c.permits(opDescribe, aGroup, name) },
	})
	return call.Reply(&wire.Private{APIKey: call.Key, Body: wire.EncodeCBOR(activity)})
}

func (c *conn) serveBacklog(call *wire.Call) error {
	var questions []monitor.Question
	if err := wire.DecodeCBOR(call.Body, &questions); err != nil {
		return err
	}
	return call.Reply(&wire.Private{APIKey: call.Key, Body: wire.EncodeCBOR(monitor.Backlogs(c.Replicas, questions))})
}
