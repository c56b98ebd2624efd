// Package protocol holds the few words of Kafka's protocol that every layer shares: ids, the names of
// partitions, and errors that carry a code.
package protocol

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"iter"
	"strconv"
)

// The topics that the coordinators keep their state in.
const (
	OffsetsTopic     = "__consumer_offsets"
	TransactionTopic = "__transaction_state"
)

// IsInternalTopic reports whether only a coordinator may write to the topic.
func IsInternalTopic(name string) bool {
	return name == OffsetsTopic || name == TransactionTopic
}

// UUID identifies a cluster, a topic, a directory or one run of a broker. The zero value means none.
type UUID [16]byte

// NewUUID returns a random id. It never prints with a leading dash, which a command line would take for a flag.
func NewUUID() UUID {
	for {
		var id UUID
		_, _ = rand.Read(id[:]) // crypto/rand does not fail
		if id.String()[0] != '-' {
			return id
		}
	}
}

// ParseUUID reads the form that String writes.
func ParseUUID(text string) (UUID, error) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != len(UUID{}) {
		return UUID{}, fmt.Errorf("%q is not an id: expected 22 characters of URL-safe base64", text)
	}
	return UUID(raw), nil
}

// IsZero reports whether id means none.
func (id UUID) IsZero() bool { return id == UUID{} }

// String writes id as Kafka does: URL-safe base64 without padding.
func (id UUID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// TopicPartition names a partition as people do. A topic that is deleted and made again reuses it.
type TopicPartition struct {
	Topic     string `cbor:"1,keyasint"`
	Partition int32  `cbor:"2,keyasint"`
}

// String returns "topic-partition", which is also the name of the partition's directory.
func (tp TopicPartition) String() string {
	return tp.Topic + "-" + strconv.Itoa(int(tp.Partition))
}

// Compare orders partitions by topic, and then by index.
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}

// PartitionID names a partition for good: no later topic shares it.
type PartitionID struct {
	TopicID   UUID  `cbor:"1,keyasint"`
	Partition int32 `cbor:"2,keyasint"`
}

// ByTopic yields each run of partitions that have one topic, as requests and records list them.
func ByTopic(partitions []TopicPartition) iter.Seq2[string, []int32] {
	return func(yield func(string, []int32) bool) {
		var indexes []int32
		for i, p := range partitions {
			indexes = append(indexes, p.Partition)
			if i+1 == len(partitions) || partitions[i+1].Topic != p.Topic {
				if !yield(p.Topic, indexes) {
					return
				}
				indexes = nil
			}
		}
	}
}
