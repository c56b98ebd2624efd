package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

type transactionsTool struct {
	id, pattern                     string
	partition                       protocol.TopicPartition
	durationMs, maxMinutes          int64
	broker, epoch, coordinatorEpoch int32
	producerID, startOffset         int64
}

func transactionsCommand() *cobra.Command {
	var t transactionsTool
	var commands []*cobra.Command
	add := func(name, short, example string, run func(*session, *client.Client) error, required ...string) *pflag.FlagSet {
		command := connected(&cobra.Command{Use: name, Short: short, Example: "  klamm transactions " + name + " " + example}, run, required...)
		commands = append(commands, command)
		return command.Flags()
	}
	partitionFlags := func(flags *pflag.FlagSet) {
		flags.StringVar(&t.partition.Topic, "topic", "", "the topic's `name`")
		flags.Int32Var(&t.partition.Partition, "partition", 0, "the partition's number")
	}

	flags := add("list", "List transactional ids", "--duration-filter 60000", t.list)
	flags.Int64Var(&t.durationMs, "duration-filter", -1, "only transactions older than this many `ms`")
	flags.StringVar(&t.pattern, "transactional-id-pattern", "", "only ids that match a regular `expression`")
	jsonFlag(flags)

	flags = add("describe", "Show a transactional id's state", "--transactional-id payments", t.describe, "transactional-id")
	flags.StringVar(&t.id, "transactional-id", "", "the `id`")
	jsonFlag(flags)

	flags = add("describe-producers", "Show a partition's producers", "--topic orders --partition 0", t.describeProducers, "topic", "partition")
	partitionFlags(flags)
	flags.Int32Var(&t.broker, "broker-id", -1, "the replica to ask, instead of the leader")
	jsonFlag(flags)

	flags = add("find-hanging", "Find open transactions that no coordinator will end", "--broker-id 1", t.findHanging)
	partitionFlags(flags)
	flags.Int32Var(&t.broker, "broker-id", -1, "only the replicas on this broker")
	flags.Int64Var(&t.maxMinutes, "max-transaction-timeout", 15, "only those idle for more than this many `minutes`")
	jsonFlag(flags)

	flags = add("abort", "Abort a hanging transaction in one partition", "--topic orders --partition 0 --start-offset 1500", t.abort, "topic", "partition")
	partitionFlags(flags)
	flags.Int64Var(&t.startOffset, "start-offset", 0, "the transaction's first `offset`")
	flags.Int64Var(&t.producerID, "producer-id", 0, "instead of --start-offset: the producer's `id`")
	flags.Int32Var(&t.epoch, "producer-epoch", 0, "with --producer-id: its `epoch`")
	flags.Int32Var(&t.coordinatorEpoch, "coordinator-epoch", 0, "with --producer-id: its coordinator's `epoch`")

	flags = add("forceTerminateTransaction", "Fence a transactional id's producer, and abort its transaction", "--transactionalId payments", t.terminate, "transactionalId")
	flags.StringVar(&t.id, "transactionalId", "", "the `id`")
	alsoSpelled(flags, "transactionalId", "transactional-id")

	command := toolWithCommands("transactions", "Look into transactions, and end those that hang", commands...)
	connectionFlags(command.PersistentFlags(), client.Admin)
	return command
}

// printRows prints a table with tabs, or with --json an object for each row, named by the heading.
func (s *session) printRows(heading string, rows [][]any) error {
	names := strings.Fields(heading)
	t, objects := &table{separator: "\t", rows: [][]string{append(slices.Clone(names), "")}}, []object{}
	for _, row := range rows {
		o := object{}
		for i, cell := range row {
			o[strings.ToLower(names[i][:1])+strings.Replace(names[i][1:], "(min)", "Minutes", 1)] = cell
			if cell == nil {
				row[i] = "None"
			}
		}
		objects = append(objects, o)
		t.add(append(row, "")...)
	}
	if s.wantsJSON() {
		return s.printJSON(objects)
	}
	s.printTable(t)
	return nil
}

// commaList prints as a,b and is a list in JSON.
type commaList []string

func (l commaList) String() string { return strings.Join(l, ",") }

// ifKnown returns nil for a value that the protocol gives as -1.
func ifKnown(known bool, value int64) any {
	if !known {
		return nil
	}
	return value
}

func (t *transactionsTool) list(s *session, c *client.Client) error {
	listed, err := admin.ListTransactions(s.ctx, c, t.durationMs, t.pattern)
	if err != nil {
		return err
	}
	var rows [][]any
	for _, l := range listed {
		rows = append(rows, []any{l.TransactionalID, l.Coordinator, l.ProducerID, l.TransactionState})
	}
	return s.printRows("TransactionalId Coordinator ProducerId TransactionState", rows)
}

