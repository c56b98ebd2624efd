package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// A request to the controller is tried for as long as it asks, within these bounds. The lower one is for clients
// that send a timeout of 0 and expect the change to be made.
const (
	minForwardTimeout = 2 * time.Second
	maxForwardTimeout = 15 * time.Second
	// untimedForwardTimeout is for a request that names none. It ends before franz-go's 10 s, so that the cause is heard.
	untimedForwardTimeout = 9 * time.Second
)

// forward has the active controller answer an admin request.
func (c *conn) forward(req kmsg.Request) kmsg.Response {
	timeout := untimedForwardTimeout
	if timed, ok := req.(kmsg.TimeoutRequest); ok {
		timeout = min(max(time.Duration(timed.Timeout())*time.Millisecond, minForwardTimeout), maxForwardTimeout)
	} else if req.Key() >= wire.FirstPrivateKey { // a backup, whose client waits
		timeout = maxForwardTimeout
	}
	ctx, cancel := context.WithTimeout(c.Context(), timeout)
	defer cancel()
	return c.forwardWithin(ctx, req)
}

func (c *conn) forwardWithin(ctx context.Context, req kmsg.Request) kmsg.Response {
	return c.meterTopicChanges(req, func() kmsg.Response {
		if c.isForPrimary(ctx, req) {
			return c.relay(ctx, req)
		}
		resp, err := c.Member.ForwardFor(ctx, &c.caller, req)
		switch {
		case isStandbyRefusal(err) && c.isOperator:
			return failed(req, err)
		case isStandbyRefusal(err):
			return failed(req, protocol.Errorf(kerr.NotController, "%v", err))
		case err != nil:
			return failed(req, protocol.Errorf(kerr.RequestTimedOut, "%v The outcome is unknown.", err))
		}
		return resp
	})
}

func (c *conn) createTopics(req *kmsg.CreateTopicsRequest) kmsg.Response {
	c.fillTopicDefaults(req)
	return c.forward(req)
}

// deleteTopics honours this broker's file, which a controller on a machine of its own does not know.
func (c *conn) deleteTopics(req *kmsg.DeleteTopicsRequest) kmsg.Response {
	if c.settings().Bool("delete.topic.enable") {
		return c.forward(req)
	}
	return failed(req, controller.DeletionDisabled(req.Version))
}

// fillTopicDefaults applies the defaults that this broker's file sets, which a controller on a machine of its own
// does not know.
func (c *conn) fillTopicDefaults(req *kmsg.CreateTopicsRequest) {
	settings := c.Replicas.Settings()
	for i := range req.Topics {
		topic := &req.Topics[i]
		if len(topic.ReplicaAssignment) > 0 {
			continue
		}
		if topic.NumPartitions == -1 && settings.IsSet("num.partitions") {
			topic.NumPartitions = int32(settings.Int("num.partitions"))
		}
		if topic.ReplicationFactor == -1 && settings.IsSet("default.replication.factor") {
			topic.ReplicationFactor = int16(settings.Int("default.replication.factor"))
		}
	}
}
