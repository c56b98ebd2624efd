// Package mirrormaker copies topics from one cluster to another by consuming and producing. It is a client of both,
// so either may be Apache Kafka. docs/mirroring.md describes it.
package mirrormaker

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Options say what to copy, and how.
type Options struct {
	// Source and Destination are a consumer's and a producer's properties.
	Source, Destination client.Properties
	Topics              *regexp.Regexp
	// Groups, unless nil, matches the groups whose offsets are translated.
	Groups *regexp.Regexp

	Streams        int
	CommitInterval time.Duration
	IsExactlyOnce  bool
	// DropsRefused goes on past a record that the destination will not take.
	DropsRefused bool

	Notice  func(string)
	Metrics prometheus.Registerer
}

const (
	// refreshInterval is how often the source's topics and groups are looked at.
	refreshInterval = 2 * time.Second
	// fetchWait paces a read of the destination that an open transaction holds up.
	fetchWait = 500 * time.Millisecond
)

// end is one of the two clusters.
type end struct {
	*client.Client
	id string
}

// mirror is one run.
type mirror struct {
	Options
	source, destination end
	// group names this mirror's progress, in whichever cluster holds it.
	group    string
	topics   catalogue
	progress progress
	metrics  *metrics

	mu         sync.Mutex
	complaints map[string]string // what has been noticed of each subject, and still holds
}

// Run copies until ctx ends, and then saves its progress. It waits out any outage of either cluster.
func Run(ctx context.Context, options Options) error {
	m := &mirror{Options: options, metrics: newMetrics(options.Metrics), complaints: map[string]string{}}
	m.progress.places = map[protocol.TopicPartition]place{}
	options.Metrics.MustRegister(&m.progress)
	if err := m.connect(ctx); err != nil {
		return err
	}
	defer m.source.Close()
	defer m.destination.Close()
	if err := m.refreshTopics(ctx); err != nil {
		return err
	}
	if len(m.topics.current()) == 0 {
		m.Notice(fmt.Sprintf("no topic matches %s yet", m.Topics))
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	var workers sync.WaitGroup
	workers.Go(func() { m.repeat(running, "looking for topics", m.refreshTopics) })
	if m.Groups != nil {
		workers.Go(func() { m.repeat(running, "translating offsets", newTranslator(m).syncAll) })
	}
	errs := make([]error, m.Streams)
	for i := range errs {
		workers.Go(func() {
			defer stop()
			if m.IsExactlyOnce {
				errs[i] = m.copyExactlyOnce(running)
			} else {
				errs[i] = m.copyAtLeastOnce(running, i)
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}

func (m *mirror) repeat(ctx context.Context, subject string, work func(context.Context) error) {
	for ticks := time.Tick(refreshInterval); ; {
		if err := work(ctx); ctx.Err() == nil {
			m.complain(subject, err)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// complain gives notice of a failure once for as long as it lasts.
func (m *mirror) complain(subject string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		delete(m.complaints, subject)
	} else if m.complaints[subject] != err.Error() {
		m.complaints[subject] = err.Error()
		m.Notice(subject + ": " + err.Error())
	}
}
