// At-least-once prints each record of the topic orders, and copies it to receipts. It commits a batch's offsets
// after the work, so a crash can repeat records, and never loses one.
//
//	go run ./examples/at-least-once -brokers localhost:9092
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
	client, err := kgo.NewClient(
		kgo.SeedBrokers(brokers...),
		kgo.AllowAutoTopicCreation(),
		kgo.ConsumeTopics("orders"),
		kgo.ConsumerGroup("at-least-once"),
		kgo.InstanceID("copier-1"), // a restart takes its own place at once; each copy of the program needs its own
		kgo.DisableAutoCommit(),
	)
	if err != nil {
		return err
	}
	defer client.Close()

	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading orders: %w", err)
		}
		for _, order := range fetches.Records() {
			fmt.Printf("%s\n", order.Value)
			receipt := &kgo.Record{Topic: "receipts", Key: order.Key, Value: order.Value}
			if err := client.ProduceSync(ctx, receipt).FirstErr(); err != nil {
				return fmt.Errorf("writing a receipt: %w", err)
			}
		}
		// Up to here, a restart is given the whole batch again.
		if err := client.CommitUncommittedOffsets(ctx); err != nil {
			return fmt.Errorf("committing offsets: %w", err)
		}
	}
}
