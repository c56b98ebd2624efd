package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// meterTopicChanges charges the caller for the partitions that a forwarded request creates or deletes. A caller who is
// in debt is refused, unless the request is too old to know that error.
func (c *conn) meterTopicChanges(req kmsg.Request, forward func() kmsg.Response) kmsg.Response {
	const key = metadata.ControllerMutationRate
	meter := c.meter(key)
	refusedFrom, changesTopics := map[kmsg.Key]int16{kmsg.CreateTopics: 6, kmsg.DeleteTopics: 5, kmsg.CreatePartitions: 3}[kmsg.Key(req.Key())]
	if meter == nil || !changesTopics || isValidationOnly(req) {
		return forward()
	}
	if debt := meter.Debt(time.Now()); debt > 0 && req.GetVersion() >= refusedFrom {
		c.usage.owe(key, debt)
		return failed(req, protocol.Errorf(kerr.ThrottlingQuotaExceeded, "The quota %s is used up for %v.", key, debt.Round(time.Millisecond)))
	}
	before := c.image()
	resp := forward()
	c.usage.owe(key, meter.Charge(float64(changedPartitions(before, c.image(), resp)), time.Now()))
	return resp
}

// changedPartitions counts them in the topics that a reply says were changed.
func changedPartitions(before, after *metadata.Image, resp kmsg.Response) (count int) {
	size := func(image *metadata.Image, name string) int {
		if topic := image.Topic(name); topic != nil {
			return int(topic.NumPartitions())
		}
		return 0
	}
	add := func(name *string, code int16) {
		if name != nil && code == 0 {
			change := size(after, *name) - size(before, *name)
			count += max(change, -change)
		}
	}
	switch resp := resp.(type) {
	case *kmsg.CreateTopicsResponse:
		for _, t := range resp.Topics {
			add(&t.Topic, t.ErrorCode)
		}
	case *kmsg.DeleteTopicsResponse:
		for _, t := range resp.Topics {
			add(t.Topic, t.ErrorCode)
		}
	case *kmsg.CreatePartitionsResponse:
		for _, t := range resp.Topics {
			add(&t.Topic, t.ErrorCode)
		}
	}
	return count
}
