package logdirs

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	capacityDesc = prometheus.NewDesc("klamm_log_dir_capacity_bytes", "Size of the disk that holds a data directory.", []string{"dir"}, nil)
	freeDesc     = prometheus.NewDesc("klamm_log_dir_free_bytes", "Free space on the disk that holds a data directory.", []string{"dir"}, nil)
)

func (s *Set) registerMetrics() {
	factory := promauto.With(s.options.Metrics)
	s.syncSeconds = factory.NewHistogram(prometheus.HistogramOpts{
		Name:    "klamm_log_sync_seconds",
		Help:    "How long the background sync and checkpoint of one data directory took.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	})
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "klamm_log_dirs_offline", Help: "Data directories that have failed."},
		func() float64 { return float64(len(s.dirs) - len(s.online())) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "klamm_log_dirs_full", Help: "Data directories that refuse records for want of space."},
		func() (count float64) {
			for _, d := range s.online() {
				if d.IsFull() {
					count++
				}
			}
			return count
		})
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "klamm_log_open_files", Help: "Segment files that are open."},
		func() float64 { return float64(s.files.Len()) })
	if s.options.Metrics != nil {
		s.options.Metrics.MustRegister(spaceCollector{s})
	}
}

type spaceCollector struct{ set *Set }

func (spaceCollector) Describe(out chan<- *prometheus.Desc) {
	out <- capacityDesc
	out <- freeDesc
}

func (c spaceCollector) Collect(out chan<- prometheus.Metric) {
	for _, d := range c.set.online() {
		if total, free, err := d.Space(); err == nil {
			label := strings.ToValidUTF8(d.Path(), "\uFFFD")
			out <- prometheus.MustNewConstMetric(capacityDesc, prometheus.GaugeValue, float64(total), label)
			out <- prometheus.MustNewConstMetric(freeDesc, prometheus.GaugeValue, float64(free), label)
		}
	}
}
