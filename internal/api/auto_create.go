package api

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/protocol"
)

// implicitChangeTimeout is how long a request waits for a change that it did not ask for, such as a topic made on
// first use. It is short because the client's other requests wait behind it, and the client asks again.
const implicitChangeTimeout = 2 * time.Second

// autoCreate makes the named topics that do not exist, and returns the error codes of those that it cannot.
func (c *conn) autoCreate(asked []kmsg.MetadataRequestTopic) map[string]int16 {
	var missing []string
	for _, topic := range asked {
		if !namesByID(topic) && c.image().Topic(*topic.Topic) == nil && c.permits(opDescribe, aTopic, *topic.Topic) {
			missing = append(missing, *topic.Topic)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	refusals := map[string]int16{}
	for _, name := range withhold(&missing, c.mayCreate) {
		refusals[name] = errTopicDenied.Code
	}
	ctx, cancel := context.WithTimeout(c.Context(), implicitChangeTimeout)
	defer cancel()
	create := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: int32(implicitChangeTimeout.Milliseconds())}
	slices.Sort(missing)
	for _, name := range slices.Compact(missing) {
		if protocol.IsInternalTopic(name) {
			_ = c.Member.EnsureInternalTopic(ctx, name) // on failure the topic is reported as unknown
		} else if controller.CheckTopicName(name) == nil && !c.Links.Expects(ctx, name) {
			create.Topics = append(create.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1})
		}
	}
	if len(create.Topics) == 0 {
		return refusals
	}
	c.fillTopicDefaults(create)
	created := c.forwardWithin(ctx, create).(*kmsg.CreateTopicsResponse)
	c.audit(create, created)
	for _, topic := range created.Topics {
		switch topic.ErrorCode {
		case 0, kerr.TopicAlreadyExists.Code, kerr.RequestTimedOut.Code, kerr.ThrottlingQuotaExceeded.Code:
		default:
			refusals[topic.Topic] = topic.ErrorCode
		}
	}
	return refusals
}
