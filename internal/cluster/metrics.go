package cluster

import (
	"slices"
	"time"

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

// controllerMetrics count what a controller does while it is active, so their sum over the nodes is the cluster's.
type controllerMetrics struct {
	terms, elections, uncleanElections, isrShrinks, isrExpansions prometheus.Counter
	commitSeconds                                                 prometheus.Histogram
}

func (m *controllerMetrics) committed(delta *metadata.Delta, took time.Duration) {
	m.commitSeconds.Observe(took.Seconds())
	for _, change := range delta.Topics {
		for _, index := range change.Partitions {
			if change.Before != nil && change.Before.Partition(index) != nil {
				m.changed(change.Before.Partition(index), change.After.Partition(index))
			}
		}
	}
}

func (m *controllerMetrics) changed(before, after *metadata.Partition) {
	if after.Leader != before.Leader && after.Leader != metadata.NoLeader {
		m.elections.Inc()
		// A replica that a move has added may join the ISR and take over in one step.
		if !slices.Contains(before.Claimants(), after.Leader) && (before.Leader == metadata.NoLeader || !before.Reassigning()) {
			m.uncleanElections.Inc()
		}
	}
	if slices.ContainsFunc(before.ISR, func(id int32) bool { return !slices.Contains(after.ISR, id) }) {
		m.isrShrinks.Inc()
	}
	if slices.ContainsFunc(after.ISR, func(id int32) bool { return !slices.Contains(before.ISR, id) }) {
		m.isrExpansions.Inc()
	}
}

func (c *Controller) registerMetrics() {
	r := c.options.Metrics
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(r).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	c.metrics = controllerMetrics{
		terms:            counter("klamm_controller_terms_total", "Times that this node has become the active controller."),
		elections:        counter("klamm_leader_elections_total", "Times that a partition was given another leader."),
		uncleanElections: counter("klamm_unclean_leader_elections_total", "Elections of a replica that was not known to hold every committed record."),
		isrShrinks:       counter("klamm_isr_shrinks_total", "Changes in which a replica left a partition's ISR."),
		isrExpansions:    counter("klamm_isr_expansions_total", "Changes in which a replica joined a partition's ISR."),
		commitSeconds: promauto.With(r).NewHistogram(prometheus.HistogramOpts{
			Name: "klamm_controller_commit_seconds", Help: "Time that the quorum took to commit a change of the metadata.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
	}
	gauge(r, "klamm_controller_voters", "Voters of the quorum, as this controller knows them.", func() (count int) {
		for _, member := range c.quorum.View().Members {
			count += oneIf(member.Voter)
		}
		return count
	})
	gauge(r, "klamm_controller_active", "1 while this node is the active controller.", func() int { return oneIf(c.active.Load() != nil) })
	gauge(r, "klamm_controller_has_leader", "1 while this controller knows the quorum's leader.", func() int { return oneIf(c.HasLeader()) })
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
	gauge(r, "klamm_broker_fenced", "1 while this broker is not registered, or is fenced.", func() int { return oneIf(!m.isUnfencedIn(m.Image())) })
}