func (t *transactionsTool) describe(s *session, c *client.Client) error {
	d, err := admin.DescribeTransaction(s.ctx, c, t.id)
	if err != nil {
		return err
	}
	partitions := commaList{}
	for _, tp := range d.Partitions {
		partitions = append(partitions, tp.String())
	}
	started := d.StartTimestamp >= 0
	return s.printRows("CoordinatorId TransactionalId ProducerId ProducerEpoch TransactionState TransactionTimeoutMs CurrentTransactionStartTimeMs TransactionDurationMs TopicPartitions",
		[][]any{{d.Coordinator, t.id, d.ProducerID, d.ProducerEpoch, d.State, d.TimeoutMillis,
			ifKnown(started, d.StartTimestamp), ifKnown(started, time.Now().UnixMilli()-d.StartTimestamp), partitions}})
}

// producers returns those of the partitions that the flags name.
func (t *transactionsTool) producers(s *session, c *client.Client) ([]admin.Producer, error) {
	topics, err := admin.ListTopics(s.ctx, c)
	if err != nil {
		return nil, err
	}
	if s.has("partition") || s.has("topic") {
		if _, err := topics.FindPartition(t.partition); err != nil {
			return nil, cmp.Or(s.require("topic"), err)
		}
	}
	byBroker := map[int32][]protocol.TopicPartition{}
	for _, tp := range topics.Partitions() {
		p, _ := topics.FindPartition(tp)
		switch {
		case s.has("topic") && tp.Topic != t.partition.Topic, s.has("partition") && tp != t.partition:
		case !s.has("broker-id") && p.Leader < 0:
			return nil, fmt.Errorf("%s has no leader", tp)
		case !s.has("broker-id"):
			byBroker[p.Leader] = append(byBroker[p.Leader], tp)
		case slices.Contains(p.Replicas, t.broker):
			byBroker[t.broker] = append(byBroker[t.broker], tp)
		}
	}
	if s.has("broker-id") && len(byBroker) == 0 {
		return nil, fmt.Errorf("broker %d has no such replica", t.broker)
	}
	return admin.DescribeProducers(s.ctx, c, byBroker)
}

func (t *transactionsTool) describeProducers(s *session, c *client.Client) error {
	producers, err := t.producers(s, c)
	if err != nil {
		return err
	}
	var rows [][]any
	for _, p := range producers {
		rows = append(rows, []any{p.ProducerID, p.ProducerEpoch, p.CoordinatorEpoch, p.LastSequence, p.LastTimestamp, ifKnown(p.CurrentTxnStartOffset >= 0, p.CurrentTxnStartOffset)})
	}
	return s.printRows("ProducerId ProducerEpoch LatestCoordinatorEpoch LastSequence LastTimestamp CurrentTransactionStartOffset", rows)
}

func (t *transactionsTool) findHanging(s *session, c *client.Client) error {
	producers, err := t.producers(s, c)
	if err != nil {
		return err
	}
	idle := func(p admin.Producer) time.Duration { return time.Since(time.UnixMilli(p.LastTimestamp)) }
	hanging, err := admin.Hanging(s.ctx, c, slices.DeleteFunc(producers, func(p admin.Producer) bool { return idle(p).Minutes() <= float64(t.maxMinutes) }))
	if err != nil {
		return err
	}
	var rows [][]any
	for _, p := range hanging {
		rows = append(rows, []any{p.Topic, p.Partition, p.ProducerID, p.ProducerEpoch, p.CoordinatorEpoch, p.CurrentTxnStartOffset, p.LastTimestamp, int64(idle(p).Minutes())})
	}
	return s.printRows("Topic Partition ProducerId ProducerEpoch CoordinatorEpoch StartOffset LastTimestamp Duration(min)", rows)
}

func (t *transactionsTool) abort(s *session, c *client.Client) error {
	by, err := s.oneOf("start-offset", "producer-id")
	if err != nil {
		return err
	}
	if by == "producer-id" {
		p := admin.Producer{TopicPartition: t.partition}
		p.ProducerID, p.ProducerEpoch, p.CoordinatorEpoch = t.producerID, t.epoch, t.coordinatorEpoch
		if err := s.require("producer-epoch", "coordinator-epoch"); err != nil {
			return err
		}
		return admin.Abort(s.ctx, c, p)
	}
	if s.has("producer-epoch") || s.has("coordinator-epoch") {
		return errors.New("epochs go only with --producer-id")
	}
	producers, err := t.producers(s, c)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(producers, func(p admin.Producer) bool { return t.startOffset >= 0 && p.CurrentTxnStartOffset == t.startOffset })
	if i < 0 {
		return fmt.Errorf("no open transaction in %s begins at offset %d; see describe-producers", t.partition, t.startOffset)
	}
	return admin.Abort(s.ctx, c, producers[i])
}

func (t *transactionsTool) terminate(s *session, c *client.Client) error {
	return admin.Fence(s.ctx, c, t.id)
}
