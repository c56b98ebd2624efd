package cli

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

// openProducer returns a producer for a topic, which is created if the cluster does that, and the size that its
// batches may have: what the topic takes, unless max.request.size says less.
func (s *session) openProducer(properties client.Properties, topic string, options ...kgo.Opt) (*kgo.Client, int, error) {
	c, err := s.connectWith(client.Producer, properties)
	if err != nil {
		return nil, 0, err
	}
	if err := s.awaitTopic(c, topic); err != nil {
		return nil, 0, err
	}
	r := client.NewReader(properties)
	limit := r.Int("max.request.size", client.DefaultMaxRequestBytes)
	taken, _ := admin.MaxBatchBytes(s.ctx, c, topic) // a producer may lack the right
	if taken > 0 && (!r.Has("max.request.size") || taken < limit && r.String("compression.type", "none") == "none") {
		limit = taken
	}
	limit = client.BatchLimit(limit)
	options = append(options, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchMaxBytes(limit))
	if !r.Has("buffer.memory") {
		options = append(options, kgo.MaxBufferedBytes(max(32<<20, int(limit))))
	}
	producer, err := c.Open(options...)
	return producer, int(limit), err
}

// creationWait is how long a topic is given to appear. Apache Kafka answers alike whether it creates one or not.
const creationWait = 3 * time.Second

// awaitTopic asks for a topic as a producer does, which creates it where the cluster allows, and says so.
func (s *session) awaitTopic(c *client.Client, topic string) error {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	var missing error
	for deadline := time.Now().Add(creationWait); time.Now().Before(deadline); req.AllowAutoTopicCreation = true {
		resp, err := req.RequestWith(s.ctx, c)
		if err != nil {
			return err
		}
		switch err := client.Refusal(resp.Topics[0].ErrorCode, nil); {
		case err == nil && missing != nil:
			s.noticef("%v (the cluster has now created it)", missing)
			return nil
		case err == nil:
			return nil
		case !kerr.IsRetriable(err):
			return fmt.Errorf("cannot produce to %q: %w", topic, err)
		case missing == nil:
			names, _ := topicNames(s.ctx, c)
			missing = admin.NotFound("topic", topic, names)
		default:
			time.Sleep(20 * time.Millisecond)
		}
	}
	return fmt.Errorf("%w (the cluster did not create it; use klamm topics --create)", missing)
}
