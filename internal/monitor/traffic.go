package monitor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/replica"
)

const (
	trafficInterval = 2 * time.Second
	trafficPoints   = int(15 * time.Minute / trafficInterval)
)

// counts are the counters of a replica.Traffic, in the order of trafficDescs.
type counts [5]int64

var (
	trafficDescs = [len(counts{})]*prometheus.Desc{
		byTopic("klamm_topic_received_records_total", "Records that producers and links have appended."),
		byTopic("klamm_topic_received_bytes_total", "Bytes that producers and links have appended, as stored."),
		byTopic("klamm_topic_sent_bytes_total", "Bytes of batches sent to consumers."),
		prometheus.NewDesc("klamm_replication_received_bytes_total", "Bytes copied from leaders.", nil, nil),
		prometheus.NewDesc("klamm_replication_sent_bytes_total", "Bytes sent to followers.", nil, nil),
	}
	sizeDesc = byTopic("klamm_topic_size_bytes", "Bytes of the topic's replicas on this broker.")
)

// countsByTopic is how many of the counts are exported by topic.
const countsByTopic = 3

func byTopic(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"topic"}, nil)
}

func (c counts) plus(sign int64, more counts) counts {
	for i := range c {
		c[i] += sign * more[i]
	}
	return c
}

func (c counts) per(elapsed time.Duration) admin.Rate {
	seconds := elapsed.Seconds()
	return admin.Rate{Records: float64(c[0]) / seconds, BytesIn: float64(c[1]) / seconds, BytesOut: float64(c[2]) / seconds}
}

// traffic gathers the counters of the topics.
type traffic struct {
	replicas  *replica.Set
	maxSeries int

	mu     sync.Mutex
	topics []*watchedTopic
	total  counts
	// series gives a topic its own label from its first traffic to its end. It never moves between that and
	// others, or a counter would jump.
	series map[string]*series
	others counts

	sampled   counts // total, at sampledAt
	sampledAt time.Time
	points    []admin.Throughput
}

type series struct {
	counts
	topics int // more than one while a topic that was made again overlaps with its predecessor
}

type watchedTopic struct {
	*replica.Traffic
	gathered, sampled counts
	isOther           bool
	series            *series // nil if isOther, or before any traffic
	rate              admin.Rate
}

func newTraffic(replicas *replica.Set, maxSeries int) *traffic {
	return &traffic{replicas: replicas, maxSeries: maxSeries, series: map[string]*series{}, sampledAt: time.Now()}
}

func (t *traffic) run(ctx context.Context) {
	for {
		next := time.Now().Add(trafficInterval / 4).Truncate(trafficInterval).Add(trafficInterval)
		if !flow.Pause(ctx, time.Until(next)) {
			return
		}
		t.sample(next)
	}
}

// gather adds what the topics have counted since the last call. The caller holds mu.
func (t *traffic) gather() {
	for _, counters := range t.replicas.TakeNewTraffic() {
		t.topics = append(t.topics, &watchedTopic{Traffic: counters})
	}
	// The topics that are over go first, since they free series.
	t.topics = slices.DeleteFunc(t.topics, func(w *watchedTopic) bool {
		if !w.IsOver() {
			return false
		}
		if t.add(w); w.series != nil {
			if w.series.topics--; w.series.topics == 0 {
				delete(t.series, w.Topic)
			}
		}
		return true
	})
	for _, w := range t.topics {
		t.add(w)
	}
}

func (t *traffic) add(w *watchedTopic) {
	now := counts{w.Records.Load(), w.BytesIn.Load(), w.BytesOut.Load(), w.ReplicationBytesIn.Load(), w.ReplicationBytesOut.Load()}
	added := now.plus(-1, w.gathered)
	w.gathered, t.total = now, t.total.plus(1, added)
	if [countsByTopic]int64(added[:countsByTopic]) == [countsByTopic]int64{} {
		return
	}
	if w.series == nil && !w.isOther {
		if t.series[w.Topic] == nil && len(t.series) < t.maxSeries {
			t.series[w.Topic] = &series{}
		}
		if w.series = t.series[w.Topic]; w.series != nil {
			w.series.topics++
		}
	}
	if w.isOther = w.series == nil; w.isOther {
		t.others = t.others.plus(1, added)
	} else {
		w.series.counts = w.series.plus(1, added)
	}
}

func (t *traffic) sample(moment time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gather()
	now := time.Now()
	elapsed := now.Sub(t.sampledAt)
	for _, w := range t.topics {
		w.rate, w.sampled = w.gathered.plus(-1, w.sampled).per(elapsed), w.gathered
	}
	point := admin.Throughput{TimeMs: moment.UnixMilli(), Rate: t.total.plus(-1, t.sampled).per(elapsed)}
	t.points, t.sampled, t.sampledAt = lastOf(append(t.points, point), trafficPoints), t.total, now
}

func (t *traffic) history() []admin.Throughput {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.points)
}

func (t *traffic) rates(isVisible func(topic string) bool) map[string]admin.Rate {
	t.mu.Lock()
	defer t.mu.Unlock()
	rates := map[string]admin.Rate{}
	for _, w := range t.topics {
		if w.rate != (admin.Rate{}) && isVisible(w.Topic) {
			rates[w.Topic] = w.rate
		}
	}
	return rates
}

func (t *traffic) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range append(trafficDescs[:], sizeDesc) {
		out <- desc
	}
}

func (t *traffic) Collect(out chan<- prometheus.Metric) {
	t.collectSizes(out)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gather()
	for i, desc := range trafficDescs {
		if i >= countsByTopic {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(t.total[i]))
			continue
		}
		for topic, s := range t.series {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(s.counts[i]), topic)
		}
		if t.others != (counts{}) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(t.others[i]), other)
		}
	}
}

// collectSizes gives the largest topics a series each.
func (t *traffic) collectSizes(out chan<- prometheus.Metric) {
	sizes := map[string]int64{}
	for p := range t.replicas.All() {
		sizes[p.Name().Topic] += p.Log().SizeBytes()
	}
	topics := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b)) })
	if len(topics) > t.maxSeries {
		for _, topic := range topics[t.maxSeries:] {
			sizes[other] += sizes[topic]
		}
		topics = append(topics[:t.maxSeries], other)
	}
	for _, topic := range topics {
		out <- prometheus.MustNewConstMetric(sizeDesc, prometheus.GaugeValue, float64(sizes[topic]), topic)
	}
}
