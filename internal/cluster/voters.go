package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/wire"
)

// addVoter reaches the new voter where it said it is when it joined as a learner, whatever the request lists.
func (t *term) addVoter(ctx context.Context, req *kmsg.AddRaftVoterRequest) (kmsg.Response, error) {
	err := t.checkVoter(req.ClusterID, req.VoterID, req.VoterDirectoryID)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, max(time.Second, time.Duration(req.TimeoutMillis)*time.Millisecond))
		defer cancel()
		err = t.c.quorum.AddVoter(ctx, req.VoterID, req.VoterDirectoryID)
	}
	if errors.Is(err, quorum.ErrNotLeader) || err != nil && ctx.Err() != nil {
		return nil, kerr.NotController
	}
	return &kmsg.AddRaftVoterResponse{Version: req.Version, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}, nil
}

func (t *term) removeVoter(ctx context.Context, req *kmsg.RemoveRaftVoterRequest) (kmsg.Response, error) {
	err := t.checkVoter(req.ClusterID, req.VoterID, req.VoterDirectoryID)
	if err == nil {
		// A leader that removes itself ends its term by succeeding. The quorum answers either way.
		err = t.c.quorum.RemoveVoter(context.WithoutCancel(ctx), req.VoterID, req.VoterDirectoryID)
	}
	if errors.Is(err, quorum.ErrNotLeader) {
		return nil, kerr.NotController
	}
	return &kmsg.RemoveRaftVoterResponse{Version: req.Version, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}, nil
}

func (t *term) unregisterController(ctx context.Context, req *kmsg.UnregisterControllerRequest) (kmsg.Response, error) {
	err := t.c.quorum.RemoveLearner(ctx, req.ControllerID)
	if errors.Is(err, quorum.ErrNotLeader) || err != nil && ctx.Err() != nil {
		return nil, kerr.NotController
	}
	return &kmsg.UnregisterControllerResponse{Version: req.Version, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}, nil
}

// autoJoin asks for a vote until this controller has had one. So one that is removed stays out until it restarts.
func (c *Controller) autoJoin() {
	self := c.quorum.Self()
	req := &kmsg.AddRaftVoterRequest{VoterID: self.NodeID, VoterDirectoryID: self.DirID}
	for ok := c.Ready(c.ctx) == nil; ok; ok = flow.Pause(c.ctx, lastRetry) {
		leader := c.quorum.View().Leader
		if leader == nil {
			continue
		}
		ctx, cancel := context.WithTimeout(c.ctx, registerTimeout)
		client := wire.NewClient(c.options.Dial, leader.Address, "klamm-controller")
		resp, err := client.Request(ctx, req)
		client.Close()
		cancel()
		if added, ok := resp.(*kmsg.AddRaftVoterResponse); err == nil && ok && (added.ErrorCode == 0 || added.ErrorCode == kerr.DuplicateVoter.Code) {
			return
		}
	}
}

func (t *term) checkVoter(clusterID *string, id int32, dirID protocol.UUID) error {
	if own := t.c.Image().PublicClusterID(); clusterID != nil && *clusterID != own {
		return protocol.Errorf(kerr.InconsistentClusterID, "The request is for cluster %s, and this is %s.", *clusterID, own)
	}
	if id < 0 || dirID.IsZero() {
		return protocol.Errorf(kerr.InvalidRequest, "A voter is named by its node id and directory id, as DescribeQuorum shows them.")
	}
	return nil
}
