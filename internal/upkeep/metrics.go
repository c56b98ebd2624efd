package upkeep

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	rounds, cleaningSeconds, repairs prometheus.Counter
	// dueLogs and maxDirtyRatio are as the cleaner last found them.
	dueLogs, maxDirtyRatio prometheus.Gauge
}

func newMetrics(u *Upkeep) metrics {
	factory := promauto.With(u.Metrics)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "klamm_log_damaged_replicas", Help: "Replicas with known damage, or that cannot be opened."},
		func() float64 { return float64(len(u.damaged()) + len(u.Replicas.Offline())) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "klamm_log_cleaner_failing_replicas", Help: "Replicas whose latest round of compaction failed."},
		func() (count float64) {
			u.mu.Lock()
			defer u.mu.Unlock()
			for t := range u.complaints {
				if t.work == compaction {
					count++
				}
			}
			return count
		})
	return metrics{
		rounds:          counter("klamm_log_cleaner_rounds_total", "Rounds of compaction completed."),
		cleaningSeconds: counter("klamm_log_cleaner_busy_seconds_total", "Time spent in rounds of compaction."),
		repairs:         counter("klamm_log_repairs_total", "Logs repaired from another replica."),
		dueLogs:         gauge("klamm_log_cleaner_due_replicas", "Replicas that were due a round of compaction when the cleaner last looked."),
		maxDirtyRatio:   gauge("klamm_log_cleaner_max_dirty_ratio", "The largest uncompacted share of a log when the cleaner last looked."),
	}
}
