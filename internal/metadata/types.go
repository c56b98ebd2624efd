// Package metadata holds the records of the metadata log and the immutable image that replaying them gives.
// Nothing reachable from an Image may be modified. docs/formats.md gives the stored form.
package metadata

import (
	"iter"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
)

// NoLeader is the Leader of a partition that is offline.
const NoLeader int32 = -1

// Cluster is what a cluster knows about itself.
type Cluster struct {
	// ID never changes. It guards directories and links.
	ID protocol.UUID `cbor:"1,keyasint"`
	// PublicID is the id shown to clients, which a standby takes from its primary.
	PublicID string `cbor:"2,keyasint"`
	// NextProducerID starts the next block of producer ids. Its high bits are this cluster's own.
	NextProducerID int64 `cbor:"3,keyasint"`
	// LastBrokerEpoch is the highest epoch that any registration was given.
	LastBrokerEpoch int64 `cbor:"4,keyasint,omitempty"`
	// Recoveries counts the times that the metadata was rebuilt from a backup or from a lone controller.
	Recoveries int `cbor:"5,keyasint,omitempty"`
}

// Endpoint is where clients reach one listener of a broker.
type Endpoint struct {
	Listener string `cbor:"1,keyasint"`
	Protocol string `cbor:"2,keyasint"`
	Host     string `cbor:"3,keyasint"`
	Port     int32  `cbor:"4,keyasint"`
}

// Address returns "host:port".
func (e Endpoint) Address() string { return protocol.Address(e.Host, e.Port) }

// Broker is the registration of one run of a broker. A founding voter that is also a broker is listed from the
// start, fenced, with epoch 0 and no endpoint, so that the first topics count on it.
type Broker struct {
	ID                  int32      `cbor:"1,keyasint"`
	Epoch               int64      `cbor:"2,keyasint"`
	Rack                string     `cbor:"3,keyasint,omitempty"`
	Endpoints           []Endpoint `cbor:"4,keyasint,omitempty"`
	InterBrokerListener string     `cbor:"5,keyasint,omitempty"`
	// Dirs are the data directories that are online.
	Dirs         []protocol.UUID `cbor:"6,keyasint,omitempty"`
	Fenced       bool            `cbor:"7,keyasint,omitempty"`
	ShuttingDown bool            `cbor:"8,keyasint,omitempty"`
	// Incarnation is drawn anew by each run of the broker.
	Incarnation protocol.UUID `cbor:"9,keyasint"`
	// FailedDirs says that a directory is configured but unusable. One that is missing from Dirs may then come back.
	FailedDirs bool `cbor:"10,keyasint,omitempty"`
	// MinISR is min.insync.replicas in the broker's file, or 0.
	MinISR int `cbor:"11,keyasint,omitempty"`
	// Combined says that the broker shares its process with the controller of the same id.
	Combined bool             `cbor:"12,keyasint,omitempty"`
	Features map[string]Range `cbor:"13,keyasint,omitempty"`
	// Chroot is the path in its zookeeper.connect, or "" if it has none.
	Chroot string `cbor:"14,keyasint,omitempty"`
}

// Endpoint returns the broker's endpoint on the named listener.
func (b *Broker) Endpoint(listener string) (Endpoint, bool) {
	for _, endpoint := range b.Endpoints {
		if endpoint.Listener == listener {
			return endpoint, true
		}
	}
	return Endpoint{}, false
}

// InterBrokerAddress returns where the other nodes reach the broker, or "" if that is not known, as of a nil broker.
func (b *Broker) InterBrokerAddress() string {
	if b != nil {
		if endpoint, ok := b.Endpoint(b.InterBrokerListener); ok {
			return endpoint.Address()
		}
	}
	return ""
}

// Active reports whether the broker may lead and join an ISR. A nil broker may not.
func (b *Broker) Active() bool { return b != nil && !b.Fenced && !b.ShuttingDown }

// HasDir reports whether the directory is online on the broker. A nil broker has none.
func (b *Broker) HasDir(id protocol.UUID) bool { return b != nil && slices.Contains(b.Dirs, id) }

