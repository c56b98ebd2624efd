package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

// CreateTopic creates one topic.
func CreateTopic(ctx context.Context, c *client.Client, topic kmsg.CreateTopicsRequestTopic) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, topic)
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return err
	}
	for _, created := range resp.Topics {
		if err := client.Refusal(created.ErrorCode, created.ErrorMessage); err != nil {
			return fmt.Errorf("cannot create topic %q: %w", topic.Topic, err)
		}
	}
	return nil
}

// GrowTopics adds partitions, and returns the topics that have grown, also beside an error.
func GrowTopics(ctx context.Context, c *client.Client, topics ...kmsg.CreatePartitionsRequestTopic) (grown []string, err error) {
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.Topics = topics
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, topic := range resp.Topics {
		if refusal := client.Refusal(topic.ErrorCode, topic.ErrorMessage); refusal != nil {
			err = errors.Join(err, fmt.Errorf("cannot add partitions to %q: %w", topic.Topic, refusal))
		} else {
			grown = append(grown, topic.Topic)
		}
	}
	return grown, err
}

// DeleteTopics deletes topics with all their records.
func DeleteTopics(ctx context.Context, c *client.Client, names ...string) error {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames = names
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, c)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		if refusal := client.Refusal(topic.ErrorCode, topic.ErrorMessage); refusal != nil {
			name := names[0]
			if topic.Topic != nil {
				name = *topic.Topic
			}
			err = errors.Join(err, fmt.Errorf("cannot delete topic %q: %w", name, refusal))
		}
	}
	return err
}
