package interop

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

func split(record string) (key, value []byte) {
	k, v, _ := strings.Cut(record, ":")
	return []byte(k), []byte(v)
}

func join(key, value []byte) string { return string(key) + ":" + string(value) }

var franzGo = client{
	codecs: allCodecs,
	produce: func(t *testing.T, topic, codec string, records []string) {
		codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
		producer, err := kgo.NewClient(kgo.SeedBrokers(server), kgo.ProducerBatchCompression(codecs[slices.Index(allCodecs, codec)]), kgo.DefaultProduceTopic(topic))
		check(t, err)
		defer producer.Close()
		var batch []*kgo.Record
		for _, record := range records {
			batch = append(batch, kgo.KeySliceRecord(split(record)))
		}
		check(t, producer.ProduceSync(rig.Context(t), batch...).FirstErr())
	},
	consume: func(t *testing.T, topic, group string, count int) (records []string) {
		consumer, err := kgo.NewClient(kgo.SeedBrokers(server), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
		check(t, err)
		defer consumer.Close()
		ctx := rig.Context(t)
		for len(records) < count {
			fetches := consumer.PollFetches(ctx)
			check(t, fetches.Err())
			fetches.EachRecord(func(r *kgo.Record) { records = append(records, join(r.Key, r.Value)) })
		}
		check(t, consumer.CommitUncommittedOffsets(ctx))
		return records
	},
}

func TestFranzGo(t *testing.T) { franzGo.test(t) }

func TestKafkaGo(t *testing.T) {
	client{
		codecs: allCodecs,
		produce: func(t *testing.T, topic, codec string, records []string) {
			writer := &kafkago.Writer{
				Addr: kafkago.TCP(server), Topic: topic, Compression: kafkago.Compression(slices.Index(allCodecs, codec)),
				Balancer: &kafkago.Murmur2Balancer{}, RequiredAcks: kafkago.RequireAll, BatchTimeout: 10 * time.Millisecond,
				Transport: &kafkago.Transport{}, // the shared one would hold metadata from before the topic
			}
			var messages []kafkago.Message
			for _, record := range records {
				key, value := split(record)
				messages = append(messages, kafkago.Message{Key: key, Value: value})
			}
			check(t, writer.WriteMessages(rig.Context(t), messages...))
			check(t, writer.Close())
		},
		consume: func(t *testing.T, topic, group string, count int) (records []string) {
			reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{server}, Topic: topic, GroupID: group, MaxWait: 500 * time.Millisecond})
			for ctx := rig.Context(t); len(records) < count; {
				message, err := reader.ReadMessage(ctx)
				check(t, err)
				records = append(records, join(message.Key, message.Value))
			}
			check(t, reader.Close())
			return records
		},
	}.test(t)
}

// sarama sends whatever the release that it is told of spoke, so it also stands for old clients.
func TestSarama(t *testing.T) {
	for _, version := range []sarama.KafkaVersion{sarama.MaxVersion, sarama.DefaultVersion, sarama.V1_0_0_0, sarama.V0_10_2_0} {
		codecs := allCodecs
		if !version.IsAtLeast(sarama.V2_1_0_0) {
			codecs = allCodecs[:4]
		}
		t.Run(version.String(), saramaClient(version, codecs).test)
	}
}

func saramaClient(version sarama.KafkaVersion, codecs []string) client {
	return client{
		codecs: codecs,
		produce: func(t *testing.T, topic, codec string, records []string) {
			config := sarama.NewConfig()
			config.Version, config.Producer.Compression = version, sarama.CompressionCodec(slices.Index(allCodecs, codec))
			config.Producer.Return.Successes, config.Producer.RequiredAcks = true, sarama.WaitForAll
			producer, err := sarama.NewSyncProducer([]string{server}, config)
			check(t, err)
			var messages []*sarama.ProducerMessage
			for _, record := range records {
				key, value := split(record)
				messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.ByteEncoder(key), Value: sarama.ByteEncoder(value)})
			}
			check(t, producer.SendMessages(messages))
			check(t, producer.Close())
		},
		consume: func(t *testing.T, topic, group string, count int) (records []string) {
			config := sarama.NewConfig()
			config.Version, config.Consumer.Offsets.Initial = version, sarama.OffsetOldest
			consumer, err := sarama.NewConsumerGroup([]string{server}, group, config)
			check(t, err)
			ctx, cancel := context.WithCancel(rig.Context(t))
			defer cancel()
			claimed, done := make(saramaClaims), make(chan error, 1)
			go func() { done <- consumer.Consume(ctx, []string{topic}, claimed) }()
			for len(records) < count {
				select {
				case record := <-claimed:
					records = append(records, record)
				case err := <-done:
					t.Fatalf("the session ended after %d records: %v", len(records), err)
				}
			}
			cancel()
			check(t, <-done)
			check(t, consumer.Close())
			return records
		},
	}
}

type saramaClaims chan string

func (saramaClaims) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaClaims) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c saramaClaims) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		select {
		case c <- join(message.Key, message.Value):
		case <-session.Context().Done():
		}
	}
	return nil
}
