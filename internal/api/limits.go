package api

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// maxElements bounds the items of all a request's lists together. A Fetch of 100,000 topics has 400,000.
	maxElements = 500_000
	// maxMentions bounds how often a request may name one thing whose description is large.
	maxMentions = 16
	// loginBudgetBytes is the memory for the frames of all who have not logged in.
	loginBudgetBytes = 16 << 20
	// loginTimeout is how long a new connection may take to log in. Its client, and then the node, may each have to
	// wait for an identity provider.
	loginTimeout = 30 * time.Second
	// largeFetchWaitMs is the longest that a Fetch waits while its frame holds memory of the budget.
	largeFetchWaitMs = 1000
)

// hasLargeReply reports whether a few bytes can ask for a description of much. The handlers of Metadata and
// DescribeConfigs, which mostly describe little, say for themselves when it is much.
func (e *endpoint) hasLargeReply() bool {
	name := e.name()
	return e.key == kmsg.OffsetFetch || strings.Contains(name, "Describe") && e.key != kmsg.DescribeConfigs ||
		strings.HasPrefix(name, "List") && e.key != kmsg.ListOffsets
}

// isForNodes reports whether only nodes send a request.
func (e *endpoint) isForNodes(version int16) bool {
	return e.access.cluster == opClusterAction && e.key != actAsKey || e.key == kmsg.WriteTxnMarkers ||
		e.key == kmsg.AddPartitionsToTxn && version >= 4
}

// applyLimits comes before each request is served.
func (c *conn) applyLimits(call *wire.Call) error {
	r := c.route
	if r.isForNodes(call.Version) && c.permits(opClusterAction, theCluster, auth.ClusterName) {
		c.servesNode()
		return nil
	}
	if r.key == kmsg.JoinGroup || r.key == kmsg.SyncGroup {
		call.LeaveBudget()
	}
	if r.awaitsRoom {
		if err := c.AwaitRoom(); err != nil {
			return err
		}
	}
	c.beginUsage()
	return nil
}

// servesNode exempts the request from quotas, and its connection from the limit on idleness.
func (c *conn) servesNode() {
	c.MarkAsNode()
	c.usage.image = nil
}

// checkMentions refuses a request that would multiply a large description. Metadata answers once for each topic.
func checkMentions(req kmsg.Request) error {
	var names []string
	switch req := req.(type) {
	case *kmsg.DescribeConfigsRequest:
		names = each(req.Resources, func(r kmsg.DescribeConfigsRequestResource) string { return r.ResourceName })
	case *kmsg.DescribeGroupsRequest:
		names = req.Groups
	case *kmsg.ConsumerGroupDescribeRequest:
		names = req.Groups
	case *kmsg.OffsetFetchRequest:
		names = each(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	case *kmsg.DescribeTransactionsRequest:
		names = req.TransactionalIDs
	case *kmsg.DescribeProducersRequest:
		for _, t := range req.Topics {
			names = append(names, each(t.Partitions, func(p int32) string { return fmt.Sprintf("%.249s-%d", t.Topic, p) })...)
		}
	}
	if len(names) <= maxMentions {
		return nil
	}
	mentions := map[string]int{}
	for _, name := range names {
		if mentions[name]++; mentions[name] > maxMentions {
			return fmt.Errorf("a %s request names %.100q more than the limit of %d times", kmsg.NameForKey(req.Key()), name, maxMentions)
		}
	}
	return nil
}
