package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

type topicsTool struct {
	topic, topicID, assignment             string
	partitions, pageSize                   int32
	replicationFactor                      int16
	settings, removed                      []string
	ifExists, ifNotExists, excludeInternal bool
}

func topicsCommand() *cobra.Command {
	var t topicsTool
	command := &cobra.Command{
		Use:   "topics",
		Short: "Create, list, describe, grow and delete topics",
		Example: `  klamm topics --create --topic orders --partitions 6 --config retention.ms=86400000
  klamm topics --describe --topic orders
  klamm topics --describe --under-replicated-partitions --json
  klamm topics --delete --topic 'test-.*'`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	connectionFlags(flags, client.Admin)
	jsonFlag(flags)
	flags.StringVar(&t.topic, "topic", "", "a topic's `name`; but for --create, also a regular expression")
	flags.StringVar(&t.topicID, "topic-id", "", "the `id` of the topic to describe")
	flags.Int32Var(&t.partitions, "partitions", 0, "how many partitions the topic is to have")
	flags.Int16Var(&t.replicationFactor, "replication-factor", 0, "how many replicas each partition has")
	flags.StringVar(&t.assignment, "replica-assignment", "", "the brokers of every partition, as in `1:2,2:3,3:1`")
	flags.StringArrayVar(&t.settings, "config", nil, "a setting of the topic, as `key=value`; may be repeated")
	flags.StringArrayVar(&t.removed, "delete-config", nil, "a `key` to give back its default; may be repeated")
	flags.BoolVar(&t.ifExists, "if-exists", false, "do nothing if there is no such topic")
	flags.BoolVar(&t.ifNotExists, "if-not-exists", false, "do nothing if the topic exists")
	flags.BoolVar(&t.excludeInternal, "exclude-internal", false, "leave out internal topics")
	flags.Bool("topics-with-overrides", false, "describe only topics with settings that are not the default")
	flags.Int32Var(&t.pageSize, "partition-size-limit-per-response", 2000, "how many partitions to ask about at a time")
	flags.Bool("force", false, "do not ask before deleting by a pattern")
	filters := ""
	for _, filter := range partitionFilters {
		flags.Bool(filter.flag, false, "describe only partitions "+filter.help)
		filters += " " + filter.flag
	}
	refuse(flags, "disable-rack-aware", "the controller places replicas; use --replica-assignment to choose them")
	completeFromCluster(command, "topic", topicNames)
	command.RunE = tool(chooseAction(flags,
		action{"list", "list topics", "", "topic exclude-internal json", t.list},
		action{"describe", "show partitions, replicas and settings", "", "topic topic-id if-exists exclude-internal topics-with-overrides partition-size-limit-per-response json" + filters, t.describe},
		action{"create", "create a topic", "topic", "partitions replication-factor replica-assignment config if-not-exists", t.create},
		action{"alter", "add partitions, or change settings", "topic", "partitions replica-assignment config delete-config if-exists", t.alter},
		action{"delete", "delete topics", "topic", "if-exists force", t.delete},
	))
	return command
}

// selected returns the topics that the flags name. It is an error if they name some and there are none, unless
// --if-exists or --list is given.
func (t *topicsTool) selected(s *session) (*client.Client, admin.Topics, error) {
	c, all, err := s.connectWithTopics()
	if err != nil {
		return nil, nil, err
	}
	topics, missing := slices.Clone(all), error(nil)
	if t.topicID != "" {
		topics = slices.DeleteFunc(topics, func(topic admin.Topic) bool { return topic.ID != t.topicID })
		if missing = fmt.Errorf("no topic has the id %q", t.topicID); t.topic != "" {
			s.noticef("--topic has no effect beside --topic-id")
		}
	} else if t.topic != "" {
		if topics, err = matching(all, t.topic); err != nil {
			return nil, nil, err
		}
		missing = admin.NotFound("topic", t.topic, all.Names())
	}
	if len(topics) == 0 && missing != nil && !t.ifExists && !s.has("list") {
		return nil, nil, missing
	}
	return c, slices.DeleteFunc(topics, func(topic admin.Topic) bool { return topic.Internal && t.excludeInternal }), nil
}

func (t *topicsTool) list(s *session) error {
	_, topics, err := t.selected(s)
	if err != nil {
		return err
	}
	if s.wantsJSON() {
		return s.printJSON(topics.Names())
	}
	for _, topic := range topics {
		s.printf("%s\n", topic.Name)
	}
	if len(topics) == 0 {
		s.printf("\n") // as Kafka's does
	}
	return nil
}

func (t *topicsTool) replicaAssignment() (assignment [][]int32, err error) {
	if t.assignment == "" {
		return nil, nil
	}
	for partition := range strings.SplitSeq(t.assignment, ",") {
		replicas, err := parseIDs(partition, ":")
		if err != nil {
			return nil, fmt.Errorf("--replica-assignment: %w", err)
		}
		if assignment = append(assignment, replicas); len(replicas) != len(assignment[0]) {
			return nil, fmt.Errorf("--replica-assignment: partition %d has %d replicas, and partition 0 has %d", len(assignment)-1, len(replicas), len(assignment[0]))
		}
	}
	return assignment, nil
}

func (t *topicsTool) newTopic(s *session) (kmsg.CreateTopicsRequestTopic, error) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: t.topic, NumPartitions: -1, ReplicationFactor: -1}
	for flag, value := range map[string]int{"partitions": int(t.partitions), "replication-factor": int(t.replicationFactor)} {
		if _, err := s.atMostOne("replica-assignment", flag); err != nil {
			return topic, err
		}
		if s.has(flag) && value < 1 {
			return topic, fmt.Errorf("--%s must be 1 or more, not %d", flag, value)
		}
	}
	if s.has("partitions") {
		topic.NumPartitions = t.partitions
	}
	if s.has("replication-factor") {
		topic.ReplicationFactor = t.replicationFactor
	}
	assignment, err := t.replicaAssignment()
	if err != nil {
		return topic, err
	}
	for i, replicas := range assignment {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	settings, err := t.givenSettings()
	for key, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return topic, err
}

