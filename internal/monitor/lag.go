package monitor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// Between two rounds lie lagRestFactor times as long as the first took, within these bounds.
	minLagRest    = 5 * time.Second
	maxLagRest    = time.Minute
	lagRestFactor = 20

	lagPoints     = 360
	maxLabelBytes = 255
)

var (
	lagLabels      = []string{"group", "topic"}
	lagRecordsDesc = prometheus.NewDesc("klamm_consumer_group_lag", "Offsets from the group's commits to the ends of the topic's partitions.", lagLabels, nil)
	lagSecondsDesc = prometheus.NewDesc("klamm_consumer_group_lag_seconds", "Age of the topic's oldest record that the group has not committed.", lagLabels, nil)
)

// lag measures the groups that this broker coordinates.
type lag struct {
	options   Options
	maxSeries int
	leaders   *leaders // used only by run

	mu     sync.Mutex
	groups map[string]*groupLag // replaced by each round, as are its values
}

type groupLag struct {
	topics map[string]admin.Lag
	// points are the totals of the rounds. Of a run of equal ones, only the first and the last are kept.
	points []admin.Lag
}

func newLag(options Options, maxSeries int) *lag {
	return &lag{options: options, maxSeries: maxSeries, leaders: newLeaders(options)}
}

func (l *lag) run(ctx context.Context) {
	defer l.leaders.close()
	for rest := minLagRest; flow.Pause(ctx, rest); {
		began := time.Now()
		if rest = minLagRest; l.round(ctx) { // else the time may have gone in waiting for a broker
			rest = min(max(lagRestFactor*time.Since(began), minLagRest), maxLagRest)
		}
	}
}

// round reports whether every leader answered.
func (l *lag) round(ctx context.Context) (isComplete bool) {
	type commit struct {
		group, topic string
		place        Place
	}
	var commits []commit
	image, places := l.options.Replicas.Image(), map[Place]bool{}
	l.options.Commits(func(group string, tp protocol.TopicPartition, offset int64) {
		if topic := image.Topic(tp.Topic); topic != nil && topic.Partition(tp.Partition) != nil && offset >= 0 {
			commits = append(commits, commit{group, tp.Topic, Place{TopicID: topic.ID, Partition: tp.Partition, Offset: offset}})
		}
	})
	for _, c := range commits {
		places[c.place] = true
	}
	backlogs, isComplete := l.leaders.ask(ctx, image, places)

	nowMs, groups := time.Now().UnixMilli(), map[string]*groupLag{}
	for _, c := range commits {
		backlog, ok := backlogs[c.place]
		if !ok {
			continue
		}
		if groups[c.group] == nil {
			groups[c.group] = &groupLag{topics: map[string]admin.Lag{}}
		}
		behind := admin.Lag{Records: max(backlog.EndOffset-c.place.Offset, 0)}
		if behind.Records > 0 && backlog.OldestMs != nil {
			behind.AgeMs = max(nowMs-*backlog.OldestMs, 0)
		}
		topics := groups[c.group].topics
		topics[c.topic] = combine(topics[c.topic], behind)
	}
	l.publish(groups, nowMs)
	return isComplete
}

func combine(a, b admin.Lag) admin.Lag {
	return admin.Lag{TimeMs: a.TimeMs, Records: a.Records + b.Records, AgeMs: max(a.AgeMs, b.AgeMs)}
}

func (l *lag) publish(groups map[string]*groupLag, nowMs int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, g := range groups {
		total := admin.Lag{TimeMs: nowMs}
		for _, behind := range g.topics {
			total = combine(total, behind)
		}
		if before := l.groups[name]; before != nil {
			g.points = before.points
		}
		if n := len(g.points); n >= 2 && g.points[n-2].Records == total.Records && g.points[n-1].Records == total.Records {
			g.points = g.points[:n-1]
		}
		g.points = lastOf(append(g.points, total), lagPoints)
	}
	l.groups = groups
}

// isVisible asks for the rights to every topic too, since the totals are of them all.
func (g *groupLag) isVisible(name string, rights Rights) bool {
	return g != nil && rights.Group(name) &&
		!slices.ContainsFunc(slices.Collect(maps.Keys(g.topics)), func(topic string) bool { return !rights.Topic(topic) })
}

func (l *lag) latest(rights Rights) map[string]admin.Lag {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := map[string]admin.Lag{}
	for name, g := range l.groups {
		if g.isVisible(name, rights) {
			latest[name] = g.points[len(g.points)-1]
		}
	}
	return latest
}

func (l *lag) history(name string, rights Rights) []admin.Lag {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.groups[name]; g.isVisible(name, rights) {
		return slices.Clone(g.points)
	}
	return nil
}

func (l *lag) Describe(out chan<- *prometheus.Desc) {
	out <- lagRecordsDesc
	out <- lagSecondsDesc
}

// Collect gives a series each to the pairs of group and topic that are furthest behind.
func (l *lag) Collect(out chan<- prometheus.Metric) {
	type labels struct{ group, topic string }
	l.mu.Lock()
	groups := l.groups
	l.mu.Unlock()
	all := map[labels]admin.Lag{}
	for name, g := range groups {
		// A group's name may be any bytes. Those that come to the same label share a series.
		label := strings.ToValidUTF8(name[:min(len(name), maxLabelBytes)], "\uFFFD")
		for topic, behind := range g.topics {
			all[labels{label, topic}] = combine(all[labels{label, topic}], behind)
		}
	}
	ranked := slices.SortedFunc(maps.Keys(all), func(a, b labels) int {
		return cmp.Or(cmp.Compare(all[b].Records, all[a].Records), cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	if rest := (labels{other, other}); len(ranked) > l.maxSeries {
		for _, pair := range ranked[l.maxSeries:] {
			all[rest] = combine(all[rest], all[pair])
		}
		ranked = append(ranked[:l.maxSeries], rest)
	}
	for _, pair := range ranked {
		out <- prometheus.MustNewConstMetric(lagRecordsDesc, prometheus.GaugeValue, float64(all[pair].Records), pair.group, pair.topic)
		out <- prometheus.MustNewConstMetric(lagSecondsDesc, prometheus.GaugeValue, all[pair].Age().Seconds(), pair.group, pair.topic)
	}
}
