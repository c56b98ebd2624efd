package metadata

import (
	"slices"
	"strconv"
	"strings"
)

// Minimum is what an ISR must span for the high watermark to move.
type Minimum struct{ Replicas, Racks int }

// MinISR returns the min.insync.replicas in force for a topic. It comes from the image alone, because a leader
// and the controller must never disagree on it.
func (m *Image) MinISR(t *Topic) int {
	if n := m.setting(t, "min.insync.replicas"); n > 0 {
		return n
	}
	largest := 0
	for _, b := range m.brokers {
		largest = max(largest, b.MinISR)
	}
	switch {
	case largest > 0:
		return largest
	case t.Factor >= 3:
		return 2
	default:
		return 1
	}
}

// setting returns a number from the topic's overrides, else from the cluster's defaults, else 0.
func (m *Image) setting(t *Topic, name string) int {
	text, ok := t.Config[name]
	if !ok {
		if text, ok = m.ClusterConfig()[name]; !ok {
			return 0
		}
	}
	n, _ := strconv.Atoi(strings.TrimSpace(text)) // checked before it was stored
	return n
}

// Minimum returns a partition's minimum, capped by what its replicas can give. Replicas that are still being
// added do not raise the cap, or starting a reassignment could stop writes.
func (m *Image) Minimum(t *Topic, p *Partition) Minimum {
	settled := p.Replicas
	if len(p.Adding) > 0 {
		settled = slices.DeleteFunc(slices.Clone(settled), func(id int32) bool { return slices.Contains(p.Adding, id) })
	}
	minimum := Minimum{Replicas: max(1, min(m.MinISR(t), len(settled))), Racks: 1}
	if racks := m.setting(t, "min.insync.racks"); racks > 1 {
		minimum.Racks = max(1, min(racks, m.countRacks(settled)))
	}
	return minimum
}

// Meets reports whether isr is enough. While it is not, the leader holds the high watermark still, and the
// controller relies on that to keep the replicas that leave eligible.
func (m *Image) Meets(minimum Minimum, isr []int32) bool {
	return len(isr) >= minimum.Replicas && (minimum.Racks <= 1 || m.countRacks(isr) >= minimum.Racks)
}

// countRacks counts brokers without a rack as one rack, and unregistered ones as none.
func (m *Image) countRacks(ids []int32) int {
	racks := make([]string, 0, 8)
	for _, id := range ids {
		if b := m.Broker(id); b != nil && !slices.Contains(racks, b.Rack) {
			racks = append(racks, b.Rack)
		}
	}
	return len(racks)
}
