package group

import (
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// pendingOffset is an offset in a transaction that has no marker yet.
type pendingOffset struct {
	storedOffset
	producerID int64
	// isOvertaken is set once a later record of its key has taken effect. The later record wins, whichever marker
	// comes last, since that is the one which compaction keeps.
	isOvertaken bool
}

// pendingKey says where a producer has, or had, a pending offset.
type pendingKey struct {
	group     *group
	partition protocol.TopicPartition
}

// EndTransaction writes a marker, which commits or drops its producer's pending offsets.
func (m *Machine) EndTransaction(s *step, marker batch.Marker) {
	s.Write(coordinator.Record{Marker: &marker})
}

// IsPending reports whether an open transaction has an offset for the partition.
func (m *Machine) IsPending(groupID string, partition protocol.TopicPartition) bool {
	g := m.groups[groupID]
	return g != nil && len(g.pending[partition]) > 0
}

func (m *Machine) replayPending(g *group, partition protocol.TopicPartition, offset pendingOffset) {
	partition.Topic = strings.Clone(partition.Topic)
	if g.pending == nil {
		g.pending = map[protocol.TopicPartition][]pendingOffset{}
	}
	all := g.pending[partition]
	if i := indexOfProducer(all, offset.producerID); i >= 0 {
		all = slices.Delete(all, i, i+1)
	} else {
		m.pendingKeys[offset.producerID] = append(m.pendingKeys[offset.producerID], pendingKey{g, partition})
	}
	g.pending[partition] = append(all, offset)
}

func (m *Machine) replayMarker(marker *batch.Marker) {
	for _, key := range m.pendingKeys[marker.ProducerID] {
		g := key.group
		all := g.pending[key.partition]
		i := indexOfProducer(all, marker.ProducerID)
		if i < 0 {
			continue // a tombstone has removed it
		}
		if marker.Commit && !all[i].isOvertaken {
			g.setOffset(key.partition, all[i].storedOffset)
			overtake(all[:i])
		}
		if g.pending[key.partition] = slices.Delete(all, i, i+1); len(all) == 1 {
			delete(g.pending, key.partition)
		}
	}
	delete(m.pendingKeys, marker.ProducerID)
}

func indexOfProducer(all []pendingOffset, producerID int64) int {
	return slices.IndexFunc(all, func(o pendingOffset) bool { return o.producerID == producerID })
}

func overtake(earlier []pendingOffset) {
	for i := range earlier {
		earlier[i].isOvertaken = true
	}
}

// deletePendingIf removes the keys that have a doomed pending offset, so that no marker can bring them back.
func (g *group) deletePendingIf(s *step, isDoomed func(topic string, o storedOffset) bool) {
	var doomed []protocol.TopicPartition
	for partition, all := range g.pending {
		if isDoomed(partition.Topic, all[len(all)-1].storedOffset) {
			doomed = append(doomed, partition)
		}
	}
	slices.SortFunc(doomed, protocol.TopicPartition.Compare)
	for _, partition := range doomed {
		s.Write(offsetTombstone(g.id, partition))
		s.Cut()
	}
}
