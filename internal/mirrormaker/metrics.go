package mirrormaker

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	records, bytes, returning, dropped, translated prometheus.Counter
	lag                                            *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: "klamm_mirror_" + name + "_total", Help: help})
	}
	return &metrics{
		records:    counter("records", "Records that the destination has stored."),
		bytes:      counter("bytes", "Bytes of their keys and values."),
		returning:  counter("returning_records", "Records left out because they came from the destination."),
		dropped:    counter("dropped_records", "Records that the destination refused."),
		translated: counter("translated_offsets", "Group offsets committed at the destination."),
		lag: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "klamm_mirror_lag_records", Help: "Offsets of the source that were still to be read, as of each partition's last fetch.",
		}, []string{"topic"}),
	}
}