// Topic is a topic and its partitions.
type Topic struct {
	ID   protocol.UUID `cbor:"1,keyasint"`
	Name string        `cbor:"2,keyasint"`
	// Config holds the topic's overrides only.
	Config map[string]string `cbor:"3,keyasint,omitempty"`
	// Factor is the replication factor that the topic was created with, or has grown to by itself.
	Factor int `cbor:"4,keyasint"`
	// WantedFactor is the factor that an internal topic grows to as brokers join, or 0.
	WantedFactor int      `cbor:"5,keyasint,omitempty"`
	Mirror       *Mirror  `cbor:"6,keyasint,omitempty"`
	Salvage      *Salvage `cbor:"7,keyasint,omitempty"`
	// Forks says where each partition ended at this cluster's last forced failover.
	Forks []Fork `cbor:"8,keyasint,omitempty"`
	// Unamended lists the partitions of an internal topic that have yet to be brought in line with that failover.
	// They have no coordinator meanwhile.
	Unamended []int32 `cbor:"9,keyasint,omitempty"`

	partitions vector[Partition]
	owner      *Draft
}

// NumPartitions returns the number of partitions.
func (t *Topic) NumPartitions() int32 { return int32(t.partitions.length) }

// Partition returns partition i, or nil if there is none.
func (t *Topic) Partition(i int32) *Partition { return t.partitions.get(int(i)) }

// Partitions yields the partitions in order.
func (t *Topic) Partitions() iter.Seq2[int32, *Partition] {
	return func(yield func(int32, *Partition) bool) {
		for i := range t.NumPartitions() {
			if !yield(i, t.Partition(i)) {
				return
			}
		}
	}
}

// Partition says who holds and who leads one partition. ISR, ELR and LastKnownELR are disjoint subsets of
// Replicas. The last two are empty while the ISR meets the partition's Minimum.
type Partition struct {
	// Leader is a member of the ISR, or NoLeader when the ISR is empty.
	Leader int32 `cbor:"1,keyasint,omitempty"`
	// LeaderEpoch rises when the leader changes or a replica is removed.
	LeaderEpoch int32 `cbor:"2,keyasint,omitempty"`
	// PartitionEpoch rises with every change.
	PartitionEpoch int32 `cbor:"3,keyasint,omitempty"`
	// Replicas starts with the preferred leader, and includes Adding and Removing.
	Replicas []int32 `cbor:"4,keyasint"`
	ISR      []int32 `cbor:"5,keyasint,omitempty"`
	// ELR left the ISR while the high watermark stood still, so they hold every committed record.
	ELR []int32 `cbor:"6,keyasint,omitempty"`
	// LastKnownELR would be in the ELR, but may have lost the tail of their logs.
	LastKnownELR []int32 `cbor:"7,keyasint,omitempty"`
	Adding       []int32 `cbor:"8,keyasint,omitempty"`
	Removing     []int32 `cbor:"9,keyasint,omitempty"`
	// Dirs runs beside Replicas. It is zero for a broker that had no directory when it was given the replica.
	Dirs []protocol.UUID `cbor:"10,keyasint"`
}

// Dir returns the directory that holds the broker's replica, or zero.
func (p *Partition) Dir(broker int32) protocol.UUID {
	if i := slices.Index(p.Replicas, broker); i >= 0 {
		return p.Dirs[i]
	}
	return protocol.UUID{}
}

// Claimants returns the replicas that may hold all the committed records.
func (p *Partition) Claimants() []int32 { return slices.Concat(p.ISR, p.ELR, p.LastKnownELR) }

// Reassigning reports whether a reassignment is under way.
func (p *Partition) Reassigning() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Equal reports whether p and q say the same.
func (p *Partition) Equal(q *Partition) bool {
	return p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch && p.PartitionEpoch == q.PartitionEpoch &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.ISR, q.ISR) && slices.Equal(p.ELR, q.ELR) &&
		slices.Equal(p.LastKnownELR, q.LastKnownELR) && slices.Equal(p.Adding, q.Adding) &&
		slices.Equal(p.Removing, q.Removing) && slices.Equal(p.Dirs, q.Dirs)
}
