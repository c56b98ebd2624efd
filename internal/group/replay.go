package group

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Replay applies one record. Each holds the whole value of its key and depends on no other, so any history
// that compaction leaves can be replayed.
func (m *Machine) Replay(record coordinator.Record) error {
	if record.Marker != nil {
		m.replayMarker(record.Marker)
		return nil
	}
	if len(record.Key) < 2 {
		return errors.New("a record has no key")
	}
	switch binary.BigEndian.Uint16(record.Key) {
	case oldOffsetKey, offsetKey:
		return m.replayOffset(record)
	case groupKey:
		return m.replayGroup(record)
	case epochKey, profileKey, targetEpochKey, targetKey, holdingKey:
		return m.replayConsumer(record)
	default:
		return nil // another kind of group, from a newer release; its members join again here
	}
}

// replayOffset allocates only for what it keeps, since a load may replay millions.
func (m *Machine) replayOffset(record coordinator.Record) error {
	var key kmsg.OffsetCommitKey
	if err := key.UnsafeReadFrom(record.Key); err != nil {
		return fmt.Errorf("the key of an offset is damaged: %w", err)
	}
	partition := protocol.TopicPartition{Topic: key.Topic, Partition: key.Partition}
	if record.Value == nil {
		if g := m.groups[key.Group]; g != nil {
			delete(g.pending, partition)
			delete(g.offsets[key.Topic], key.Partition)
			if len(g.offsets[key.Topic]) == 0 {
				delete(g.offsets, key.Topic)
			}
		}
		return nil
	}
	var value kmsg.OffsetCommitValue
	if err := checkValue(value.UnsafeReadFrom(record.Value), record.Value, offsetVersion); err != nil {
		return fmt.Errorf("an offset of group %q: %w", key.Group, err)
	}
	stored := storedOffset{
		Offset:  Offset{Offset: value.Offset, LeaderEpoch: -1, Metadata: strings.Clone(value.Metadata)},
		topicID: value.TopicID, commitMs: value.CommitTimestamp, expireMs: -1,
	}
	_, stored.isCopy = protocol.LinkTagOf(&value.UnknownTags)
	if value.Version >= 3 {
		stored.LeaderEpoch = value.LeaderEpoch
	}
	if value.Version == expiringOffsetVersion {
		stored.expireMs = value.ExpireTimestamp
	}
	g := m.ensureGroup(key.Group)
	if record.Producer != nil {
		m.replayPending(g, partition, pendingOffset{storedOffset: stored, producerID: record.Producer.ID})
	} else {
		g.setOffset(partition, stored)
		overtake(g.pending[partition])
	}
	return nil
}

func (g *group) setOffset(partition protocol.TopicPartition, stored storedOffset) {
	partitions := g.offsets[partition.Topic]
	if partitions == nil {
		if g.offsets == nil {
			g.offsets = map[string]map[int32]storedOffset{}
		}
		partitions = map[int32]storedOffset{}
		g.offsets[strings.Clone(partition.Topic)] = partitions
	}
	partitions[partition.Partition] = stored
}

func checkValue(decodeErr error, value []byte, newest uint16) error {
	if len(value) >= 2 && binary.BigEndian.Uint16(value) > newest {
		return fmt.Errorf("its record has version %d, and this release reads up to %d", binary.BigEndian.Uint16(value), newest)
	}
	if decodeErr != nil {
		return fmt.Errorf("its record is damaged: %w", decodeErr)
	}
	return nil
}

func (m *Machine) replayGroup(record coordinator.Record) error {
	var key kmsg.GroupMetadataKey
	if err := key.ReadFrom(record.Key); err != nil {
		return fmt.Errorf("the key of a group is damaged: %w", err)
	}
	if record.Value == nil {
		m.forgetMembers(key.Group)
		return nil
	}
	var value kmsg.GroupMetadataValue
	if err := checkValue(value.ReadFrom(record.Value), record.Value, newestGroupVersion); err != nil {
		return fmt.Errorf("group %q: %w", key.Group, err)
	}
	g := m.ensureGroup(key.Group)
	g.consumer = nil // a load that compaction overtakes may have missed a consumer group's tombstones
	g.classic.settle(&value, m.started)
	return nil
}

// forgetMembers ends a group of either protocol. Its offsets have tombstones of their own, and stay without them.
func (m *Machine) forgetMembers(groupID string) {
	if g := m.groups[groupID]; g != nil && g.hasOffsets() {
		g.classic, g.consumer = newClassic(g.id, &m.settings), nil
	} else {
		delete(m.groups, groupID)
	}
}

// settle makes the group what its record says. A running group's record lists just the members that it has,
// and they keep what no record holds: their timers, waiting replies and other protocols. One that comes from the
// consumer protocol has none yet.
func (c *classic) settle(value *kmsg.GroupMetadataValue, isRunning bool) {
	c.state, c.generation, c.protocolType, c.protocol = Stable, value.Generation, value.ProtocolType, ""
	c.isUnassigned = len(value.Members) > 0 && value.Leader == nil
	if value.Protocol != nil {
		c.protocol = *value.Protocol
	}
	if len(value.Members) == 0 {
		c.state, c.emptySinceMs = Empty, -1
		if value.Version >= 2 {
			c.emptySinceMs = value.CurrentStateTimestamp
		}
	}
	if !isRunning || len(c.members) == 0 {
		c.restoreMembers(value)
	}
	for _, stored := range value.Members {
		c.byID[stored.MemberID].assignment = bytes.Clone(stored.Assignment)
	}
}

func (c *classic) restoreMembers(value *kmsg.GroupMetadataValue) {
	c.members, c.leader, c.byID, c.byInstance, c.supporters = nil, nil, nil, nil, nil
	for _, stored := range value.Members {
		m := c.add(Identity{MemberID: stored.MemberID, InstanceID: stored.InstanceID})
		m.clientID, m.clientHost = stored.ClientID, stored.ClientHost
		m.sessionTimeout = time.Duration(stored.SessionTimeoutMillis) * time.Millisecond
		m.rebalanceTimeout = time.Duration(stored.RebalanceTimeoutMillis) * time.Millisecond
		if value.Version == 0 {
			m.rebalanceTimeout = m.sessionTimeout
		}
		c.setProtocols(m, []Protocol{{c.protocol, bytes.Clone(stored.Subscription)}})
		if value.Leader != nil && *value.Leader == m.MemberID {
			c.leader = m
		}
	}
}
