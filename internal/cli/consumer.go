package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// subscription is what a consuming tool reads.
type subscription struct {
	topic, include string
	partition      int32
	start          *kgo.Offset // in partition; nil reads them all
}

func (sub *subscription) declare(command *cobra.Command) {
	flags := command.Flags()
	connectionFlags(flags, client.Consumer)
	flags.StringVar(&sub.topic, "topic", "", "the `name` of the topic")
	flags.StringVar(&sub.include, "include", "", "a regular `expression` for the topics to read")
	alsoSpelled(flags, "include", "whitelist")
	completeFromCluster(command, "topic", topicNames)
}

// consumer reads a subscription, in a group if one is named. It commits the records that are marked.
type consumer struct {
	*kgo.Client
	session       *session
	admin         *client.Client
	commits       bool
	readCommitted bool
	byPattern     bool // so that topics may come and go
}

func (sub *subscription) open(s *session, properties client.Properties, options ...kgo.Opt) (*consumer, error) {
	if _, err := s.oneOf("topic", "include"); err != nil {
		return nil, err
	}
	if sub.include != "" {
		properties.SetDefault("metadata.max.age.ms", "5000") // how soon a new topic is seen
	}
	c, err := s.connectWith(client.Consumer, properties)
	if err != nil {
		return nil, err
	}
	r := client.NewReader(properties)
	what, err := sub.options(s, c, r)
	if err != nil {
		return nil, err
	}
	reader := &consumer{session: s, admin: c, byPattern: sub.include != "", readCommitted: r.Choice("isolation.level", "read_uncommitted", "read_committed") == "read_committed"}
	opened := make(chan struct{})
	defer close(opened)
	if r.String("group.id", "") != "" {
		if r.Choice("group.protocol", "classic", "consumer") == "consumer" {
			if err := c.Require(kmsg.ConsumerGroupHeartbeat); err != nil {
				return nil, fmt.Errorf("group.protocol=consumer: %w", err)
			}
		}
		what = append(what, kgo.BlockRebalanceOnPoll())
		if reader.commits = r.Bool("enable.auto.commit", true); reader.commits {
			what = append(what, kgo.AdjustFetchOffsetsFn(func(ctx context.Context, starts startOffsets) (startOffsets, error) {
				<-opened
				return starts, reader.commitStarts(ctx, starts)
			}))
		}
	}
	reader.Client, err = c.Open(append(what, options...)...)
	return reader, err
}

func (sub *subscription) options(s *session, c *client.Client, r *client.Reader) ([]kgo.Opt, error) {
	topics, err := admin.ListTopics(s.ctx, c)
	if err != nil {
		return nil, err
	}
	if sub.include != "" {
		if !r.Bool("exclude.internal.topics", true) {
			return nil, errors.New("exclude.internal.topics=false cannot work with --include; name the internal topic with --topic")
		}
		pattern, err := namePattern(sub.include)
		if err != nil {
			return nil, err
		}
		if found, _ := matching(topics, sub.include); len(found) == 0 {
			s.noticef("No topic matches %s yet.", sub.include)
		}
		return []kgo.Opt{kgo.ConsumeRegex(), kgo.ConsumeTopics(pattern.String())}, nil
	}
	if sub.start != nil {
		_, err := topics.FindPartition(protocol.TopicPartition{Topic: sub.topic, Partition: sub.partition})
		return []kgo.Opt{kgo.ConsumePartitions(startOffsets{sub.topic: {sub.partition: *sub.start}})}, err
	}
	if _, err := topics.Find(sub.topic); err != nil && !r.Bool("allow.auto.create.topics", false) {
		return nil, err
	}
	return []kgo.Opt{kgo.ConsumeTopics(sub.topic)}, nil
}

type startOffsets = map[string]map[int32]kgo.Offset

// commitStarts commits where a group begins in the partitions that it has no offset for, as the Java client does.
// Otherwise a member that saw no record would skip, on its next run, all that came in between.
func (c *consumer) commitStarts(ctx context.Context, starts startOffsets) error {
	byEnd := map[int64][]protocol.TopicPartition{}
	for topic, partitions := range starts {
		for partition, start := range partitions {
			if end := start.EpochOffset().Offset; end == admin.Latest || end == admin.Earliest {
				byEnd[end] = append(byEnd[end], protocol.TopicPartition{Topic: topic, Partition: partition})
			}
		}
	}
	commit := map[string]map[int32]kgo.EpochOffset{}
	for end, partitions := range byEnd {
		// A partition without a leader is left to the client, which waits for one.
		offsets, _ := admin.ListOffsets(ctx, c.admin, partitions, admin.OffsetQuery{TimeMs: end, ReadCommitted: c.readCommitted})
		for tp, offset := range offsets {
			starts[tp.Topic][tp.Partition] = kgo.NewOffset().At(offset)
			if commit[tp.Topic] == nil {
				commit[tp.Topic] = map[int32]kgo.EpochOffset{}
			}
			commit[tp.Topic][tp.Partition] = kgo.EpochOffset{Epoch: -1, Offset: offset}
		}
	}
	c.CommitOffsetsSync(ctx, commit, nil) // if a rebalance refuses it, the next assignment comes here again
	return ctx.Err()
}

// poll waits for at most limit records, if that is above 0. Unless patience is negative, it returns
// context.DeadlineExceeded when none has come for that long.
func (c *consumer) poll(patience time.Duration, limit int64) ([]*kgo.Record, error) {
	ctx := c.session.ctx
	if patience >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	for {
		c.AllowRebalance()
		fetches := c.PollRecords(ctx, int(max(limit, 0)))
		records := fetches.Records()
		for _, failure := range fetches.Errors() {
			if err := c.judge(failure); err != nil {
				return records, err
			}
		}
		if len(records) > 0 {
			return records, nil
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// judge returns the failures that will not pass, and gives notice of the others.
func (c *consumer) judge(failure kgo.FetchError) error {
	err := failure.Err
	_, noticed := errors.AsType[*client.UnreachableError](err) // the client has given notice of that
	if noticed || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	if errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition) {
		gone := fmt.Errorf("topic %q has been deleted", failure.Topic)
		if !c.byPattern {
			return gone
		}
		c.session.noticef("%v", gone)
		c.PurgeTopicsFromConsuming(failure.Topic)
		return nil
	}
	if failure.Topic != "" {
		err = fmt.Errorf("%s-%d: %w", failure.Topic, failure.Partition, err)
	}
	_, lost := errors.AsType[*kgo.ErrDataLoss](err)
	_, inGroup := errors.AsType[*kgo.ErrGroupSession](err)
	_, refused := errors.AsType[*kerr.Error](err)
	evicted := errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.FencedMemberEpoch)
	if lost || evicted || inGroup && !refused || kerr.IsRetriable(err) {
		c.session.noticef("%v; going on", err)
		return nil
	}
	return err
}

// close commits what is marked, and leaves the group.
func (c *consumer) close() (err error) {
	if c.commits {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		if err = c.CommitMarkedOffsets(ctx); errors.Is(err, kerr.RebalanceInProgress) {
			err = nil // leaving commits once more
		} else if err != nil {
			err = fmt.Errorf("the last records were not committed, so the group will get them again: %w", err)
		}
	}
	c.CloseAllowingRebalance()
	return err
}
