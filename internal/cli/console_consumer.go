package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

var consumerFlags = []propertyFlag{{"group", "group.id"}, {"isolation-level", "isolation.level"}}

type consoleConsumer struct {
	subscription
	offset, formatterFile     string
	formatterPairs            []string
	maxMessages, timeoutMs    int64
	fromBeginning, skipErrors bool
}

func consoleConsumerCommand() *cobra.Command {
	var c consoleConsumer
	command := &cobra.Command{
		Use:   "console-consumer",
		Short: "Print a topic's records",
		Long: `Print a topic's records until Ctrl-C. With --group, what was printed is committed.

Formatter properties: print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key,
print.value, key.separator, line.separator, headers.separator, null.literal, key.deserializer,
value.deserializer, headers.deserializer.`,
		Example: `  klamm console-consumer --topic orders --from-beginning --formatter-property print.key=true
  klamm console-consumer --topic orders --group billing
  klamm console-consumer --topic orders --partition 2 --offset 1500 --max-messages 10`,
		Args: cobra.NoArgs,
		RunE: tool(c.run),
	}
	flags := command.Flags()
	c.subscription.declare(command)
	declarePropertyFlags(flags, consumerFlags)
	flags.Int32Var(&c.partition, "partition", 0, "read this partition alone")
	flags.StringVar(&c.offset, "offset", "", "where to begin in --partition: a `number`, earliest or latest")
	flags.BoolVar(&c.fromBeginning, "from-beginning", false, "begin with the oldest record, where the group has committed nothing")
	flags.Int64Var(&c.maxMessages, "max-messages", -1, "stop after this many records")
	flags.Int64Var(&c.timeoutMs, "timeout-ms", -1, "stop when no record has come for this long")
	flags.BoolVar(&c.skipErrors, "skip-message-on-error", false, "pass over a record that cannot be formatted")
	flags.String("formatter", "", "the `class` of one of Kafka's own formatters")
	flags.String("key-deserializer", "", "the `class` of one of Kafka's own deserializers, for keys")
	flags.String("value-deserializer", "", "the `class` of one of Kafka's own deserializers, for values")
	flags.StringVar(&c.formatterFile, "formatter-config", "", "a `file` of formatter properties")
	flags.StringArrayVar(&c.formatterPairs, "formatter-property", nil, "what is printed, as `key=value`; may be repeated")
	alsoSpelled(flags, "formatter-property", "property")
	refuse(flags, "enable-systest-events", "it serves only Apache Kafka's own system tests")
	completeFromCluster(command, "group", admin.GroupNames)
	return command
}

func (c *consoleConsumer) run(s *session) error {
	format, err := c.formatter(s)
	if err != nil {
		return err
	}
	properties, err := c.properties(s)
	if err != nil {
		return err
	}
	consumer, err := c.open(s, properties)
	if err != nil {
		return err
	}
	if s.watched() {
		s.notice(c.awaited(properties))
	}
	count, err := c.print(s, consumer, format)
	if isClosedPipe(err) {
		return cmp.Or(consumer.close(), err)
	}
	err = errors.Join(err, consumer.close())
	s.noticef("Processed a total of %d messages", count)
	return err
}

func (c *consoleConsumer) formatter(s *session) (formatter, error) {
	properties, err := client.Read(c.formatterFile, "--formatter-property", c.formatterPairs)
	if err != nil {
		return nil, err
	}
	for _, flag := range []string{"formatter", "key-deserializer", "value-deserializer"} {
		if s.has(flag) {
			properties.Set(strings.ReplaceAll(flag, "-", "."), s.stringFlag(flag), "--"+flag)
		}
	}
	r := client.NewReader(properties)
	format := newFormatter(r)
	return format, s.checkRead(r)
}

// properties returns the client's, and settles where a single partition is read from.
func (c *consoleConsumer) properties(s *session) (client.Properties, error) {
	for _, pair := range [][]string{{"partition", "group"}, {"partition", "include"}, {"offset", "from-beginning"}} {
		if _, err := s.atMostOne(pair...); err != nil {
			return nil, err
		}
	}
	if s.has("offset") && !s.has("partition") {
		return nil, errors.New("--offset needs --partition")
	}
	properties, err := s.propertiesWith(consumerFlags)
	if err != nil {
		return nil, err
	}
	if reset, ok := properties.Lookup("auto.offset.reset"); c.fromBeginning && ok && reset.Value != "earliest" {
		return nil, reset.Errorf("%s contradicts --from-beginning", reset.Value)
	}
	if c.fromBeginning {
		properties.Set("auto.offset.reset", "earliest", "--from-beginning")
	}
	if !s.has("partition") {
		return properties, nil
	}
	properties.Set("group.id", "", "--partition")
	switch offset, err := strconv.ParseInt(c.offset, 10, 64); {
	case c.fromBeginning || strings.EqualFold(c.offset, "earliest"):
		c.start = new(kgo.NewOffset().AtStart())
	case c.offset == "" || strings.EqualFold(c.offset, "latest"):
		c.start = new(kgo.NewOffset().AtEnd())
	case err != nil || offset < 0:
		return nil, fmt.Errorf("--offset must be a number from 0 up, earliest or latest, not %q", c.offset)
	default:
		c.start = new(kgo.NewOffset().At(offset))
	}
	return properties, nil
}

// awaited tells a person what an empty screen means.
func (c *consoleConsumer) awaited(properties client.Properties) string {
	source := cmp.Or(c.topic, "the topics that match "+c.include)
	switch group := properties.Get("group.id"); {
	case group != "":
		return fmt.Sprintf("Reading %s from where group %s stands. Ctrl-C commits and stops.", source, group)
	case cmp.Or(properties.Get("auto.offset.reset"), "latest") == "latest" && cmp.Or(c.offset, "latest") == "latest":
		return fmt.Sprintf("Waiting for new records in %s; --from-beginning shows the old ones too. Ctrl-C stops.", source)
	}
	return fmt.Sprintf("Reading %s, and then waiting for new records. Ctrl-C stops.", source)
}

// print marks records as done only once they have left the process.
func (c *consoleConsumer) print(s *session, consumer *consumer, format formatter) (count int64, err error) {
	var text []byte
	for c.maxMessages < 0 || count < c.maxMessages {
		records, err := consumer.poll(time.Duration(c.timeoutMs)*time.Millisecond, c.maxMessages-count)
		if errors.Is(err, context.DeadlineExceeded) {
			s.noticef("No record came for %d ms.", c.timeoutMs)
			return count, nil
		} else if s.ctx.Err() != nil {
			return count, nil
		}
		for i, record := range records {
			var bad error
			if text, bad = format(text[:0], record); bad == nil {
				_, _ = s.out.Write(text) // Flush has the error
				continue
			}
			bad = fmt.Errorf("%s-%d at offset %d: %w", record.Topic, record.Partition, record.Offset, bad)
			if !c.skipErrors {
				records, err = records[:i], fmt.Errorf("%w; --skip-message-on-error passes over such records", bad)
				break
			}
			s.noticef("skipped %v", bad)
		}
		if err := s.out.Flush(); err != nil {
			return count, err
		}
		consumer.MarkCommitRecords(records...)
		if count += int64(len(records)); err != nil {
			return count, err
		}
	}
	return count, nil
}
