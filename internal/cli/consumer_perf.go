package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

var consumerTestFlags = []propertyFlag{{"group", "group.id"}, {"fetch-size", "max.partition.fetch.bytes"}, {"socket-buffer-size", "receive.buffer.bytes"}}

type consumerTest struct {
	subscription
	count, intervalMs, timeoutMs int64
	dateFormat                   string
	joinedMs                     atomic.Int64 // when the first assignment came
}

func consumerPerfCommand() *cobra.Command {
	var c consumerTest
	command := &cobra.Command{
		Use:     "consumer-perf-test",
		Short:   "Measure how fast records can be consumed",
		Example: `  klamm consumer-perf-test --topic load --num-records 1000000`,
		Args:    cobra.NoArgs,
		RunE:    tool(c.run),
	}
	flags := command.Flags()
	c.subscription.declare(command)
	declarePropertyFlags(flags, consumerTestFlags)
	flags.Int64Var(&c.count, "num-records", 0, "how many records to read")
	alsoSpelled(flags, "num-records", "messages")
	flags.Int64Var(&c.timeoutMs, "timeout", 10000, "give up when no record has come for this many `ms`")
	valueOptional(flags, "timeout", "10000")
	flags.Int64Var(&c.intervalMs, "reporting-interval", 5000, "with --show-detailed-stats, print every so many `ms`")
	flags.StringVar(&c.dateFormat, "date-format", "yyyy-MM-dd HH:mm:ss:SSS", "the `pattern` of times, of those fields")
	flags.Bool("show-detailed-stats", false, "print a line for each interval instead of one in all")
	flags.Bool("from-latest", false, "begin at the end, where the group has committed nothing")
	flags.Bool("hide-header", false, "leave out the names of the columns")
	flags.Bool("print-metrics", false, "print the client's traffic at the end")
	refuse(flags, "threads", "there is one consumer; run several with one --group")
	refuse(flags, "num-fetch-threads", "there is one consumer; run several with one --group")
	return command
}

var datePart = regexp.MustCompile(`'[^']*'|y+|M+|d+|H+|m+|s+|S+|[a-zA-Z]`)

// formatDate knows the numeric fields of Java's date patterns.
func formatDate(pattern string, at time.Time) (text string, err error) {
	text = datePart.ReplaceAllStringFunc(pattern, func(part string) string {
		if part[0] == '\'' {
			return cmp.Or(strings.Trim(part, "'"), "'")
		}
		field := strings.IndexByte("yMdHmsS", part[0])
		if field < 0 || field == 1 && len(part) > 2 {
			err = fmt.Errorf("--date-format: %s is not one of yyyy, yy, MM, dd, HH, mm, ss and SSS", part)
			return ""
		}
		value := [...]int{at.Year(), int(at.Month()), at.Day(), at.Hour(), at.Minute(), at.Second(), at.Nanosecond() / 1e6}[field]
		if part == "yy" {
			value %= 100
		}
		return fmt.Sprintf("%0*d", len(part), value)
	})
	return text, err
}

func (c *consumerTest) date(at time.Time) string {
	text, _ := formatDate(c.dateFormat, at) // run has checked the pattern
	return text
}

// progress is how much had been read at a time.
type progress struct {
	at             time.Time
	records, bytes int64
}

func (c *consumerTest) run(s *session) error {
	_, err := formatDate(c.dateFormat, time.Time{})
	if err = cmp.Or(s.require("num-records"), err); err != nil {
		return err
	}
	if c.count < 1 {
		return errors.New("--num-records must be 1 or more")
	}
	properties, err := s.propertiesWith(consumerTestFlags)
	if err != nil {
		return err
	}
	properties.SetDefault("group.id", fmt.Sprint("perf-consumer-", rand.IntN(1e9)))
	if !s.has("from-latest") {
		properties.SetDefault("auto.offset.reset", "earliest")
	}
	var traffic trafficMeter
	start := progress{at: time.Now()}
	consumer, err := c.open(s, properties, kgo.WithHooks(&traffic), kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
		c.joinedMs.CompareAndSwap(0, time.Now().UnixMilli())
	}))
	if err != nil {
		return err
	}
	if first := "start.time, end.time"; !s.has("hide-header") {
		if s.has("show-detailed-stats") {
			first = "time, threadId"
		}
		s.printf("%s, data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, rebalance.time.ms, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec\n", first)
	}
	end, err := c.consume(s, consumer, start)
	if !s.has("show-detailed-stats") {
		s.printf("%s, %s, %s\n", c.date(start.at), c.date(end.at), c.figures(start, end))
	}
	if s.has("print-metrics") {
		traffic.print(s)
	}
	return errors.Join(err, consumer.close())
}

func (c *consumerTest) consume(s *session, consumer *consumer, start progress) (now progress, err error) {
	for reported := start; now.records < c.count && err == nil; {
		var records []*kgo.Record
		records, err = consumer.poll(time.Duration(c.timeoutMs)*time.Millisecond, c.count-now.records)
		for _, record := range records {
			now.bytes += int64(len(record.Key) + len(record.Value))
		}
		consumer.MarkCommitRecords(records...)
		now.at, now.records = time.Now(), now.records+int64(len(records))
		if due := now.at.Sub(reported.at).Milliseconds() >= c.intervalMs || now.records == c.count; due && s.has("show-detailed-stats") {
			s.printf("%s, 0, %s\n", c.date(now.at), c.figures(reported, now))
			reported, err = now, cmp.Or(err, s.out.Flush())
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("only %d of %d records came, and then none for %d ms; --timeout waits longer", now.records, c.count, c.timeoutMs)
	}
	return now, err
}

// figures gives the totals at the end of a span, and the rates within it.
func (c *consumerTest) figures(from, to progress) string {
	spanMs := max(to.at.UnixMilli()-from.at.UnixMilli(), 1)
	joinMs := min(max(c.joinedMs.Load()-from.at.UnixMilli(), 0), spanMs-1)
	megabytes, records := float64(to.bytes-from.bytes)/megabyte, float64(to.records-from.records)
	seconds, fetchSeconds := float64(spanMs)/1000, float64(spanMs-joinMs)/1000
	return fmt.Sprintf("%.4f, %.4f, %d, %.4f, %d, %d, %.4f, %.4f", float64(to.bytes)/megabyte, megabytes/seconds, to.records, records/seconds,
		joinMs, spanMs-joinMs, megabytes/fetchSeconds, records/fetchSeconds)
}
