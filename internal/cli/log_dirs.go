package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

func logDirsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "log-dirs",
		Short:   "Show the size of each replica, by broker and directory",
		Example: `  klamm log-dirs --describe --topic-list orders,audit --json`,
		Args:    cobra.NoArgs,
	}
	flags := command.Flags()
	connectionFlags(flags, client.Operator)
	jsonFlag(flags)
	flags.String("broker-list", "", "only these brokers, as in `1,2`")
	flags.String("topic-list", "", "only these topics, as in `orders,audit`")
	mayBeEmpty(flags, "broker-list", "topic-list") // as Kafka's defaults are
	command.RunE = tool(chooseAction(flags, action{"describe", "describe the directories", "", "broker-list topic-list json", describeLogDirs}))
	return command
}

type brokerUsage struct {
	Broker  int32      `json:"broker"`
	LogDirs []dirUsage `json:"logDirs"`
}

type dirUsage struct {
	Partitions []replicaUsage `json:"partitions"`
	Error      *string        `json:"error"`
	LogDir     string         `json:"logDir"`
}

type replicaUsage struct {
	Partition string `json:"partition"`
	Size      int64  `json:"size"`
	OffsetLag int64  `json:"offsetLag"`
	IsFuture  bool   `json:"isFuture"`
}

// listedBrokers returns the brokers of --broker-list, which must be live, or else all that are.
func listedBrokers(s *session, c *client.Client) ([]int32, error) {
	live, err := admin.BrokerIDs(s.ctx, c)
	if err != nil || s.stringFlag("broker-list") == "" {
		return live, err
	}
	listed, err := parseIDs(s.stringFlag("broker-list"), ",")
	if err != nil {
		return nil, fmt.Errorf("--broker-list takes broker ids: %w", err)
	}
	return listed, checkLive(listed, live)
}

func checkLive(brokers, live []int32) error {
	for _, id := range brokers {
		if !slices.Contains(live, id) {
			return fmt.Errorf("there is no live broker %d; the live ones are %s", id, joinIDs(live))
		}
	}
	return nil
}

func describeLogDirs(s *session) error {
	c, topics, err := s.connectWithTopics()
	if err != nil {
		return err
	}
	wanted := strings.Fields(strings.ReplaceAll(s.stringFlag("topic-list"), ",", " "))
	for _, name := range wanted {
		if _, err := topics.Find(name); err != nil {
			return err
		}
	}
	brokers, err := listedBrokers(s, c)
	if err != nil {
		return err
	}
	result := struct {
		Brokers []brokerUsage `json:"brokers"`
		Version int           `json:"version"`
	}{Version: 1}
	for _, broker := range brokers {
		dirs, err := admin.LogDirs(s.ctx, c, broker)
		if err != nil {
			return err
		}
		usage := brokerUsage{Broker: broker}
		for _, dir := range dirs {
			usage.LogDirs = append(usage.LogDirs, usageOf(dir, wanted))
		}
		result.Brokers = append(result.Brokers, usage)
	}
	if s.wantsJSON() {
		return s.printJSON(result)
	}
	// Scripts skip these two lines by number.
	s.printf("Querying brokers for log directories information\nReceived log directory information from brokers %s\n", joinIDs(brokers))
	return json.NewEncoder(s.out).Encode(result)
}

func usageOf(dir kmsg.DescribeLogDirsResponseDir, topics []string) dirUsage {
	usage, replicas := dirUsage{LogDir: dir.Dir, Partitions: []replicaUsage{}}, map[protocol.TopicPartition]replicaUsage{}
	if err := client.Refusal(dir.ErrorCode, nil); err != nil {
		usage.Error = new(err.Error())
	}
	for _, t := range dir.Topics {
		for _, p := range t.Partitions {
			if tp := (protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition}); len(topics) == 0 || slices.Contains(topics, t.Topic) {
				replicas[tp] = replicaUsage{tp.String(), p.Size, p.OffsetLag, p.IsFuture}
			}
		}
	}
	for _, tp := range admin.Sorted(replicas) {
		usage.Partitions = append(usage.Partitions, replicas[tp])
	}
	return usage
}
