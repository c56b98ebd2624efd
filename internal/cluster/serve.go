package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// electionHold is how long a request waits for an election that is under way.
	electionHold = 400 * time.Millisecond
	// feedHold is how long a request for the feed waits for an entry.
	feedHold = 5 * time.Second
)

// Serve answers the PrivateAPIs, and on the active controller also the requests that brokers forward, sent as
// they are. It blocks. An error closes the connection.
func (c *Controller) Serve(conn *wire.Conn, req kmsg.Request) (kmsg.Response, error) {
	private, ok := req.(*wire.Private)
	if !ok {
		var resp kmsg.Response
		_, err := c.inTerm(conn, func(ctx context.Context, t *term) (err error) {
			resp, err = t.administer(ctx, protocol.UUID{}, req)
			return err
		})
		return resp, err
	}
	if private.Version != 0 {
		return nil, fmt.Errorf("version %d of request %d is not served", private.Version, private.APIKey)
	}
	switch private.APIKey {
	case quorum.RaftKey, quorum.HelloKey:
		return c.quorum.Serve(conn, private)
	case registerKey:
		return serve(c, conn, private, (*term).register)
	case heartbeatKey:
		return serve(c, conn, private, func(t *term, _ context.Context, beat controller.Heartbeat) (heartbeatReply, error) {
			return t.heartbeat(conn, beat)
		})
	case feedKey:
		return serve(c, conn, private, (*term).feed)
	case forwardKey:
		return serve(c, conn, private, (*term).forwarded)
	case producerIDsKey:
		return serve(c, conn, private, (*term).producerIDs)
	case internalTopicKey:
		return serve(c, conn, private, (*term).internalTopic)
	case handOverKey:
		return serve(c, conn, private, (*term).handOver)
	case placeKey:
		return serve(c, conn, private, (*term).place)
	case changeLinkKey:
		return serve(c, conn, private, (*term).changeLink)
	case BackupKey:
		return serve(c, conn, private, (*term).backup)
	default:
		return nil, fmt.Errorf("request %d is not served by a controller", private.APIKey)
	}
}

// serve unwraps a request for the active controller, and wraps the reply.
func serve[Q, R any](c *Controller, conn *wire.Conn, private *wire.Private, handle func(*term, context.Context, Q) (R, error)) (kmsg.Response, error) {
	var req request[Q]
	if err := wire.DecodeCBOR(private.Body, &req); err != nil {
		return nil, err
	}
	var resp reply[R]
	var err error
	resp.Term, err = c.inTerm(conn, func(ctx context.Context, t *term) (err error) {
		switch view := c.quorum.View(); {
		case !req.ClusterID.IsZero() && req.ClusterID != view.ClusterID:
			return protocol.Errorf(kerr.InconsistentClusterID,
				"the broker's data is of cluster %s, but its controllers are of cluster %s", req.ClusterID, view.ClusterID)
		case !req.QuorumID.IsZero() && req.QuorumID != view.ID:
			return protocol.Errorf(kerr.InconsistentClusterID, "the cluster's metadata was recovered while the broker was running: restart the broker")
		}
		resp.Body, err = handle(t, ctx, req.Body)
		return err
	})
	if err != nil {
		resp.Code, resp.Message = protocol.Code(err), *protocol.Message(err)
	}
	if leader := c.quorum.View().Leader; errors.Is(err, kerr.NotController) && leader != nil {
		resp.Leader = leader.Address
	}
	return private.Reply(resp), nil
}

// inTerm runs f if this controller is active or about to be, with a context that ends with the term.
func (c *Controller) inTerm(conn *wire.Conn, f func(context.Context, *term) error) (number uint64, err error) {
	var timeout <-chan time.Time
	for {
		activity, view := c.activity.next(), c.quorum.View()
		if t := c.active.Load(); t != nil && t.ctx.Err() == nil {
			ctx, cancel := either(conn.Context(), t.ctx)
			defer cancel()
			return t.Number, f(ctx, t)
		}
		if view.Leader != nil && view.Leader.NodeID != c.options.Node.ID {
			return 0, kerr.NotController
		}
		if timeout == nil {
			timeout = time.After(electionHold)
		}
		select {
		case <-activity:
		case <-view.Changed:
		case <-timeout:
			return 0, kerr.NotController
		case <-c.ctx.Done():
			return 0, kerr.NotController
		}
	}
}

func (t *term) register(ctx context.Context, r controller.Registration) (registered, error) {
	epoch, err := submitFor(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, int64, error) {
		return core.Register(image, r, time.Now())
	})
	if err != nil {
		return registered{}, err
	}
	view := t.c.quorum.View()
	return registered{BrokerEpoch: epoch, ClusterID: view.ClusterID, QuorumID: view.ID}, nil
}

func (t *term) heartbeat(conn *wire.Conn, beat controller.Heartbeat) (heartbeatReply, error) {
	t.mu.Lock()
	due, err := t.core.Heartbeat(t.c.Image(), beat, time.Now())
	t.mu.Unlock()
	if err != nil {
		return heartbeatReply{}, err
	}
	if due {
		flow.Nudge(t.wake)
	}
	t.watch(conn, run{beat.BrokerID, beat.BrokerEpoch})
	var resp heartbeatReply
	for _, m := range t.c.quorum.View().Members {
		if m.Voter && m.Address != "" {
			resp.Controllers = append(resp.Controllers, m.Address)
		}
	}
	return resp, nil
}

func (t *term) feed(ctx context.Context, req feedRequest) (feedReply, error) {
	t.mu.Lock()
	t.feeds[req.BrokerID] = feedProgress{req.Index, time.Now()}
	t.mu.Unlock()
	t.applied.notify()

	held, cancel := context.WithTimeout(ctx, feedHold)
	defer cancel()
	if t.c.history.grown.await(held, func() bool { return t.c.Image().Index() > req.Index }) == nil {
		return t.c.history.after(req.Index), nil
	}
	if ctx.Err() != nil {
		return feedReply{}, kerr.NotController
	}
	return feedReply{}, nil
}

func (t *term) producerIDs(ctx context.Context, broker run) (int64, error) {
	return submitFor(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, int64, error) {
		return core.AllocateProducerIDs(image, broker.BrokerID, broker.BrokerEpoch)
	})
}

func (t *term) internalTopic(ctx context.Context, wanted controller.InternalTopic) (nothing, error) {
	err := submitChecked(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, error) {
		return core.EnsureInternalTopic(image, wanted)
	})
	if err == nil {
		t.spread(ctx)
	}
	return nothing{}, err
}

func (t *term) place(ctx context.Context, req controller.Placement) (nothing, error) {
	return nothing{}, submitChecked(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, error) {
		return core.Place(image, req)
	})
}

// handOver fences the broker only once all brokers can name the new leaders to the clients that it sends away.
func (t *term) handOver(ctx context.Context, broker run) (nothing, error) {
	if err := submitChecked(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, error) {
		return core.HandOver(image, broker.BrokerID, broker.BrokerEpoch)
	}); err != nil {
		return nothing{}, err
	}
	t.spread(ctx)
	return nothing{}, submitChecked(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, error) {
		return core.ShutDown(image, broker.BrokerID, broker.BrokerEpoch)
	})
}
