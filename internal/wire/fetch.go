package wire

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Records are batches that a reply takes from a file.
type Records interface {
	Size() int
	// AppendTo reads them.
	AppendTo(dst []byte) ([]byte, error)
	// Use calls f with the open file and where in it they begin.
	Use(f func(file vfs.File, position int64) error) error
}

// FetchReply is a Fetch response whose records are still on disk.
type FetchReply struct {
	ThrottleMs int32
	ErrorCode  int16
	SessionID  int32
	// Neighbours of the same topic share one entry in the reply's list of topics.
	Partitions []FetchedPartition
	Brokers    []kmsg.FetchResponseBroker
}

// FetchedPartition is one partition of a FetchReply. Fields that do not apply are -1.
type FetchedPartition struct {
	Topic     string
	TopicID   protocol.UUID
	Partition int32

	ErrorCode        int16
	HighWatermark    int64
	LastStableOffset int64
	StartOffset      int64
	Aborted          []kmsg.FetchResponseTopicPartitionAbortedTransaction
	PreferredReplica int32

	DivergingEpoch, LeaderID, LeaderEpoch int32
	DivergingEnd                          int64

	// The batches are either on disk or in memory.
	Records Records
	Bytes   []byte
}

// Size returns the bytes of the partition's batches.
func (p *FetchedPartition) Size() int {
	if p.Records != nil {
		return p.Records.Size()
	}
	return len(p.Bytes)
}

// ReplyFetch writes the reply to a Fetch, which must not be a pipelined request.
func (c *Call) ReplyFetch(reply *FetchReply) error {
	c.header.stopwatch.fetched(reply)
	head := NewBuffer(64 * len(reply.Partitions))
	defer head.Release()
	e := fetchEncoder{version: c.Version, flexible: isFlexible(c.Key, c.Version), out: c.header.begin(head.Bytes)}
	e.encode(reply)
	binary.BigEndian.PutUint32(e.out, uint32(len(e.out)-sizeBytes+e.spliceBytes))
	return c.Conn.writeSpliced(e.out, e.splices)
}

// splice marks where in the encoded bytes some records belong.
type splice struct {
	at      int
	records Records
}

type fetchEncoder struct {
	version  int16
	flexible bool

	out         []byte
	splices     []splice
	spliceBytes int
}

func (e *fetchEncoder) encode(reply *FetchReply) {
	if e.version >= 1 {
		e.out = kbin.AppendInt32(e.out, reply.ThrottleMs)
	}
	if e.version >= 7 {
		e.out = kbin.AppendInt32(kbin.AppendInt16(e.out, reply.ErrorCode), reply.SessionID)
	}
	topics := 0
	for rest := reply.Partitions; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	e.length(topics)
	for rest := reply.Partitions; len(rest) > 0; {
		n := sameTopic(rest)
		e.topic(rest[:n])
		rest = rest[n:]
	}
	if e.flexible {
		e.brokers(reply.Brokers)
	}
}

// sameTopic returns how many partitions at the front are of one topic.
func sameTopic(partitions []FetchedPartition) int {
	n := 1
	for n < len(partitions) && partitions[n].Topic == partitions[0].Topic && partitions[n].TopicID == partitions[0].TopicID {
		n++
	}
	return n
}

// length writes the length of an array or of bytes, where -1 is null.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.out = kbin.AppendUvarint(e.out, uint32(n+1))
	} else {
		e.out = kbin.AppendInt32(e.out, int32(n))
	}
}

func (e *fetchEncoder) noTags() {
	if e.flexible {
		e.out = append(e.out, 0)
	}
}

func (e *fetchEncoder) topic(partitions []FetchedPartition) {
	switch {
	case e.version >= 13:
		e.out = kbin.AppendUuid(e.out, partitions[0].TopicID)
	case e.flexible:
		e.out = kbin.AppendCompactString(e.out, partitions[0].Topic)
	default:
		e.out = kbin.AppendString(e.out, partitions[0].Topic)
	}
	e.length(len(partitions))
	for i := range partitions {
		e.partition(&partitions[i])
	}
	e.noTags()
}

func (e *fetchEncoder) partition(p *FetchedPartition) {
	e.out = kbin.AppendInt16(kbin.AppendInt32(e.out, p.Partition), p.ErrorCode)
	e.out = kbin.AppendInt64(e.out, p.HighWatermark)
	if e.version >= 4 {
		e.out = kbin.AppendInt64(e.out, p.LastStableOffset)
	}
	if e.version >= 5 {
		e.out = kbin.AppendInt64(e.out, p.StartOffset)
	}
	if e.version >= 4 {
		e.aborted(p.Aborted)
	}
	if e.version >= 11 {
		e.out = kbin.AppendInt32(e.out, p.PreferredReplica)
	}
	e.length(p.Size())
	if p.Records != nil {
		e.splices = append(e.splices, splice{at: len(e.out), records: p.Records})
		e.spliceBytes += p.Records.Size()
	} else {
		e.out = append(e.out, p.Bytes...)
	}
	if e.flexible {
		e.partitionTags(p)
	}
}

func (e *fetchEncoder) aborted(transactions []kmsg.FetchResponseTopicPartitionAbortedTransaction) {
	if transactions == nil {
		e.length(-1)
		return
	}
	e.length(len(transactions))
	for _, t := range transactions {
		e.out = kbin.AppendInt64(kbin.AppendInt64(e.out, t.ProducerID), t.FirstOffset)
		e.noTags()
	}
}

// Each tagged field is its tag, its size, and a structure that ends in an empty list of tags of its own.
func (e *fetchEncoder) partitionTags(p *FetchedPartition) {
	countAt := len(e.out)
	e.noTags()
	if p.DivergingEpoch != -1 || p.DivergingEnd != -1 {
		e.out[countAt]++
		e.out = kbin.AppendInt64(kbin.AppendInt32(append(e.out, 0, 4+8+1), p.DivergingEpoch), p.DivergingEnd)
		e.noTags()
	}
	if p.LeaderID != -1 || p.LeaderEpoch != -1 {
		e.out[countAt]++
		e.out = kbin.AppendInt32(kbin.AppendInt32(append(e.out, 1, 4+4+1), p.LeaderID), p.LeaderEpoch)
		e.noTags()
	}
}

func (e *fetchEncoder) brokers(brokers []kmsg.FetchResponseBroker) {
	if len(brokers) == 0 {
		e.noTags()
		return
	}
	field := kbin.AppendCompactArrayLen(nil, len(brokers))
	for _, b := range brokers {
		field = kbin.AppendInt32(kbin.AppendCompactString(kbin.AppendInt32(field, b.NodeID), b.Host), b.Port)
		field = append(kbin.AppendCompactNullableString(field, b.Rack), 0)
	}
	e.out = append(kbin.AppendUvarint(append(e.out, 1, 0), uint32(len(field))), field...)
}
