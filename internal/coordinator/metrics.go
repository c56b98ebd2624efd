package coordinator

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	batches, records, reloads prometheus.Counter
	loadSeconds               prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer, name string, partitions func() int) metrics {
	factory, labels := promauto.With(registry), prometheus.Labels{"coordinator": name}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels})
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "klamm_coordinator_partitions", Help: "Partitions that this broker coordinates.", ConstLabels: labels,
	}, func() float64 { return float64(partitions()) })
	return metrics{
		batches: counter("klamm_coordinator_batches_total", "Batches that the coordinator has appended."),
		records: counter("klamm_coordinator_records_total", "Records that the coordinator has appended."),
		reloads: counter("klamm_coordinator_reloads_total", "Times that a partition was loaded again after a failure."),
		loadSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "klamm_coordinator_load_seconds", Help: "Time taken to replay a partition.", ConstLabels: labels,
		}),
	}
}
