package rig

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/wire"
)

// Patience bounds every wait of a test. It is reached only by a test that fails.
const Patience = 45 * time.Second

// Context returns a context that ends with the test, or with its patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until check returns nil.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(5 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}

// ExpectCode fails the test unless code is that of want, which is nil for no error.
func ExpectCode(t testing.TB, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Fatalf("got the error %v, want %v", kerr.ErrorForCode(code), want)
	}
}

// Conn is a connection to one broker that neither retries nor follows leaders.
type Conn struct {
	t      testing.TB
	client *wire.Client
}

// Dial returns a connection that closes when the test ends.
func Dial(t testing.TB, address string) *Conn {
	c := &Conn{t: t, client: wire.NewClient(wire.DialTCP, address, "rig")}
	t.Cleanup(c.client.Close)
	return c
}

// Try sends a request at the version that it names. The reply's bytes are valid until the next request.
func (c *Conn) Try(req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return c.client.Request(ctx, req)
}

// Ask is Try for a request that must be answered.
func Ask[Response kmsg.Response](c *Conn, req kmsg.Request) Response {
	c.t.Helper()
	resp, err := c.Try(req)
	if err != nil {
		c.t.Fatalf("%s to %s: %v", kmsg.NameForKey(req.Key()), c.client.Address(), err)
	}
	return resp.(Response)
}

// Topic describes a topic to create. Its partitions and their replicas are either counted or listed.
type Topic struct {
	Name       string
	Partitions int32 // 0 for the default
	Factor     int16 // 0 for the default
	Replicas   [][]int32
	Config     map[string]string
}

// CreateRequest returns the request that creates the topic.
func (topic Topic) CreateRequest() *kmsg.CreateTopicsRequest {
	asked := kmsg.CreateTopicsRequestTopic{Topic: topic.Name, NumPartitions: -1, ReplicationFactor: -1}
	if topic.Partitions != 0 {
		asked.NumPartitions = topic.Partitions
	}
	if topic.Factor != 0 {
		asked.ReplicationFactor = topic.Factor
	}
	for i, replicas := range topic.Replicas {
		asked.ReplicaAssignment = append(asked.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	for name, value := range topic.Config {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{asked}}
}

// Create creates a topic and returns its id.
func (c *Conn) Create(topic Topic) [16]byte {
	c.t.Helper()
	created := Ask[*kmsg.CreateTopicsResponse](c, topic.CreateRequest()).Topics[0]
	ExpectCode(c.t, created.ErrorCode, nil)
	return created.TopicID
}

// Describe returns a topic's partitions, as this broker knows them.
func (c *Conn) Describe(topic string) []kmsg.DescribeTopicPartitionsResponseTopicPartition {
	c.t.Helper()
	req := &kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: topic}}, ResponsePartitionLimit: 2000}
	return Ask[*kmsg.DescribeTopicPartitionsResponse](c, req).Topics[0].Partitions
}

// Batch returns an uncompressed batch of values, stamped with the present time.
func Batch(producer batch.Producer, values ...string) []byte {
	records := make([]batch.Record, len(values))
	for i, value := range values {
		records[i] = batch.Record{Timestamp: time.Now().UnixMilli(), Value: []byte(value)}
	}
	b, err := batch.Build(nil, producer, batch.None, records)
	if err != nil {
		panic(err) // only a codec can fail
	}
	return b
}

// ProduceRequest returns a request of one batch for one partition.
func ProduceRequest(topic string, partition int32, acks int16, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 11, Acks: acks, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}}},
	}}
}

// Produce sends a request of one partition, and returns its answer.
func (c *Conn) Produce(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return Ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0]
}

// Write stores values in a partition with acks=all, and returns the offset of the first.
func (c *Conn) Write(topic string, partition int32, values ...string) int64 {
	c.t.Helper()
	answer := c.Produce(ProduceRequest(topic, partition, -1, Batch(batch.NoProducer, values...)))
	ExpectCode(c.t, answer.ErrorCode, nil)
	return answer.BaseOffset
}

// FetchRequest returns a consumer's request that does not wait, for the partitions from 0 up at the given offsets.
func FetchRequest(topic string, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.Topics = 12, 1, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = int32(i), offset, 16<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, asked)
	}
	return req
}

// Fetch sends a request of one partition, and returns its answer.
func (c *Conn) Fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return Ask[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
}

// Values returns the values in fetched batches.
func Values(t testing.TB, batches []byte) (values []string) {
	t.Helper()
	for len(batches) > 0 {
		b, rest, err := batch.Next(batches)
		if err == nil {
			err = b.Records(func(r *batch.Record) error {
				values = append(values, string(r.Value))
				return nil
			})
		}
		if err != nil {
			t.Fatalf("reading fetched batches: %v", err)
		}
		batches = rest
	}
	return values
}

// ListOffset asks for the offset of a timestamp in one partition.
func (c *Conn) ListOffset(topic string, partition int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	asked := kmsg.NewListOffsetsRequestTopicPartition()
	asked.Partition, asked.Timestamp = partition, timestamp
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version, req.Topics = 9, []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
	return Ask[*kmsg.ListOffsetsResponse](c, req).Topics[0].Partitions[0]
}
