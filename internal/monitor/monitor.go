// Package monitor takes the measurements of a broker that go by topic or by group: throughput, sizes and consumer
// lag. It exports them as a bounded number of series, and keeps a short history for the console.
package monitor

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// other labels the sum of all that is past the limit of series. No topic can have this name.
const other = "(other)"

// Options configure a Monitor.
type Options struct {
	NodeID   int32
	Replicas *replica.Set
	// Commits yields every offset of the groups that this broker coordinates.
	Commits func(yield func(group string, tp protocol.TopicPartition, offset int64))
	Dial    wire.Dialer
	Metrics prometheus.Registerer
}

// Monitor is the running measurements.
type Monitor struct {
	traffic *traffic
	lag     *lag

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start begins to measure.
func Start(options Options) *Monitor {
	maxSeries := options.Replicas.Settings().Int("metrics.max.series")
	m := &Monitor{traffic: newTraffic(options.Replicas, maxSeries), lag: newLag(options, maxSeries)}
	options.Metrics.MustRegister(m.traffic, m.lag)
	ctx, cancel := context.WithCancel(context.Background())
	m.cancel = cancel
	m.running.Go(func() { m.traffic.run(ctx) })
	m.running.Go(func() { m.lag.run(ctx) })
	return m
}

// Close ends the work, and waits for it.
func (m *Monitor) Close() {
	m.cancel()
	m.running.Wait()
}

// Rights say what a client may describe.
type Rights struct {
	Cluster      bool
	Topic, Group func(name string) bool
}

// Activity answers a request with what the client may see of it.
func (m *Monitor) Activity(req admin.ActivityRequest, rights Rights) *admin.Activity {
	activity := &admin.Activity{}
	if req.Throughput && rights.Cluster {
		activity.Throughput = m.traffic.history()
	}
	if req.Topics {
		activity.Topics = m.traffic.rates(rights.Topic)
	}
	if req.Groups {
		activity.Groups = m.lag.latest(rights)
	}
	if req.LagOf != "" {
		activity.Lag = m.lag.history(req.LagOf, rights)
	}
	return activity
}

// lastOf returns at most n items from the end of a list.
func lastOf[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }
