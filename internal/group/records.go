package group

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// The records have Kafka's layouts, which lag monitors read; docs/formats.md gives them.
// A key begins with its kind, and a value with its version.
const (
	oldOffsetKey = 0
	offsetKey    = 1
	groupKey     = 2

	offsetVersion         = 4
	expiringOffsetVersion = 1 // the only one with room for a time of expiry
	groupVersion          = 3
	newestGroupVersion    = 4
)

const (
	// maxStringBytes is the longest string that a record can hold. Requests can carry longer ones.
	maxStringBytes = math.MaxInt16
	// maxWriteBytes bounds the records of one commit, and the record of one group.
	maxWriteBytes = 32 << 20
	// offsetRecordBytes is about the size of an offset's record, less its strings.
	offsetRecordBytes = 64
)

func fitsRecord(text string) bool { return len(text) <= maxStringBytes }

func offsetTombstone(groupID string, partition protocol.TopicPartition) coordinator.Record {
	key := kmsg.OffsetCommitKey{Version: offsetKey, Group: groupID, Topic: partition.Topic, Partition: partition.Partition}
	return coordinator.Record{Key: key.AppendTo(make([]byte, 0, 10+len(groupID)+len(partition.Topic)))}
}

func offsetRecord(groupID string, partition protocol.TopicPartition, o storedOffset) coordinator.Record {
	value := kmsg.OffsetCommitValue{
		Version: offsetVersion, Offset: o.Offset.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata,
		CommitTimestamp: o.commitMs, ExpireTimestamp: o.expireMs, TopicID: o.topicID,
	}
	if o.expireMs != -1 {
		value.Version = expiringOffsetVersion
	}
	if o.isCopy {
		value.UnknownTags.Set(protocol.LinkTag, nil)
	}
	record := offsetTombstone(groupID, partition)
	record.Value = value.AppendTo(make([]byte, 0, 48+len(o.Metadata)))
	return record
}

func groupTombstone(groupID string) coordinator.Record {
	key := kmsg.GroupMetadataKey{Version: groupKey, Group: groupID}
	return coordinator.Record{Key: key.AppendTo(nil)}
}

// record describes the group as settled: stable, or empty. With nil assignments the members keep theirs.
func (c *classic) record(s *step, assignments map[string][]byte) coordinator.Record {
	value := kmsg.GroupMetadataValue{
		Version: groupVersion, ProtocolType: c.protocolType, Generation: c.generation,
		CurrentStateTimestamp: s.Now.UnixMilli(),
	}
	if len(c.members) > 0 {
		value.Protocol, value.Leader = &c.protocol, &c.leader.MemberID
	}
	if c.isUnassigned && assignments == nil {
		value.Leader = nil
	}
	for _, m := range c.members {
		assignment := m.assignment
		if assignments != nil {
			assignment = assignments[m.MemberID]
		}
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			RebalanceTimeoutMillis: int32(m.rebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(m.sessionTimeout.Milliseconds()),
			Subscription:           m.metadata(c.protocol), Assignment: assignment,
		})
	}
	record := groupTombstone(c.groupID)
	record.Value = value.AppendTo(nil)
	return record
}

// store writes the group's record, which settles it, unless that is too large.
func (c *classic) store(s *step, assignments map[string][]byte) (stored bool) {
	record := c.record(s, assignments)
	if len(record.Value) > maxWriteBytes {
		return false
	}
	s.Write(record)
	return true
}
