package mirrormaker

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/protocol"
)

var lagDesc = prometheus.NewDesc("klamm_mirror_maker_lag_records",
	"Offsets of the source that were still to be read, as of each partition's last fetch.", []string{"topic"}, nil)

// progress is how far this process has read the partitions that it has.
type progress struct {
	mu     sync.Mutex
	places map[protocol.TopicPartition]place
}

type place struct {
	next int64
	lag  int64 // -1 before the first fetch
}

// resume notes where partitions go on. Those without an offset begin wherever their logs do.
func (p *progress) resume(starts map[string]map[int32]kgo.Offset) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for topic, partitions := range starts {
		for index, start := range partitions {
			if next := start.EpochOffset().Offset; next >= 0 {
				p.places[protocol.TopicPartition{Topic: topic, Partition: index}] = place{next: next, lag: -1}
			}
		}
	}
}

// advance takes a fetch that has records. Its error names the offsets that the consumer has passed over without a word.
func (p *progress) advance(name protocol.TopicPartition, fetched kgo.FetchPartition) (next int64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	first, next := min(fetched.Records[0].Offset, fetched.LogStartOffset), fetched.Records[len(fetched.Records)-1].Offset+1
	if before, ok := p.places[name]; ok && before.next < first {
		err = fmt.Errorf("offsets %d to %d of %s were deleted at the source before they could be copied", before.next, first-1, name)
	}
	p.places[name] = place{next: next, lag: max(0, fetched.HighWatermark-next)}
	return next, err
}

func (p *progress) forget(partitions map[string][]int32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.places, func(name protocol.TopicPartition, _ place) bool {
		return slices.Contains(partitions[name.Topic], name.Partition)
	})
}

func (p *progress) forgetTopic(topic string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.places, func(name protocol.TopicPartition, _ place) bool { return name.Topic == topic })
}

func (p *progress) Describe(out chan<- *prometheus.Desc) { out <- lagDesc }

func (p *progress) Collect(out chan<- prometheus.Metric) {
	byTopic := map[string]int64{}
	p.mu.Lock()
	for name, at := range p.places {
		if at.lag >= 0 {
			byTopic[name.Topic] += at.lag
		}
	}
	p.mu.Unlock()
	for topic, lag := range byTopic {
		out <- prometheus.MustNewConstMetric(lagDesc, prometheus.GaugeValue, float64(lag), topic)
	}
}
