// Exactly-once prints each record of the topic orders, and copies it to receipts. It commits a batch's offsets and
// its receipts in one transaction, so a read_committed reader of receipts sees each once, whatever crashes. What it
// prints is outside the transaction, and can repeat.
//
//	go run ./examples/exactly-once -brokers localhost:9092
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	brokers := flag.String("brokers", "localhost:9092", "host:port of one or more brokers, with commas")
	flag.Parse()
	log.Fatal(run(context.Background(), strings.Split(*brokers, ",")))
}

func run(ctx context.Context, brokers []string) error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(brokers...),
		kgo.AllowAutoTopicCreation(),
		kgo.ConsumeTopics("orders"),
		kgo.ConsumerGroup("exactly-once"),
		kgo.InstanceID("copier-1"),      // a restart takes its own place at once; each copy of the program needs its own
		kgo.TransactionalID("copier-1"), // and it aborts the transaction that it left open
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)
	if err != nil {
		return err
	}
	defer session.Close()

	for {
		fetches := session.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading orders: %w", err)
		}
		if err := session.Begin(); err != nil {
			return fmt.Errorf("beginning a transaction: %w", err)
		}
		for _, order := range fetches.Records() {
			fmt.Printf("%s\n", order.Value)
			receipt := &kgo.Record{Topic: "receipts", Key: order.Key, Value: order.Value}
			if err := session.ProduceSync(ctx, receipt).FirstErr(); err != nil {
				return fmt.Errorf("writing a receipt: %w", err)
			}
		}
		// If the group has rebalanced meanwhile, this aborts instead, and the batch is read again.
		if _, err := session.End(ctx, kgo.TryCommit); err != nil {
			return fmt.Errorf("ending a transaction: %w", err)
		}
	}
}
