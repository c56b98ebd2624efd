package replica

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	isrChanges prometheus.Counter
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
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "klamm_fetch_sessions", Help: "Fetch sessions held."},
		func() float64 { return float64(s.sessions.size.Load()) })
	return &metrics{isrChanges: factory.NewCounter(prometheus.CounterOpts{
		Name: "klamm_isr_changes_total", Help: "ISR changes that this broker's leaders asked for and were granted.",
	})}
}
