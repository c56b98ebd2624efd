package api

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// view returns the image that Metadata shows this client, or nil on a standby that knows no primary.
func (c *conn) view() *metadata.Image {
	if c.isOperator {
		return c.image()
	}
	return c.Links.View(c.Context())
}

// isForPrimary reports whether a request changes what a standby takes from its primary, and this is no primary. What
// an operator's tool sends is meant for this cluster, whose controller refuses such a change.
func (c *conn) isForPrimary(ctx context.Context, req kmsg.Request) bool {
	if c.isOperator {
		return false
	}
	switch kmsg.Key(req.Key()) {
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials, kmsg.AlterClientQuotas:
		c.Links.View(ctx) // waits out a switchover
		return c.image().Role() != metadata.Primary
	}
	return false
}

// relay has the primary answer with the caller's rights. A client may send a change to any broker that it knows, the
// standby that it has bootstrapped from too.
func (c *conn) relay(ctx context.Context, req kmsg.Request) kmsg.Response {
	socket, err := c.Links.DialPrimary(ctx)
	if err == nil {
		defer socket.Close()
		if c.Authorizer != nil {
			err = ActAs(ctx, socket, c.caller)
		}
	}
	if err != nil {
		return failed(req, protocol.Errorf(kerr.NotController, "This cluster is %s, and cannot pass the change to a primary: %v", c.image().Role(), err))
	}
	primary := wire.ClientOn(socket, "the primary", c.clientID)
	resp, err := primary.Request(ctx, req)
	if err != nil {
		return failed(req, protocol.Errorf(kerr.RequestTimedOut, "The primary has not answered, so the outcome is unknown: %v", err))
	}
	return resp
}

// isStandbyRefusal reports whether the controller has refused a whole request, as it does only with
// controller.CheckPrimary. Told NOT_CONTROLLER, a client looks again and finds the primary.
func isStandbyRefusal(err error) bool { return errors.Is(err, kerr.PolicyViolation) }

// isLibrdkafka takes what a client says of its software, which Confluent's bindings rename.
func isLibrdkafka(name, version string) bool {
	return strings.Contains(name+version, "rdkafka") || strings.HasPrefix(name, "confluent-kafka")
}

// formerBrokers returns those of the other cluster, which librdkafka is told of for a while after a switchover. From
// version 2.10 its send_offsets_to_transaction hangs if the last coordinator that it used has left Metadata
// (confluentinc/librdkafka issue 5511). Listed, that broker gets to answer NOT_COORDINATOR.
func (c *conn) formerBrokers(view *metadata.Image) (brokers []kmsg.MetadataResponseBroker) {
	other := c.Links.OtherSide(view)
	if other == nil {
		return nil
	}
	for b := range other.Brokers() {
		if endpoint, ok := b.Endpoint(c.Listener()); ok && view.Broker(b.ID) == nil {
			brokers = append(brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port})
		}
	}
	return brokers
}

// hideLeaders is for a standby that knows no primary. What it has itself says nothing of where clients should go.
func hideLeaders(resp *kmsg.MetadataResponse) {
	resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool {
		return t.ErrorCode == 0 && strings.HasPrefix(*t.Topic, controller.SalvagePrefix)
	})
	for i := range resp.Topics {
		t := &resp.Topics[i]
		if t.ErrorCode == kerr.UnknownTopicOrPartition.Code {
			t.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		for j, p := range t.Partitions {
			t.Partitions[j] = kmsg.MetadataResponseTopicPartition{
				Partition: p.Partition, ErrorCode: kerr.LeaderNotAvailable.Code, Leader: metadata.NoLeader, LeaderEpoch: -1,
			}
		}
	}
}
