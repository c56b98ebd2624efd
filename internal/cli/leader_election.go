package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

func leaderElectionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "leader-election",
		Short: "Give partitions their preferred leader, or any leader",
		Long: `A preferred election gives a partition to its first replica, if that is in sync. An unclean one gives a
partition without a leader to any live replica, and loses the records which that replica lacks.

A file lists partitions as {"partitions": [{"topic": "orders", "partition": 0}]}.`,
		Example: `  klamm leader-election --election-type preferred --all-topic-partitions
  klamm leader-election --election-type unclean --topic orders --partition 3`,
		Args: cobra.NoArgs,
		RunE: tool(electLeaders),
	}
	flags := command.Flags()
	connectionFlags(flags, client.Operator)
	flags.String("election-type", "", "`preferred` or unclean")
	flags.Bool("all-topic-partitions", false, "every partition that needs it")
	flags.String("topic", "", "the `name` of one partition's topic")
	flags.Int32("partition", 0, "that partition's number")
	flags.String("path-to-json-file", "", "a `file` that lists partitions")
	completeFromCluster(command, "topic", topicNames)
	return command
}

// electionScope returns nil for all partitions.
func electionScope(s *session) ([]protocol.TopicPartition, error) {
	scope, err := s.oneOf("all-topic-partitions", "topic", "path-to-json-file")
	switch {
	case err == nil && s.has("topic") != s.has("partition"):
		return nil, errors.New("--topic and --partition go together")
	case scope == "topic":
		partition, err := s.command.Flags().GetInt32("partition")
		return []protocol.TopicPartition{{Topic: s.stringFlag("topic"), Partition: partition}}, err
	case scope == "path-to-json-file":
		entries, err := readPartitions(s.stringFlag(scope))
		return admin.Sorted(entries), err
	}
	return nil, err
}

func electLeaders(s *session) error {
	req, kind := kmsg.NewPtrElectLeadersRequest(), strings.ToUpper(s.stringFlag("election-type"))
	if kind == "UNCLEAN" {
		req.ElectionType = 1
	} else if kind != "PREFERRED" {
		return errors.New("--election-type must be preferred or unclean")
	}
	partitions, err := electionScope(s)
	if err != nil {
		return err
	}
	c, topics, err := s.connectWithTopics()
	if err != nil {
		return err
	}
	for _, tp := range partitions {
		if _, err := topics.FindPartition(tp); err != nil {
			return err
		}
	}
	for topic, ids := range admin.ByTopic(partitions) {
		req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: ids})
	}
	resp, err := req.RequestWith(s.ctx, c)
	if err != nil {
		return err
	}
	if resp.ErrorCode == kerr.RequestTimedOut.Code && len(resp.Topics) == 0 { // only a partition has room for the cause
		return errors.New("the request timed out, so the outcome is unknown; check that a majority of the controllers is running")
	}
	results := map[protocol.TopicPartition]error{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			results[protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = client.Refusal(p.ErrorCode, p.ErrorMessage)
		}
	}
	var elected, unchanged []string
	failures := []error{client.Refusal(resp.ErrorCode, nil)}
	for _, tp := range admin.Sorted(results) {
		if err := results[tp]; err == nil {
			elected = append(elected, tp.String())
		} else if errors.Is(err, kerr.ElectionNotNeeded) {
			unchanged = append(unchanged, tp.String())
		} else {
			failures = append(failures, fmt.Errorf("no leader was elected for %s: %w", tp, err))
		}
	}
	if elected != nil {
		s.printf("Successfully completed leader election (%s) for partitions %s\n", kind, strings.Join(elected, ", "))
	}
	if unchanged != nil {
		s.printf("Valid replica already elected for partitions %s\n", strings.Join(unchanged, ", "))
	}
	return errors.Join(failures...)
}
