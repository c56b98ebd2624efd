package api

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

// The kinds of key in FindCoordinator.
const (
	groupKeys       = 0
	transactionKeys = 1
)

// coordinatorTopics gives, for each kind of key, the topic whose leaders coordinate it.
var coordinatorTopics = map[int8]string{groupKeys: protocol.OffsetsTopic, transactionKeys: protocol.TransactionTopic}

func (c *conn) findCoordinator(req *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	image, topic, refusal := c.coordinatorTopic(req.CoordinatorType)
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		err := refusal
		if err == nil {
			leader := topic.Partition(coordinator.PartitionFor(key, topic.NumPartitions())).Leader
			if b, ok := replica.DescribeBroker(image.Broker(leader), c.Listener()); ok {
				return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: b.NodeID, Host: b.Host, Port: b.Port}
			}
			err = kerr.CoordinatorNotAvailable
		}
		return kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: -1, Port: -1, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
		}
	}
	if req.Version >= 4 {
		return &kmsg.FindCoordinatorResponse{Coordinators: each(req.CoordinatorKeys, find)}
	}
	found := find(req.CoordinatorKey)
	return &kmsg.FindCoordinatorResponse{
		ErrorCode: found.ErrorCode, ErrorMessage: found.ErrorMessage, NodeID: found.NodeID, Host: found.Host, Port: found.Port,
	}
}

// coordinatorTopic returns the internal topic for a kind of key, which it creates on first use, and the image that
// clients are shown it in.
func (c *conn) coordinatorTopic(kind int8) (*metadata.Image, *metadata.Topic, error) {
	name, ok := coordinatorTopics[kind]
	if !ok {
		return nil, nil, protocol.Errorf(kerr.InvalidRequest, "This broker coordinates consumer groups and transactions, not keys of type %d.", kind)
	}
	if c.image().Topic(name) == nil && c.image().Role() == metadata.Primary {
		ctx, cancel := context.WithTimeout(c.Context(), implicitChangeTimeout)
		defer cancel()
		if err := c.Member.EnsureInternalTopic(ctx, name); err != nil {
			return nil, nil, protocol.Errorf(kerr.CoordinatorNotAvailable, "%s cannot be created yet: %v", name, err)
		}
	}
	if view := c.Links.View(c.Context()); view != nil && view.Topic(name) != nil {
		return view, view.Topic(name), nil
	}
	return nil, nil, kerr.CoordinatorNotAvailable
}

// listAll gathers a list from every machine on this broker. It fails rather than leave out one that is being loaded again.
func listAll[M coordinator.Machine, Item any](ctx context.Context, runtime *coordinator.Runtime[M], list func(M) []Item) (all []Item, err error) {
	for _, index := range runtime.Indexes() {
		items, err := coordinator.Call(ctx, runtime, index, func(m M, _ *coordinator.Step) []Item { return list(m) })
		switch {
		case err == nil:
			all = append(all, items...)
		case !errors.Is(err, kerr.NotCoordinator):
			return nil, err
		case slices.Contains(runtime.Indexes(), index): // else another broker lists them now
			return nil, kerr.CoordinatorLoadInProgress
		}
	}
	return all, nil
}

// coordinatorErrorCode is protocol.Code, but for a request whose context has ended, as when the broker stops.
// Its client should look for the coordinator again.
func coordinatorErrorCode(err error) int16 {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return kerr.CoordinatorNotAvailable.Code
	}
	return protocol.Code(err)
}
