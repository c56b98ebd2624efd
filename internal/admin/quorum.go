package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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

// Quorum is the metadata log as its leader sees it.
type Quorum struct {
	kmsg.DescribeQuorumResponseTopicPartition
	Nodes []kmsg.DescribeQuorumResponseNode
}

// Silence returns how long the leader has not heard from a replica, by the leader's clock.
func (q *Quorum) Silence(r QuorumReplica) time.Duration {
	latestMs := r.LastFetchTimestamp
	for _, voter := range q.CurrentVoters {
		latestMs = max(latestMs, voter.LastFetchTimestamp)
	}
	return time.Duration(latestMs-r.LastFetchTimestamp) * time.Millisecond
}

// IsSilent reports whether a replica seems to be down.
func (q *Quorum) IsSilent(r QuorumReplica) bool {
	return r.ReplicaID != q.LeaderID && q.Silence(r) > voterPatience
}

// ErrNoController is the error of WithinAnElection.
var ErrNoController = errors.New("no active controller answers; a majority of the controllers must be running")

// WithinAnElection gives a question for the active controller a little longer than one takes to be elected.
func WithinAnElection(ctx context.Context, ask func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	err := ask(bounded)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return ErrNoController
	}
	return err
}

// DescribeQuorum fails within a few seconds if no controller is active.
func DescribeQuorum(ctx context.Context, c kmsg.Requestor) (*Quorum, error) {
	req := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}
	var resp *kmsg.DescribeQuorumResponse
	err := WithinAnElection(ctx, func(ctx context.Context) (err error) {
		resp, err = req.RequestWith(ctx, c)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case resp.ErrorCode != 0 || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0:
		return nil, cmp.Or(client.Refusal(resp.ErrorCode, resp.ErrorMessage), errors.New("the answer does not describe the quorum"))
	}
	log := resp.Topics[0].Partitions[0]
	return &Quorum{log, resp.Nodes}, client.Refusal(log.ErrorCode, log.ErrorMessage)
}
