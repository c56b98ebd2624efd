package mirrormaker

import (
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

type metrics struct {
	records, bytes, returning, dropped, translated prometheus.Counter
	lags                                           *lags
}

func newMetrics(registry prometheus.Registerer) *metrics {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(registry).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := &metrics{
		records:    counter("klamm_mirror_maker_records_total", "Records that the destination has stored."),
		bytes:      counter("klamm_mirror_maker_bytes_total", "Bytes of their keys and values."),
		returning:  counter("klamm_mirror_maker_returning_records_total", "Records left out because they came from the destination."),
		dropped:    counter("klamm_mirror_maker_dropped_records_total", "Records that the destination refused."),
		translated: counter("klamm_mirror_maker_translated_offsets_total", "Group offsets committed at the destination."),
		lags:       &lags{byPartition: admin.Offsets{}},
	}
	registry.MustRegister(m.lags)
	return m
}

var lagDesc = prometheus.NewDesc("klamm_mirror_maker_lag_records",
	"Offsets of the source that were still to be read, as of each partition's last fetch.", []string{"topic"}, nil)

// lags are those of the partitions that this process reads.
type lags struct {
	mu          sync.Mutex
	byPartition admin.Offsets
}

func (l *lags) set(name protocol.TopicPartition, lag int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byPartition[name] = lag
}

func (l *lags) forget(partitions map[string][]int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.byPartition, func(name protocol.TopicPartition, _ int64) bool {
		return slices.Contains(partitions[name.Topic], name.Partition)
	})
}

func (l *lags) forgetTopic(topic string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.byPartition, func(name protocol.TopicPartition, _ int64) bool { return name.Topic == topic })
}

func (l *lags) Describe(out chan<- *prometheus.Desc) { out <- lagDesc }

func (l *lags) Collect(out chan<- prometheus.Metric) {
	byTopic := map[string]int64{}
	l.mu.Lock()
	for name, lag := range l.byPartition {
		byTopic[name.Topic] += lag
	}
	l.mu.Unlock()
	for topic, lag := range byTopic {
		out <- prometheus.MustNewConstMetric(lagDesc, prometheus.GaugeValue, float64(lag), topic)
	}
}
