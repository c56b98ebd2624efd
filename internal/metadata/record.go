package metadata

import (
	"fmt"
	"math"

	"github.com/fxamacker/cbor/v2"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Record is one change to the image. Exactly one field is set. A record replaces the whole of what it names.
type Record struct {
	Cluster      *Cluster         `cbor:"1,keyasint,omitempty"`
	Features     *Features        `cbor:"2,keyasint,omitempty"`
	Broker       *Broker          `cbor:"3,keyasint,omitempty"`
	RemoveBroker *int32           `cbor:"4,keyasint,omitzero"`
	Config       *BrokerConfig    `cbor:"5,keyasint,omitempty"`
	Topic        *Topic           `cbor:"6,keyasint,omitempty"` // leaves the topic's partitions as they are
	RemoveTopic  *protocol.UUID   `cbor:"7,keyasint,omitempty"`
	Partition    *PartitionRecord `cbor:"8,keyasint,omitempty"`
	GroupConfig  *GroupConfig     `cbor:"9,keyasint,omitempty"`
	Receipt      *Receipt         `cbor:"10,keyasint,omitempty"` // leaves the image as it is
	Link         *Link            `cbor:"11,keyasint,omitempty"`
	RemoveLink   *string          `cbor:"12,keyasint,omitzero"`

	User      *User  `cbor:"15,keyasint,omitempty"`
	ACL       *ACL   `cbor:"16,keyasint,omitempty"`
	RemoveACL *ACL   `cbor:"17,keyasint,omitempty"`
	Quota     *Quota `cbor:"19,keyasint,omitempty"`
}

// Receipt is committed with the records of a forwarded request, so that any controller can answer its repeat.
type Receipt struct {
	RequestID protocol.UUID `cbor:"1,keyasint"`
	Reply     []byte        `cbor:"2,keyasint"`
}

// Features holds the level of every finalized feature.
type Features struct {
	Levels map[string]int16 `cbor:"1,keyasint"`
	Epoch  int64            `cbor:"2,keyasint"`
}

// AllBrokers is the Broker of the BrokerConfig that holds the cluster's defaults.
const AllBrokers int32 = -1

// BrokerConfig holds the dynamic settings of one broker, or of AllBrokers.
type BrokerConfig struct {
	Broker int32             `cbor:"1,keyasint"`
	Values map[string]string `cbor:"2,keyasint,omitempty"`
}

// GroupConfig holds the settings of one group, which need not exist.
type GroupConfig struct {
	Group  string            `cbor:"1,keyasint"`
	Values map[string]string `cbor:"2,keyasint,omitempty"`
}

// PartitionRecord replaces a partition, or adds the topic's next one.
type PartitionRecord struct {
	TopicID protocol.UUID `cbor:"1,keyasint"`
	Index   int32         `cbor:"2,keyasint,omitempty"`
	State   *Partition    `cbor:"3,keyasint"`
}

// The options are constants, so neither can fail. An unknown field is an error: skipping it would give this node
// another image than its peers. Settings are a user's bytes, and need not be UTF-8.
var (
	encoding, _ = cbor.EncOptions{Sort: cbor.SortCoreDeterministic}.EncMode()
	decoding, _ = cbor.DecOptions{
		MaxArrayElements:  math.MaxInt32,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
		UTF8:              cbor.UTF8DecodeInvalid,
	}.DecMode()
)

// Encode returns the stored form of the records of one entry.
func Encode(records []Record) []byte {
	data, err := encoding.Marshal(records)
	if err != nil {
		panic(fmt.Sprintf("metadata: a record's type cannot be encoded: %v", err))
	}
	return data
}

// Decode reads what Encode wrote.
func Decode(data []byte) ([]Record, error) {
	var records []Record
	if err := decoding.Unmarshal(data, &records); err != nil {
		return nil, fmt.Errorf("metadata records are damaged, or were written by a newer release: %w", err)
	}
	return records, nil
}

// Replay returns the image after the encoded entry at index. Replayed on Empty, a snapshot gives its image back.
func (m *Image) Replay(index uint64, data []byte) (*Image, error) {
	records, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("entry %d: %w", index, err)
	}
	return m.Apply(index, records)
}
