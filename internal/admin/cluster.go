package admin

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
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

// BrokerIDs returns the ids of the live brokers, in order.
func BrokerIDs(ctx context.Context, c *client.Client) ([]int32, error) {
	brokers, err := Brokers(ctx, c)
	ids := make([]int32, len(brokers))
	for i, broker := range brokers {
		ids[i] = broker.NodeID
	}
	return ids, err
}

// Brokers returns the live brokers, in the order of their ids.
func Brokers(ctx context.Context, c *client.Client) ([]kmsg.MetadataResponseBroker, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(resp.Brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return resp.Brokers, nil
}

// askBrokers asks all live brokers at once, and returns the answers that come in time.
func askBrokers[T any](ctx context.Context, c *client.Client, ask func(context.Context, kmsg.MetadataResponseBroker) (T, error)) (map[int32]T, error) {
	brokers, err := Brokers(ctx, c.Through(c.Seed))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, brokerPatience)
	defer cancel()
	answers := map[int32]T{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, broker := range brokers {
		asking.Go(func() {
			if answer, err := ask(ctx, broker); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[broker.NodeID] = answer
			}
		})
	}
	asking.Wait()
	return answers, nil
}
