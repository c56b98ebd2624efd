package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Copy is a group's offset at a link's source, for the same records here. Its TimestampMs is when it was committed
// there, or -1 if that is not known.
type Copy = Commit

// CopyOffsets stores the copies that are newer than what the group has, unless it has members here.
func (m *Machine) CopyOffsets(s *step, groupID string, copies []Copy) error {
	g := m.groups[groupID]
	switch {
	case !fitsRecord(groupID):
		return kerr.InvalidGroupID
	case g != nil && !g.isEmpty():
		return nil
	}
	for _, c := range copies {
		if g != nil {
			if stored, ok := g.offsets[c.Topic][c.Partition]; ok && stored.isFor(c.TopicID) && !stored.yieldsTo(c) || len(g.pending[c.TopicPartition]) > 0 {
				continue
			}
		}
		stored := storedOffset{Offset: c.Offset, topicID: c.TopicID, commitMs: c.TimestampMs, expireMs: -1, isCopy: true}
		if c.TimestampMs < 0 {
			stored.commitMs = s.Now.UnixMilli()
		}
		if fitsRecord(c.Metadata) {
			s.Write(offsetRecord(groupID, c.TopicPartition, stored))
			s.Cut()
		}
	}
	m.scheduleExpiry(s)
	return nil
}

// yieldsTo has the later commit win. A copy keeps its time, so two sites that copy each other's offsets do not send
// an old one back. Of the same commit, the further is the one that a mirror's end has held back less.
func (o storedOffset) yieldsTo(c Copy) bool {
	switch {
	case c.TimestampMs < 0:
		return o.isCopy && o.Offset != c.Offset
	case c.TimestampMs == o.commitMs:
		return c.Offset.Offset > o.Offset.Offset
	}
	return c.TimestampMs > o.commitMs && o.Offset != c.Offset
}

// CommittedAt returns when the offset that Offset returns was committed.
func (m *Machine) CommittedAt(groupID string, partition protocol.TopicPartition) (ms int64) {
	if g := m.groups[groupID]; g != nil {
		return g.offsets[partition.Topic][partition.Partition].commitMs
	}
	return 0
}

// Rewind moves every offset that lies past the end of its partition back to that end. end returns a negative offset
// where it knows none.
func (m *Machine) Rewind(s *step, end func(protocol.TopicPartition) Offset) {
	for _, g := range m.sortedGroups() {
		for _, topic := range sortedKeys(g.offsets) {
			for _, index := range sortedKeys(g.offsets[topic]) {
				partition, stored := protocol.TopicPartition{Topic: topic, Partition: index}, g.offsets[topic][index]
				if end := end(partition); end.Offset >= 0 && stored.Offset.Offset > end.Offset {
					stored.Offset.Offset, stored.LeaderEpoch = end.Offset, end.LeaderEpoch
					s.Write(offsetRecord(g.id, partition, stored))
					s.Cut()
				}
			}
		}
	}
}
