package cluster

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// ask is call for a request made on another's behalf, which also ends with the member.
func ask[R, Q any](ctx context.Context, m *Member, key int16, body Q) (R, error) {
	defer protocol.BeginWait(ctx).End()
	ctx, cancel := either(ctx, m.ctx)
	defer cancel()
	resp, _, err := call[R](ctx, m.uplink, exchange{key: key}, body)
	return resp, err
}

// Forward has the active controller answer a request, and tries until ctx ends; the error is then
// REQUEST_TIMED_OUT. A request whose reply was lost is sent again, and gets that reply (see receipts). The reply
// has the request's version.
func (m *Member) Forward(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	return m.ForwardFor(ctx, nil, req)
}

// ForwardFor is Forward with the rights of a caller rather than the broker's own.
func (m *Member) ForwardFor(ctx context.Context, caller *auth.Caller, req kmsg.Request) (kmsg.Response, error) {
	if private, ok := req.(*wire.Private); ok && private.APIKey == BackupKey && private.Version == 0 {
		var resp reply[[]byte]
		var err error
		if resp.Body, err = ask[[]byte](ctx, m, BackupKey, nothing{}); err != nil {
			resp.Code, resp.Message = protocol.Code(err), *protocol.Message(err)
		}
		return private.Reply(resp), nil
	}
	body, err := ask[[]byte](ctx, m, forwardKey,
		forwarded{Key: req.Key(), Version: req.GetVersion(), Body: req.AppendTo(nil), ID: protocol.NewUUID(), Caller: caller})
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	if err := resp.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("the controller's reply to %s cannot be read: %w", kmsg.NameForKey(req.Key()), err)
	}
	return resp, nil
}

// EnsureInternalTopic returns once the broker's image has the topic, which is made as its settings say.
func (m *Member) EnsureInternalTopic(ctx context.Context, name string) error {
	image := m.Image()
	if image.Topic(name) != nil {
		return nil
	}
	settings := m.options.Node.Resolve(image.ClusterConfig(), image.BrokerConfig(m.options.Node.ID))
	wanted := controller.InternalTopic{Name: name, Config: map[string]string{"cleanup.policy": "compact"}}
	var prefix string
	switch name {
	case protocol.OffsetsTopic:
		prefix, wanted.Config["compression.type"] = "offsets.topic.", "producer"
	case protocol.TransactionTopic:
		prefix, wanted.Config["compression.type"] = "transaction.state.log.", "uncompressed"
		wanted.Config["min.insync.replicas"] = strconv.Itoa(settings.Int(prefix + "min.isr"))
		wanted.Config["unclean.leader.election.enable"] = "false"
	default:
		return protocol.Errorf(kerr.InvalidTopicException, "Topic '%s' is not internal.", name)
	}
	wanted.Partitions, wanted.Factor = int32(settings.Int(prefix+"num.partitions")), settings.Int(prefix+"replication.factor")
	wanted.Config["segment.bytes"] = strconv.Itoa(settings.Int(prefix + "segment.bytes"))
	if _, err := ask[nothing](ctx, m, internalTopicKey, wanted); err != nil {
		return err
	}
	return m.AwaitImage(ctx, func(image *metadata.Image) bool { return image.Topic(name) != nil })
}

// Place tells the controller which directory holds a replica, or that it cannot be read.
func (m *Member) Place(ctx context.Context, placed controller.Placed, partitionEpoch int32) error {
	_, err := ask[nothing](ctx, m, placeKey,
		controller.Placement{BrokerID: m.options.Node.ID, BrokerEpoch: m.BrokerEpoch(), Placed: placed, PartitionEpoch: partitionEpoch})
	return err
}

// producerIDs is the rest of the broker's block. Whoever has put a value in turn may use it.
type producerIDs struct {
	turn      chan struct{}
	next, end int64
}

// NextProducerID returns an id that no producer of this cluster has had.
func (m *Member) NextProducerID(ctx context.Context) (int64, error) {
	ids := &m.producerIDs
	select {
	case ids.turn <- struct{}{}:
		defer func() { <-ids.turn }()
	case <-ctx.Done():
		return 0, protocol.Errorf(kerr.RequestTimedOut, "The controller has not given out producer ids in time.")
	}
	if ids.next == ids.end {
		first, err := ask[int64](ctx, m, producerIDsKey, m.run())
		if err != nil {
			return 0, err
		}
		ids.next, ids.end = first, first+controller.ProducerBlock
	}
	ids.next++
	return ids.next - 1, nil
}

// handOverSearch is time enough for an election. Past it the whole cluster is probably being stopped.
const handOverSearch = 750 * time.Millisecond

// HandOver returns once the broker leads nothing, is in no ISR, and the other brokers know. It stays fenced.
// Without an active controller it soon fails.
func (m *Member) HandOver(ctx context.Context) error {
	if m.BrokerEpoch() < 0 {
		return nil
	}
	ctx, cancel := either(ctx, m.ctx)
	defer cancel()
	if _, _, err := call[nothing](ctx, m.uplink, exchange{key: handOverKey, search: handOverSearch}, m.run()); err != nil {
		return fmt.Errorf("handing leadership over: %w", err)
	}
	return nil
}
