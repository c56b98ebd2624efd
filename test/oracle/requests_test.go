package oracle

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
)

// The requests here name a topic both ways, so that they can go at any version.

// epoch is a time, in ms, that is neither near the present nor past any retention of these tests.
const epoch = 1_700_000_000_000

// keepForever stops Kafka's retention from taking records of that time.
var keepForever = map[string]string{"retention.ms": "-1"}

// with returns a request after edit has changed it.
func with[Request kmsg.Request](req Request, edit func(Request)) Request {
	edit(req)
	return req
}

func encode(producer batch.Producer, codec batch.Codec, records ...batch.Record) batch.Batch {
	b, err := batch.Build(nil, producer, codec, records)
	if err != nil {
		panic(err)
	}
	return b
}

// records returns records that are 10 ms apart, from epoch on.
func records(values ...string) (all []batch.Record) {
	for i, value := range values {
		all = append(all, batch.Record{Timestamp: epoch + 10*int64(i), Value: []byte(value)})
	}
	return all
}

func plain(values ...string) batch.Batch {
	return encode(batch.NoProducer, batch.None, records(values...)...)
}

// edited returns a batch after edit has changed it, with a length and a checksum that fit.
func edited(b batch.Batch, edit func(*kmsg.RecordBatch)) []byte {
	const lengthAt, crcAt, checkedFrom = 8, 17, 21
	var decoded kmsg.RecordBatch
	if err := decoded.ReadFrom(b); err != nil {
		panic(err)
	}
	edit(&decoded)
	out := decoded.AppendTo(nil)
	binary.BigEndian.PutUint32(out[lengthAt:], uint32(len(out)-lengthAt-4))
	binary.BigEndian.PutUint32(out[crcAt:], crc32.Checksum(out[checkedFrom:], crc32.MakeTable(crc32.Castagnoli)))
	return out
}

func (t topic) produce(partition int32, batches []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batches}}},
	}}
}

// fetch returns a consumer's request that does not wait, for the partitions from 0 up at these offsets.
func (t topic) fetch(offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.MinBytes, req.Topics = 1, []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id}}
	for i, offset := range offsets {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = int32(i), offset, 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, asked)
	}
	return req
}

// fetchWith is fetch of one partition, after edit has changed what is asked of it.
func (t topic) fetchWith(edit func(*kmsg.FetchRequestTopicPartition)) *kmsg.FetchRequest {
	req := t.fetch(0)
	edit(&req.Topics[0].Partitions[0])
	return req
}

func (t topic) listOffsets(partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: 30_000, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, Timestamp: timestamp, CurrentLeaderEpoch: -1}}},
	}}
}

func (t topic) endOfEpoch(partition, leaderEpoch, currentEpoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      t.name,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, LeaderEpoch: leaderEpoch, CurrentLeaderEpoch: currentEpoch}},
	}}}
}

func metadataOf(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func partitionsOf(names ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 2000}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}
