package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Broker is a registered broker. One that is fenced counts as down.
type Broker struct {
	ID     int32  `json:"id"`
	Host   string `json:"host"`
	Port   int32  `json:"port"`
	Rack   string `json:"rack,omitempty"`
	Fenced bool   `json:"fenced"`
}

// DescribeCluster returns the cluster's id and its brokers in order, the fenced ones too if it tells of them.
// A controller lists the controllers instead.
func DescribeCluster(ctx context.Context, c *client.Client) (id string, brokers []Broker, err error) {
	resp, err := c.DescribeCluster(ctx)
	if err != nil {
		return "", nil, err
	}
	for _, b := range resp.Brokers {
		brokers = append(brokers, Broker{ID: b.NodeID, Host: b.Host, Port: b.Port, Rack: *cmp.Or(b.Rack, new("")), Fenced: b.IsFenced})
	}
	slices.SortFunc(brokers, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return resp.ClusterID, brokers, nil
}

// MayDescribeCluster asks before trying, since brokers log each denial. Where that is not known, it reports true.
func MayDescribeCluster(ctx context.Context, c *client.Client) bool {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeClusterAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, c)
	return err != nil || resp.ClusterAuthorizedOperations < 0 || resp.ClusterAuthorizedOperations&(1<<kmsg.ACLOperationDescribe) != 0
}

// Unregister removes a broker from the cluster. It asks another broker, since that one would stop before it answered.
func Unregister(ctx context.Context, c *client.Client, id int32) error {
	if !c.ToControllers() {
		live, err := BrokerIDs(ctx, c)
		if err != nil {
			return err
		}
		if i := slices.Index(live, id); i >= 0 && len(live) > 1 {
			c = c.Through(c.Broker(int(live[(i+1)%len(live)])))
		}
	}
	resp, err := (&kmsg.UnregisterBrokerRequest{BrokerID: id}).RequestWith(ctx, c)
	if err != nil {
		return err
	}
	return client.Refusal(resp.ErrorCode, resp.ErrorMessage)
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

// DescribeQuorum fails within a few seconds if no controller is active.
func DescribeQuorum(ctx context.Context, c *client.Client) (*Quorum, error) {
	bounded, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	req := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}
	resp, err := req.RequestWith(bounded, c)
	switch {
	case err != nil && bounded.Err() != nil && ctx.Err() == nil:
		return nil, errors.New("no active controller answers; a majority of the controllers must be running")
	case err != nil:
		return nil, err
	case resp.ErrorCode != 0 || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0:
		return nil, cmp.Or(client.Refusal(resp.ErrorCode, resp.ErrorMessage), errors.New("the answer does not describe the quorum"))
	}
	log := resp.Topics[0].Partitions[0]
	return &Quorum{log, resp.Nodes}, client.Refusal(log.ErrorCode, log.ErrorMessage)
}

// sizes returns the size of each partition's largest replica on some brokers.
func sizes(ctx context.Context, c *client.Client, brokers []int32) (map[protocol.TopicPartition]int64, error) {
	all := map[int32][]kmsg.DescribeLogDirsResponseDir{}
	for _, id := range brokers {
		dirs, err := LogDirs(ctx, c, id)
		if err != nil {
			return nil, err
		}
		all[id] = dirs
	}
	return LargestReplicas(all), nil
}
