package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

func (t *term) forwarded(ctx context.Context, f forwarded) ([]byte, error) {
	req := kmsg.RequestForKey(f.Key)
	if req == nil || f.Version < 0 || f.Version > req.MaxVersion() {
		return nil, protocol.Errorf(kerr.UnsupportedVersion, "The controller does not know version %d of request %d.", f.Version, f.Key)
	}
	req.SetVersion(f.Version)
	if err := req.ReadFrom(f.Body); err != nil {
		return nil, protocol.Errorf(kerr.InvalidRequest, "The forwarded %s request is malformed.", kmsg.NameForKey(f.Key))
	}
	var err error
	answer := func() (resp kmsg.Response) {
		if resp, err = t.administer(ctx, f.ID, req); err != nil {
			return req.ResponseKind()
		}
		return resp
	}
	var resp kmsg.Response
	// A repeat was judged the first time, and may since have removed what that took, such as the caller's own ACL.
	if gate := t.c.options.Gate; gate == nil || f.Caller == nil || t.c.history.hasReceipt(f.ID) {
		resp = answer()
	} else {
		resp = gate(*f.Caller, req, answer)
	}
	if err != nil {
		return nil, err
	}
	resp.SetVersion(f.Version)
	return resp.AppendTo(nil), nil
}

// administer answers one of Kafka's requests for the controller. The id is zero unless a broker forwarded it.
func (t *term) administer(ctx context.Context, id protocol.UUID, req kmsg.Request) (kmsg.Response, error) {
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		return change(ctx, t, id, req, (*controller.Controller).CreateTopics)
	case *kmsg.DeleteTopicsRequest:
		return change(ctx, t, id, req, (*controller.Controller).DeleteTopics)
	case *kmsg.CreatePartitionsRequest:
		return change(ctx, t, id, req, (*controller.Controller).CreatePartitions)
	case *kmsg.AlterConfigsRequest:
		return change(ctx, t, id, req, (*controller.Controller).AlterConfigs)
	case *kmsg.IncrementalAlterConfigsRequest:
		return change(ctx, t, id, req, (*controller.Controller).IncrementalAlterConfigs)
	case *kmsg.ElectLeadersRequest:
		return change(ctx, t, id, req, (*controller.Controller).ElectLeaders)
	case *kmsg.AlterPartitionAssignmentsRequest:
		return change(ctx, t, id, req, (*controller.Controller).AlterReassignments)
	case *kmsg.UnregisterBrokerRequest:
		return change(ctx, t, id, req, (*controller.Controller).UnregisterBroker)
	case *kmsg.AlterClientQuotasRequest:
		return change(ctx, t, id, req, (*controller.Controller).AlterClientQuotas)
	case *kmsg.CreateACLsRequest:
		return change(ctx, t, id, req, (*controller.Controller).CreateACLs)
	case *kmsg.DeleteACLsRequest:
		return change(ctx, t, id, req, (*controller.Controller).DeleteACLs)
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		return change(ctx, t, id, req, (*controller.Controller).AlterUsers)
	case *kmsg.UpdateFeaturesRequest:
		return t.updateFeatures(ctx, id, req)
	case *kmsg.ListPartitionReassignmentsRequest:
		return controller.ListReassignments(t.c.Image(), req), nil
	case *kmsg.AlterPartitionRequest:
		return t.alterPartition(ctx, req)
	case *kmsg.DescribeQuorumRequest:
		return t.describeQuorum(ctx, req)
	case *kmsg.AddRaftVoterRequest:
		return t.addVoter(ctx, req)
	case *kmsg.RemoveRaftVoterRequest:
		return t.removeVoter(ctx, req)
	case *kmsg.UnregisterControllerRequest:
		return t.unregisterController(ctx, req)
	default:
		return nil, protocol.Errorf(kerr.InvalidRequest, "A controller does not serve %s.", kmsg.NameForKey(req.Key()))
	}
}

// change replies once the brokers have applied the decision, so that its effect shows through any of them.
func change[Q kmsg.Request, R kmsg.Response](ctx context.Context, t *term, id protocol.UUID, req Q,
	decide func(*controller.Controller, *metadata.Image, Q) (controller.Decision, R),
) (kmsg.Response, error) {
	resp := req.ResponseKind()
	if err := submitChecked(ctx, t, func(core *controller.Controller, image *metadata.Image) (decision controller.Decision, err error) {
		if t.recall(id, resp) {
			return controller.Decision{Image: image}, nil
		}
		decision, resp = decide(core, image, req)
		if err := controller.CheckPrimary(image, decision); err != nil {
			return controller.Decision{Image: image}, err
		}
		return t.withReceipt(decision, id, resp), nil
	}); err != nil {
		return nil, err
	}
	t.spread(ctx)
	return resp, nil
}

func (t *term) alterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest) (kmsg.Response, error) {
	return submit(ctx, t, func(core *controller.Controller, image *metadata.Image) (controller.Decision, kmsg.Response) {
		return core.AlterPartition(image, req, time.Now())
	})
}

func (t *term) updateFeatures(ctx context.Context, id protocol.UUID, req *kmsg.UpdateFeaturesRequest) (kmsg.Response, error) {
	var peers []controller.Peer
	features := t.c.quorum.Features(ctx)
	for _, node := range slices.Sorted(maps.Keys(features)) {
		peers = append(peers, controller.Peer{ID: node, Features: features[node]})
	}
	return change(ctx, t, id, req, func(core *controller.Controller, image *metadata.Image, req *kmsg.UpdateFeaturesRequest) (controller.Decision, kmsg.Response) {
		return core.UpdateFeatures(image, req, peers)
	})
}
