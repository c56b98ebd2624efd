package group

import (
	"time"

	"github.com/klamm-io/klamm/internal/protocol"
)

func (m *Machine) scheduleExpiry(s *step) {
	if len(m.groups) > 0 && !m.expiry.IsSet() {
		s.Schedule(&m.expiry, max(m.settings.RetentionCheckInterval, time.Millisecond), m.expire)
	}
}

// expire removes the offsets that nobody has used for the retention time, and the groups that have nothing left.
func (m *Machine) expire(s *step) {
	nowMs := s.Now.UnixMilli()
	for _, g := range m.sortedGroups() {
		idleSinceMs, ok := g.idleSinceMs()
		if !ok || g.isExpected() {
			continue
		}
		isExpired := func(o storedOffset) bool {
			if o.expireMs != -1 {
				return nowMs >= o.expireMs
			}
			return nowMs-max(o.commitMs, idleSinceMs) >= m.settings.Retention.Milliseconds()
		}
		inUse, _ := g.topicsInUse()
		for _, topic := range sortedKeys(g.offsets) {
			if !inUse(topic) {
				g.deleteOffsetsIf(s, topic, func(partition int32, o storedOffset) bool {
					return isExpired(o) && len(g.pending[protocol.TopicPartition{Topic: topic, Partition: partition}]) == 0
				})
			}
		}
		if g.isEmpty() && !g.hasOffsets() {
			g.delete(s)
		}
	}
	m.scheduleExpiry(s)
}
