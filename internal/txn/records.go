package txn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// The records have Kafka's layouts; docs/formats.md gives them.
const (
	keyKind      = 0
	valueVersion = 1
	// previousEpochTag is a field of Klamm's own. Kafka keeps that epoch in memory only, and so fences a retry
	// that reaches the next coordinator.
	previousEpochTag = 10000

	maxIDBytes = math.MaxInt16
)

func tombstone(id string) coordinator.Record {
	key := kmsg.TxnMetadataKey{Version: keyKind, TransactionalID: id}
	return coordinator.Record{Key: key.AppendTo(make([]byte, 0, 4+len(id)))}
}

func (v *stored) record(id string) coordinator.Record {
	value := kmsg.NewTxnMetadataValue()
	value.Version, value.State, value.ClientTransactionVersion = valueVersion, v.state, v.version
	value.ProducerID, value.ProducerEpoch, value.NextProducerID = v.producer.ID, v.producer.Epoch, v.nextID
	value.TimeoutMillis, value.StartTimestamp, value.LastUpdateTimestamp = v.timeoutMs, v.startedMs, v.updatedMs
	if v.previous != NoProducer {
		value.PreviousProducerID = v.previous.ID
		value.UnknownTags.Set(previousEpochTag, binary.BigEndian.AppendUint16(nil, uint16(v.previous.Epoch)))
	}
	for topic, partitions := range protocol.ByTopic(v.partitions) {
		value.Topics = append(value.Topics, kmsg.TxnMetadataValueTopic{Topic: topic, Partitions: partitions})
	}
	record := tombstone(id)
	record.Value = value.AppendTo(make([]byte, 0, 128))
	return record
}

// Replay applies one record. Each holds all that is known of its id, so any history that compaction leaves can
// be replayed.
func (m *Machine) Replay(record coordinator.Record) error {
	if len(record.Key) < 2 || record.Producer != nil {
		return errors.New("a record is not a transaction coordinator's")
	}
	if binary.BigEndian.Uint16(record.Key) != keyKind {
		return nil // from a newer release
	}
	var key kmsg.TxnMetadataKey
	if err := key.UnsafeReadFrom(record.Key); err != nil {
		return fmt.Errorf("the key of a transaction is damaged: %w", err)
	}
	if record.Value == nil {
		delete(m.entries, key.TransactionalID)
		return nil
	}
	value, err := decodeValue(record.Value)
	if err != nil {
		return fmt.Errorf("transactional id %q: %w", key.TransactionalID, err)
	}
	e := m.entries[key.TransactionalID]
	if e == nil {
		e = &entry{id: strings.Clone(key.TransactionalID)}
		m.entries[e.id] = e
	}
	e.stored = value
	return nil
}

func decodeValue(data []byte) (stored, error) {
	var value kmsg.TxnMetadataValue
	switch err := value.ReadFrom(data); {
	case value.Version > valueVersion:
		return stored{}, fmt.Errorf("its record has version %d, and this release reads up to %d", value.Version, valueVersion)
	case err != nil:
		return stored{}, fmt.Errorf("its record is damaged: %w", err)
	case value.State < empty || value.State > completeAbort:
		return stored{}, fmt.Errorf("its record has the unknown state %d", value.State)
	}
	v := stored{
		producer: Producer{ID: value.ProducerID, Epoch: value.ProducerEpoch}, previous: NoProducer, nextID: value.NextProducerID,
		state: value.State, version: value.ClientTransactionVersion,
		timeoutMs: value.TimeoutMillis, startedMs: value.StartTimestamp, updatedMs: value.LastUpdateTimestamp,
	}
	value.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == previousEpochTag && len(field) == 2 {
			v.previous = Producer{ID: value.PreviousProducerID, Epoch: int16(binary.BigEndian.Uint16(field))}
		}
	})
	for _, topic := range value.Topics {
		for _, partition := range topic.Partitions {
			v.partitions = append(v.partitions, protocol.TopicPartition{Topic: topic.Topic, Partition: partition})
		}
	}
	slices.SortFunc(v.partitions, protocol.TopicPartition.Compare)
	return v, nil
}
