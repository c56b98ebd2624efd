package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

// propertyFlag is a flag that stands for a client property.
type propertyFlag struct{ flag, key string }

func declarePropertyFlags(flags *pflag.FlagSet, declared []propertyFlag) {
	for _, p := range declared {
		flags.String(p.flag, "", "sets the client property "+p.key)
	}
}

// propertiesWith returns the client's properties, with those of the given flags last.
func (s *session) propertiesWith(declared []propertyFlag) (client.Properties, error) {
	properties, err := s.properties()
	for _, p := range declared {
		if s.has(p.flag) {
			properties.Set(p.key, s.stringFlag(p.flag), "--"+p.flag)
		}
	}
	return properties, err
}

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
	sender := &lineSender{producer: producer, format: format, sync: p.sync, session: s, limitBytes: limitBytes}
	return sender.sendInput()
}

// openProducer returns a producer for a topic, which is created if the cluster does that, and the size that its
// batches may have: what the topic takes, unless max.request.size says less.
func (s *session) openProducer(properties client.Properties, topic string, options ...kgo.Opt) (*kgo.Client, int, error) {
	c, err := s.connectAs(client.Producer, properties)
	if err != nil {
		return nil, 0, err
	}
	if err := s.awaitTopic(c, topic); err != nil {
		return nil, 0, err
	}
	r := client.NewReader(properties)
	limit := r.Int("max.request.size", client.DefaultMaxRequestBytes)
	settings, _ := admin.DescribeSettings(s.ctx, c, kmsg.ConfigResourceTypeTopic, topic) // a producer may lack the right
	for _, setting := range settings[topic] {
		taken, err := strconv.ParseInt(orDefault(setting.Value, ""), 10, 32)
		if setting.Name != "max.message.bytes" || err != nil {
			continue
		}
		if !r.Has("max.request.size") || int32(taken) < limit && r.String("compression.type", "none") == "none" {
			limit = int32(taken)
		}
	}
	limit = min(max(limit, 512), 1<<29)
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

// namedFailures is how many lines that are too long are named one by one.
const namedFailures = 10

// lineSender produces lines and accounts for each.
type lineSender struct {
	session    *session
	producer   *kgo.Client
	format     *lineFormat
	sync       bool
	limitBytes int
	lines      int            // read so far
	unanswered sync.WaitGroup // Flush does not wait for the records that the client refuses at once

	mu     sync.Mutex // guards the rest against the producer's callbacks
	failed int
	fatal  bool // a failure has come that later lines would meet too
}

func (l *lineSender) sendInput() error {
	s := l.session
	prompt := func() {}
	if isTerminal(s.command.InOrStdin()) {
		prompt = func() { fmt.Fprint(s.command.ErrOrStderr(), ">") }
	}
	progress := time.NewTicker(2 * time.Second)
	defer progress.Stop()
	var err error
	prompt()
	for blocks := readBlocks(s.command.InOrStdin(), l.limitBytes); blocks != nil && err == nil; {
		select {
		case block, ok := <-blocks:
			if !ok {
				blocks = nil
			} else if err = l.send(block); err == nil {
				prompt()
			}
		case <-progress.C:
			if s.watched() && !isTerminal(s.command.InOrStdin()) {
				s.noticef("%d lines read", l.lines)
			}
		case <-s.ctx.Done():
			if blocks = nil; !isTerminal(s.command.InOrStdin()) { // at a terminal, Ctrl-C is how input ends
				err = fmt.Errorf("interrupted after line %d", l.lines)
			}
		}
	}
	err = cmp.Or(err, l.producer.Flush(context.Background())) // bounded by the delivery timeout
	l.unanswered.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed > 0 {
		return errors.Join(err, fmt.Errorf("%d of %d lines were not stored", l.failed, l.lines))
	}
	return err
}

func (l *lineSender) send(block lineBlock) error {
	if block.err != nil {
		return fmt.Errorf("line %d: %w", l.lines+1, block.err)
	}
	first, records := l.lines+1, make([]kgo.Record, len(block.lines))
	done := func(r *kgo.Record, err error) {
		if err != nil {
			l.fail(first, records, r, err)
		}
		l.unanswered.Done()
	}
	now := time.Now()
	for i, line := range block.lines {
		record := &records[i]
		if err := l.format.parse(line, record); err != nil {
			return fmt.Errorf("line %d: %w; it and the lines after it were not sent", first+i, err)
		}
		l.unanswered.Add(1)
		if l.lines++; l.sync {
			done(l.producer.ProduceSync(context.Background(), record).First())
			if err := cmp.Or(l.stopped(), l.session.ctx.Err()); err != nil {
				return err
			}
			continue
		}
		record.Timestamp = now
		l.producer.Produce(context.Background(), record, done)
	}
	return l.stopped()
}

func (l *lineSender) stopped() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fatal {
		return fmt.Errorf("stopped reading after line %d", l.lines)
	}
	return nil
}

// fail counts a record of a block that begins at line first.
func (l *lineSender) fail(first int, block []kgo.Record, record *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	tooLarge := errors.Is(err, kerr.MessageTooLarge)
	if l.failed++; !tooLarge && l.fatal || tooLarge && l.failed > namedFailures {
		return
	}
	if !tooLarge {
		l.fatal = true
	} else {
		err = fmt.Errorf("its %d bytes are too many; a batch may have %d (see the topic's max.message.bytes, max.request.size and buffer.memory)", len(record.Key)+len(record.Value), l.limitBytes)
	}
	for i := range block {
		if &block[i] == record {
			l.session.noticef("line %d was not stored: %v", first+i, err)
		}
	}
}
