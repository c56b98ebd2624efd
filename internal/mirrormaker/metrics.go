package mirrormaker

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	records, bytes, returning, dropped, translated prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) *metrics {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(registry).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &metrics{
		records:    counter("klamm_mirror_maker_records_total", "Records that the destination has stored."),
		bytes:      counter("klamm_mirror_maker_bytes_total", "Bytes of their keys and values."),
		returning:  counter("klamm_mirror_maker_returning_records_total", "Records left out because they came from the destination."),
		dropped:    counter("klamm_mirror_maker_dropped_records_total", "Records that the destination refused."),
		translated: counter("klamm_mirror_maker_translated_offsets_total", "Group offsets committed at the destination."),
	}
}
