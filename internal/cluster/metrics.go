package cluster

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/klamm-io/klamm/internal/metadata"
)

func gauge(registerer prometheus.Registerer, name, help string, read func() int) {
	promauto.With(registerer).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func (c *Controller) registerMetrics() {
	r := c.options.Metrics
	c.terms = promauto.With(r).NewCounter(prometheus.CounterOpts{
		Name: "klamm_controller_terms_total", Help: "Times that this node has become the active controller.",
	})
	gauge(r, "klamm_controller_active", "1 while this node is the active controller.", func() int { return oneIf(c.active.Load() != nil) })
	gauge(r, "klamm_controller_has_leader", "1 while this controller knows the quorum's leader.", func() int {
		return oneIf(c.quorum.View().Leader != nil)
	})
	gauge(r, "klamm_controller_metadata_index", "The last metadata entry that this controller has applied.", func() int {
		return int(c.Image().Index())
	})
	gauge(r, "klamm_controller_fenced_brokers", "Registered brokers that are fenced.", func() (count int) {
		for b := range c.Image().Brokers() {
			count += oneIf(b.Fenced)
		}
		return count
	})
	gauge(r, "klamm_controller_offline_partitions", "Partitions without a leader.", func() (count int) {
		for t := range c.Image().Topics() {
			for _, p := range t.Partitions() {
				count += oneIf(p.Leader == metadata.NoLeader)
			}
		}
		return count
	})
}

func (m *Member) registerMetrics() {
	r := m.options.Metrics
	gauge(r, "klamm_broker_metadata_index", "The last metadata entry that this broker has applied.", func() int { return int(m.Image().Index()) })
	gauge(r, "klamm_broker_fenced", "1 while this broker is not registered, or is fenced.", func() int { return oneIf(!m.unfenced()) })
}
