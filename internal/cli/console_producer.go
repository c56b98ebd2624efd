package cli

import (
	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/client"
)

var producerFlags = []propertyFlag{
	{"compression-codec", "compression.type"}, {"request-required-acks", "acks"}, {"batch-size", "batch.size"},
	{"max-partition-memory-bytes", "batch.size"}, {"max-block-ms", "max.block.ms"}, {"max-memory-bytes", "buffer.memory"},
	{"message-send-max-retries", "retries"}, {"metadata-expiry-ms", "metadata.max.age.ms"}, {"timeout", "linger.ms"},
	{"request-timeout-ms", "request.timeout.ms"}, {"retry-backoff-ms", "retry.backoff.ms"}, {"socket-buffer-size", "send.buffer.bytes"},
}

type consoleProducer struct {
	topic, readerClass, readerFile string
	readerPairs                    []string
	sync                           bool
}

func consoleProducerCommand() *cobra.Command {
	var p consoleProducer
	command := &cobra.Command{
		Use:   "console-producer",
		Short: "Store each line of standard input as a record",
		Long: `Store each line of standard input as a record. The exit status is 1 if any line was not stored.

Reader properties: parse.key, key.separator (a tab), parse.headers, headers.delimiter (a tab),
headers.separator (a comma), headers.key.separator (a colon), null.marker, ignore.error.`,
		Example: `  klamm console-producer --topic orders < orders.txt
  echo 'alice,paid' | klamm console-producer --topic orders --reader-property parse.key=true --reader-property key.separator=,`,
		Args: cobra.NoArgs,
		RunE: tool(p.run),
	}
	flags := command.Flags()
	connectionFlags(flags, client.Producer)
	declarePropertyFlags(flags, producerFlags)
	valueOptional(flags, "compression-codec", "gzip")
	flags.StringVar(&p.topic, "topic", "", "the `name` of the topic")
	flags.BoolVar(&p.sync, "sync", false, "wait until each line is stored before sending the next")
	flags.StringVar(&p.readerClass, "line-reader", "", "Kafka's LineMessageReader, the one `class` that is built in")
	flags.StringVar(&p.readerFile, "reader-config", "", "a `file` of reader properties")
	flags.StringArrayVar(&p.readerPairs, "reader-property", nil, "how lines are split, as `key=value`; may be repeated")
	alsoSpelled(flags, "reader-property", "property")
	completeFromCluster(command, "topic", topicNames)
	return command
}

func (p *consoleProducer) run(s *session) error {
	if err := s.require("topic"); err != nil {
		return err
	}
	readerProperties, err := client.Read(p.readerFile, "--reader-property", p.readerPairs)
	if err != nil {
		return err
	}
	if p.readerClass != "" {
		readerProperties.Set("class", p.readerClass, "--line-reader")
	}
	format, err := newLineFormat(s, readerProperties)
	if err != nil {
		return err
	}
	properties, err := s.propertiesWith(producerFlags)
	if err != nil {
		return err
	}
	if id, ok := properties.Lookup("transactional.id"); ok {
		return id.Errorf("the console producer makes no transactions")
	}
	if p.sync {
		properties.SetDefault("linger.ms", "0")
	}
	producer, limitBytes, err := s.openProducer(properties, p.topic)
	if err != nil {
		return err
	}
	defer producer.Close()
	sender := &lineSender{format: format, sync: p.sync, session: s, limitBytes: limitBytes}
	sender.producer = client.NewSender(producer, sender.answered)
	return sender.sendInput()
}
