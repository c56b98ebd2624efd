package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// QuorumReplica is a voter or an observer of the metadata log.
type QuorumReplica = kmsg.DescribeQuorumResponseTopicPartitionReplicaState

// DirectoryOf returns the directory id of the replica that a node has among some, or zero if it has none.
func DirectoryOf(replicas []QuorumReplica, id int32) (protocol.UUID, error) {
	// A broker of Klamm's has no directory id here, and may share its number with a controller.
	own := slices.DeleteFunc(slices.Clone(replicas), func(r QuorumReplica) bool {
		return r.ReplicaID != id || r.ReplicaDirectoryID == protocol.UUID{}
	})
	switch len(own) {
	case 0:
		return protocol.UUID{}, nil
	case 1:
		return own[0].ReplicaDirectoryID, nil
	}
	return protocol.UUID{}, fmt.Errorf("node %d is known with %d directories; see describe --replication, and give --controller-directory-id", id, len(own))
}

// AddVoter gives a running controller a vote.
func AddVoter(ctx context.Context, c *client.Client, id int32, dir protocol.UUID, listeners []kmsg.AddRaftVoterRequestListener) error {
	req := kmsg.NewPtrAddRaftVoterRequest()
	req.VoterID, req.VoterDirectoryID, req.Listeners, req.TimeoutMillis = id, dir, listeners, 15_000
	return c.WhileNotActive(ctx, func() error {
		resp, err := req.RequestWith(ctx, c)
		if err != nil {
			return err
		}
		return client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
}

// RemoveVoter takes a controller's vote away.
func RemoveVoter(ctx context.Context, c *client.Client, id int32, dir protocol.UUID) error {
	return c.WhileNotActive(ctx, func() error {
		resp, err := (&kmsg.RemoveRaftVoterRequest{VoterID: id, VoterDirectoryID: dir}).RequestWith(ctx, c)
		if err != nil {
			return err
		}
		return client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
}

// UnregisterController has the cluster forget a controller.
func UnregisterController(ctx context.Context, c *client.Client, id int32) error {
	return c.WhileNotActive(ctx, func() error {
		resp, err := (&kmsg.UnregisterControllerRequest{ControllerID: id}).RequestWith(ctx, c)
		if err != nil {
			return err
		}
		return client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
}
