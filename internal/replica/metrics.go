package replica

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	commitSyncSeconds prometheus.Histogram
}

func newMetrics(s *Set, registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	count := func(name, help string, counts func(p *Partition) bool) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (n float64) {
			for p := range s.All() {
				if p.mu.Lock(); counts(p) {
					n++
				}
				p.unlock()
			}
			return n
		})
	}
	count("klamm_replicas", "Replicas held by this broker.", func(*Partition) bool { return true })
	count("klamm_leaders", "Partitions led by this broker.", func(p *Partition) bool { return p.leader != nil })
	count("klamm_under_min_isr_partitions", "Partitions led by this broker that refuse acks=all.",
		func(p *Partition) bool { return p.leader != nil && !p.leader.MeetsMinimum() })
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "klamm_under_replicated_partitions", Help: "Partitions led by this broker with a replica out of sync, other than one that a move is adding.",
	}, func() (n float64) {
		for t := range s.Image().Topics() {
			for _, p := range t.Partitions() {
				if p.Leader == s.self && len(p.ISR) < len(p.Replicas)-len(p.Adding) {
					n++
				}
			}
		}
		return n
	})
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "klamm_fetch_sessions", Help: "Fetch sessions held."},
		func() float64 { return float64(s.sessions.size.Load()) })
	return &metrics{commitSyncSeconds: factory.NewHistogram(prometheus.HistogramOpts{
		Name: "klamm_log_commit_sync_seconds", Help: "Time of a leader's sync for flush.messages.", Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
	})}
}
