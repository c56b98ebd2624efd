package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// namedTimes stand for -1, -2 and so on, each with the version of ListOffsets that brought it.
var namedTimes = []struct {
	name    string
	version int16
}{{"latest", 0}, {"earliest", 0}, {"max-timestamp", 7}, {"earliest-local", 8}, {"latest-tiered", 9}, {"earliest-pending-upload", 11}}

func getOffsetsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "get-offsets",
		Short: "Print partitions' offsets, at either end or at a time",
		Example: `  klamm get-offsets --topic orders
  klamm get-offsets --topic-partitions 'orders:0-3,audit.*' --time earliest`,
		Args: cobra.NoArgs,
		RunE: tool(getOffsets),
	}
	flags := command.Flags()
	connectionFlags(flags, client.Admin)
	alsoSpelled(flags, "bootstrap-server", "broker-list")
	jsonFlag(flags)
	flags.String("topic", "", "a topic's `name`, or a regular expression")
	flags.String("partitions", "", "only these partitions, as in `0,2`")
	mayBeEmpty(flags, "partitions") // as its default was in Kafka 2
	flags.String("topic-partitions", "", "`patterns` of topic:partition or topic:from-to, where the upper bound is left out")
	flags.String("time", "latest", "`ms` since 1970, or latest, earliest, max-timestamp, earliest-local, latest-tiered, earliest-pending-upload (-1 to -6)")
	flags.String("offsets", "1", "how many offsets to print for a partition, which can only be `1`")
	flags.Bool("exclude-internal-topics", false, "leave out internal topics")
	completeFromCluster(command, "topic", topicNames)
	return command
}

func getOffsets(s *session) error {
	if s.stringFlag("offsets") != "1" {
		return errors.New("--offsets can only be 1: brokers give one offset for a time")
	}
	timeMs, version, err := parseOffsetTime(s.stringFlag("time"))
	if err != nil {
		return err
	}
	c, topics, err := s.connectWithTopics()
	if err != nil {
		return err
	}
	if c.MaxVersion(kmsg.ListOffsets) < version {
		return fmt.Errorf("this cluster is too old for --time %s", s.stringFlag("time"))
	}
	topics = slices.DeleteFunc(topics, func(t admin.Topic) bool { return t.Internal && s.has("exclude-internal-topics") })
	partitions, err := chosenPartitions(s, topics)
	if err != nil {
		return err
	}
	offsets, err := admin.ListOffsets(s.ctx, c, partitions, admin.OffsetQuery{TimeMs: timeMs})
	entries := []partitionEntry{}
	for _, tp := range admin.Sorted(offsets) {
		if offsets[tp] >= 0 {
			entries = append(entries, partitionEntry{Topic: tp.Topic, Partition: &tp.Partition, Offset: new(offsets[tp])})
		}
	}
	if s.wantsJSON() { // which delete-records reads
		return errors.Join(err, s.printJSON(partitionsFile{Version: new(1), Partitions: entries}))
	}
	for _, entry := range entries {
		s.printf("%s:%d:%d\n", entry.Topic, *entry.Partition, *entry.Offset)
	}
	return err
}

func parseOffsetTime(text string) (timeMs int64, version int16, err error) {
	timeMs, err = strconv.ParseInt(text, 10, 64)
	for i, named := range namedTimes {
		if text == named.name || timeMs == int64(-1-i) {
			return int64(-1 - i), named.version, nil
		}
	}
	if err != nil || timeMs < 0 {
		return 0, 0, fmt.Errorf("--time %q is neither milliseconds since 1970 nor a name such as earliest or latest", text)
	}
	return timeMs, 0, nil
}

var partitionPattern = regexp.MustCompile(`^([^:]*)(?::(\d*)(-(\d*))?)?$`)

func chosenPartitions(s *session, topics admin.Topics) ([]protocol.TopicPartition, error) {
	patterns := []string{s.stringFlag("topic")}
	for _, flag := range []string{"topic", "partitions"} {
		if _, err := s.atMostOne("topic-partitions", flag); err != nil {
			return nil, err
		}
	}
	if s.has("topic-partitions") {
		patterns = strings.Split(s.stringFlag("topic-partitions"), ",")
	} else if list := s.stringFlag("partitions"); list != "" {
		ids, err := parseIDs(list, ",")
		if err != nil {
			return nil, fmt.Errorf("--partitions: %w", err)
		}
		patterns = nil
		for _, id := range ids {
			patterns = append(patterns, fmt.Sprintf("%s:%d", s.stringFlag("topic"), id))
		}
	}
	chosen, missing := map[protocol.TopicPartition]bool{}, errors.New("no partition matches")
	for _, pattern := range patterns {
		parts := partitionPattern.FindStringSubmatch(pattern)
		if parts == nil {
			return nil, fmt.Errorf("%q is not of the form topic, topic:3 or topic:0-3", pattern)
		}
		found, err := matching(topics, cmp.Or(parts[1], ".*"))
		if err != nil {
			return nil, err
		}
		if len(found) == 0 && parts[1] != "" {
			missing = admin.NotFound("topic", parts[1], topics.Names())
		}
		from, _ := strconv.Atoi(parts[2])
		to := math.MaxInt
		if parts[4] != "" {
			to, _ = strconv.Atoi(parts[4])
		} else if parts[2] != "" && parts[3] == "" {
			to = from + 1
		}
		for _, tp := range found.Partitions() {
			if int(tp.Partition) >= from && int(tp.Partition) < to {
				chosen[tp] = true
			}
		}
	}
	if len(chosen) == 0 {
		return nil, missing
	}
	return admin.Sorted(chosen), nil
}
