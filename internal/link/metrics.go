package link

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/admin"
)

// collector shows, for each link, the partitions that this broker leads.
type collector struct{ *Links }

var (
	linkLabel      = []string{"link"}
	lagRecordsDesc = prometheus.NewDesc("klamm_link_lag_records", "Records that the mirrors led here are behind their sources.", linkLabel, nil)
	lagSecondsDesc = prometheus.NewDesc("klamm_link_lag_seconds", "The longest time since a mirror led here had all that its source had.", linkLabel, nil)
	haltedDesc     = prometheus.NewDesc("klamm_link_halted_partitions", "Mirrored partitions led here that wait for an operator.", linkLabel, nil)
	bytesDesc      = prometheus.NewDesc("klamm_link_bytes_total", "Bytes fetched from a link's source, as they were on the wire.", linkLabel, nil)
)

// Describe implements prometheus.Collector.
func (c collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lagRecordsDesc, lagSecondsDesc, haltedDesc, bytesDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	now := time.Now()
	for name, r := range c.allRuns() {
		var lag admin.LinkLag
		var halted float64
		for _, p := range r.copier.all() {
			s := p.status(now)
			if lag.Add(s.LinkLag); s.Halted != "" {
				halted++
			}
		}
		metrics <- prometheus.MustNewConstMetric(lagRecordsDesc, prometheus.GaugeValue, float64(lag.LagRecords), name)
		metrics <- prometheus.MustNewConstMetric(lagSecondsDesc, prometheus.GaugeValue, lag.LagSeconds, name)
		metrics <- prometheus.MustNewConstMetric(haltedDesc, prometheus.GaugeValue, halted, name)
		metrics <- prometheus.MustNewConstMetric(bytesDesc, prometheus.CounterValue, float64(r.copier.meter.totalBytes.Load()), name)
	}
}
