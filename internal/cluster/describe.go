package cluster

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
)

type replicaState = kmsg.DescribeQuorumResponseTopicPartitionReplicaState

// describeQuorum shows the metadata log as Kafka's: an offset is the index of the entry that comes next.
func (t *term) describeQuorum(ctx context.Context, req *kmsg.DescribeQuorumRequest) (kmsg.Response, error) {
	resp := req.ResponseKind().(*kmsg.DescribeQuorumResponse)
	resp.ErrorMessage = new("") // Kafka leaves this reply's messages empty, not null
	if len(req.Topics) != 1 || req.Topics[0].Topic != controller.MetadataTopic ||
		len(req.Topics[0].Partitions) != 1 || req.Topics[0].Partitions[0].Partition != 0 {
		for _, topic := range req.Topics {
			result := kmsg.DescribeQuorumResponseTopic{Topic: topic.Topic}
			for _, p := range topic.Partitions {
				result.Partitions = append(result.Partitions, kmsg.DescribeQuorumResponseTopicPartition{
					Partition: p.Partition, ErrorCode: kerr.UnknownTopicOrPartition.Code, ErrorMessage: protocol.Message(kerr.UnknownTopicOrPartition),
				})
			}
			resp.Topics = append(resp.Topics, result)
		}
		return resp, nil
	}
	description, err := t.c.quorum.Describe(ctx)
	if err != nil {
		return nil, kerr.NotController
	}
	log := kmsg.DescribeQuorumResponseTopicPartition{
		ErrorMessage: new(""), LeaderID: t.c.options.Node.ID, LeaderEpoch: int32(description.Term), HighWatermark: int64(description.Committed) + 1,
	}
	slices.SortStableFunc(description.Members, func(a, b quorum.Progress) int { return cmp.Compare(a.NodeID, b.NodeID) })
	for _, m := range description.Members {
		state := replicaState{
			ReplicaID: m.NodeID, ReplicaDirectoryID: m.DirID, LogEndOffset: int64(m.Matched) + 1,
			LastFetchTimestamp: timestampMs(m.Heard), LastCaughtUpTimestamp: timestampMs(m.CaughtUp),
		}
		if !m.Voter {
			log.Observers = append(log.Observers, state)
			continue
		}
		log.CurrentVoters = append(log.CurrentVoters, state)
		if len(resp.Nodes) == 0 || resp.Nodes[len(resp.Nodes)-1].NodeID != m.NodeID {
			resp.Nodes = append(resp.Nodes, kmsg.DescribeQuorumResponseNode{NodeID: m.NodeID, Listeners: t.c.describeListener(m.Address)})
		}
	}
	log.Observers = append(log.Observers, t.describeFeeds(log.HighWatermark)...)
	resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: controller.MetadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{log}}}
	return resp, nil
}

// describeFeeds lists the brokers that are no controllers.
func (t *term) describeFeeds(highWatermark int64) (observers []replicaState) {
	image := t.c.Image()
	t.mu.Lock()
	defer t.mu.Unlock()
	for b := range image.Brokers() {
		feed, ok := t.feeds[b.ID]
		if !ok || b.Combined {
			continue
		}
		state := replicaState{ReplicaID: b.ID, LogEndOffset: int64(feed.index) + 1, LastFetchTimestamp: timestampMs(feed.at), LastCaughtUpTimestamp: -1}
		if feed.index >= image.Index() { // brokers are not sent Raft's own entries
			state.LogEndOffset, state.LastCaughtUpTimestamp = highWatermark, state.LastFetchTimestamp
		}
		observers = append(observers, state)
	}
	return observers
}

func (c *Controller) describeListener(address string) []kmsg.DescribeQuorumResponseNodeListener {
	host, portText, _ := net.SplitHostPort(address) // a quorum of one may have no address
	port, err := strconv.ParseUint(portText, 10, 16)
	for _, listener := range c.options.Node.Listeners {
		if listener.Controller && err == nil {
			return []kmsg.DescribeQuorumResponseNodeListener{{Name: listener.Name, Host: host, Port: uint16(port)}}
		}
	}
	return nil
}

func timestampMs(at time.Time) int64 {
	if at.IsZero() {
		return -1
	}
	return at.UnixMilli()
}

// Controllers returns the active controller's id, or -1, and where the voters and learners are, as far as this one knows.
func (c *Controller) Controllers() (active int32, all []kmsg.DescribeClusterResponseBroker) {
	view, active := c.quorum.View(), int32(-1)
	addresses := map[int32]string{c.options.Node.ID: c.options.Address}
	for _, m := range view.Members {
		addresses[m.NodeID] = m.Address
	}
	for _, voter := range c.options.Node.Voters {
		if _, ok := addresses[voter.ID]; ok {
			addresses[voter.ID] = voter.Address
		}
	}
	if view.Leader != nil {
		active = view.Leader.NodeID
	}
	for _, id := range slices.Sorted(maps.Keys(addresses)) {
		for _, l := range c.describeListener(addresses[id]) {
			all = append(all, kmsg.DescribeClusterResponseBroker{NodeID: id, Host: l.Host, Port: int32(l.Port)})
		}
	}
	return active, all
}
