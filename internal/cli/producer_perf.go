package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
)

type producerTest struct {
	recordSource
	topic                                    string
	count, warmup, transactionMs, intervalMs int64
	rate                                     float64
}

func producerPerfCommand() *cobra.Command {
	var p producerTest
	command := &cobra.Command{
		Use:     "producer-perf-test",
		Short:   "Measure how fast records can be produced",
		Example: `  klamm producer-perf-test --topic load --num-records 1000000 --record-size 100 --throughput -1 --command-property acks=1 linger.ms=10`,
		Args:    cobra.NoArgs,
		RunE:    tool(p.run),
	}
	flags := command.Flags()
	connectionFlags(flags, client.Producer)
	takesSeveral(flags, "command-property")
	p.recordSource.declare(flags)
	flags.StringVar(&p.topic, "topic", "", "the `name` of the topic")
	flags.Int64Var(&p.count, "num-records", 0, "how many records to send")
	alsoSpelled(flags, "num-records", "messages")
	flags.Float64Var(&p.rate, "throughput", -1, "at most this many `records` a second; -1 for no limit")
	flags.Int64Var(&p.warmup, "warmup-records", 0, "also sum up without this many first records")
	flags.Int64Var(&p.intervalMs, "reporting-interval", 5000, "print progress every so many `ms`")
	flags.String("transactional-id", "", "send in transactions, under this `id`")
	flags.Int64Var(&p.transactionMs, "transaction-duration-ms", 3000, "send in transactions of this length")
	flags.Bool("print-metrics", false, "print the client's traffic at the end")
	completeFromCluster(command, "topic", topicNames)
	return command
}

func (p *producerTest) run(s *session) error {
	if err := cmp.Or(s.require("topic", "num-records"), p.recordSource.prepare(s)); err != nil {
		return err
	}
	if p.count < 1 || p.warmup < 0 || p.warmup >= p.count || p.transactionMs < 1 || p.intervalMs < 1 {
		return errors.New("--num-records and the lengths of time must be 1 or more, and --warmup-records less than --num-records")
	}
	properties, err := s.propertiesWith([]propertyFlag{{"transactional-id", "transactional.id"}})
	if err != nil {
		return err
	}
	if s.has("transaction-duration-ms") {
		properties.SetDefault("transactional.id", "performance-producer-"+rand.Text())
	}
	var traffic trafficMeter
	producer, _, err := s.openProducer(properties, p.topic, kgo.WithHooks(&traffic))
	if err != nil {
		return err
	}
	defer producer.Close()
	if p.warmup > 0 {
		s.printf("Warmup first %d records. Steady state results will print after the complete test summary.\n", p.warmup)
	}
	tally := newSendTally(s, p.warmup, time.Duration(p.intervalMs)*time.Millisecond)
	if sender := client.NewSender(producer, tally.done); properties.Get("transactional.id") == "" {
		_, err = p.send(s, sender, tally, 0, time.Time{})
	} else {
		err = p.sendInTransactions(s, sender, tally)
	}
	err = errors.Join(err, tally.finish(), s.ctx.Err())
	if s.has("print-metrics") {
		traffic.print(s)
	}
	return err
}

// send produces from one record on, until a time if that is not zero, and returns the next record once all are answered.
func (p *producerTest) send(s *session, producer *client.Sender, tally *sendTally, next int64, until time.Time) (int64, error) {
	for ; next < p.count && s.ctx.Err() == nil && tally.failed.Load() == 0; next++ {
		now := time.Now()
		if !until.IsZero() && now.After(until) {
			break
		}
		if early := float64(next)/p.rate - now.Sub(tally.all.start).Seconds(); p.rate > 0 && early > 0 {
			select {
			case now = <-time.After(time.Duration(early * float64(time.Second))):
			case <-s.ctx.Done():
			}
		}
		record := p.record(next)
		record.Timestamp = now
		producer.Send(context.Background(), record)
	}
	return next, producer.Flush(context.Background())
}

func (p *producerTest) sendInTransactions(s *session, producer *client.Sender, tally *sendTally) (err error) {
	for next := int64(0); next < p.count && s.ctx.Err() == nil && tally.failed.Load() == 0; {
		if err := producer.BeginTransaction(); err != nil {
			return err
		}
		if next, err = p.send(s, producer, tally, next, time.Now().Add(time.Duration(p.transactionMs)*time.Millisecond)); err != nil {
			return err
		}
		if err := producer.EndTransaction(context.Background(), tally.failed.Load() == 0); err != nil {
			return fmt.Errorf("ending a transaction: %w", err)
		}
	}
	return nil
}