func (t *topicsTool) givenSettings() (map[string]string, error) {
	properties, err := client.Read("", "--config", t.settings)
	settings := map[string]string{}
	for _, p := range properties {
		settings[p.Key] = strings.TrimSpace(p.Value)
	}
	return settings, err
}

func (t *topicsTool) create(s *session) error {
	topic, err := t.newTopic(s)
	if err != nil {
		return err
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	if err = admin.CreateTopic(s.ctx, c, topic); err == nil {
		s.printf("Created topic %s.\n", t.topic)
	} else if t.ifNotExists && errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}

func (t *topicsTool) alter(s *session) error {
	assignment, err := t.replicaAssignment()
	if err != nil {
		return err
	}
	if assignment != nil && len(assignment) != int(t.partitions) {
		return fmt.Errorf("--replica-assignment must list all %d partitions, the old ones too, not %d", t.partitions, len(assignment))
	}
	settings, err := t.givenSettings()
	if err != nil {
		return err
	}
	changesSettings := len(settings)+len(t.removed) > 0
	if !changesSettings && !s.has("partitions") {
		return errors.New("--alter needs --partitions, --config or --delete-config")
	}
	c, topics, err := t.selected(s)
	if err != nil || len(topics) == 0 {
		return err
	}
	for i := 0; changesSettings && i < len(topics); i++ {
		if err := alterResource(s, c, entity{entityType: topicEntities, name: topics[i].Name}, settings, t.removed); err != nil {
			return err
		}
		s.printf("Updated config for topic %s.\n", topics[i].Name)
	}
	if !s.has("partitions") {
		return nil
	}
	return t.grow(s, c, topics, assignment)
}

func (t *topicsTool) grow(s *session, c *client.Client, topics admin.Topics, assignment [][]int32) error {
	var asked []kmsg.CreatePartitionsRequestTopic
	for _, topic := range topics {
		grown := kmsg.CreatePartitionsRequestTopic{Topic: topic.Name, Count: t.partitions}
		for _, replicas := range assignment[min(len(topic.Partitions), len(assignment)):] {
			grown.Assignment = append(grown.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
		}
		asked = append(asked, grown)
	}
	grown, err := admin.GrowTopics(s.ctx, c, asked...)
	for _, name := range grown {
		s.noticef("Topic %s now has %d partitions. Keys will move: a key's new records may go to another partition than its old ones.", name, t.partitions)
	}
	return err
}

func (t *topicsTool) delete(s *session) error {
	c, topics, err := t.selected(s)
	if err != nil || len(topics) == 0 {
		return err
	}
	if topics[0].Name != t.topic {
		if topics = slices.DeleteFunc(topics, func(topic admin.Topic) bool { return topic.Internal }); len(topics) == 0 {
			return fmt.Errorf("%q matches only internal topics, which a pattern does not delete", t.topic)
		}
		s.noticef("%q matches these topics, to be deleted: %s", t.topic, strings.Join(topics.Names(), ", "))
		if !s.has("force") {
			if err := s.confirm("Delete them, with all their records?"); err != nil {
				return err
			}
		}
	}
	return admin.DeleteTopics(s.ctx, c, topics.Names()...)
}
