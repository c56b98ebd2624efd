// Package mirrormaker copies topics from one cluster to another by consuming and producing. It is a client of both,
// so either may be Apache Kafka. docs/mirroring.md describes it.
package mirrormaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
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

// refreshInterval is how often the source's topics and groups are looked at.
const refreshInterval = 2 * time.Second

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
	group   string
	topics  catalogue
	metrics *metrics

	mu         sync.Mutex
	complaints map[string]string // what has been noticed of each subject, and still holds
}

// Run copies until ctx ends, and then saves its progress. It waits out any outage of either cluster.
func Run(ctx context.Context, options Options) error {
	m := &mirror{Options: options, metrics: newMetrics(options.Metrics), complaints: map[string]string{}}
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

func (m *mirror) connect(ctx context.Context) (err error) {
	if err := m.checkProperties(); err != nil {
		return err
	}
	if m.source.id, err = clusterID(ctx, client.Consumer, m.Source); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	if m.destination.id, err = clusterID(ctx, client.Producer, m.Destination); err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	if m.source.id == m.destination.id {
		return fmt.Errorf("the source and the destination are both cluster %s; check bootstrap.servers in the two files", m.source.id)
	}
	m.completeProperties()
	if m.source.Client, err = client.Connect(ctx, client.Consumer, m.Source, m.Notice); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	if m.destination.Client, err = client.Connect(ctx, client.Producer, m.Destination, m.Notice); err != nil {
		m.source.Close()
		return fmt.Errorf("the destination: %w", err)
	}
	return nil
}

func (m *mirror) completeProperties() {
	// Two mirrors of one source that shared a group would each get half of its records.
	m.group = cmp.Or(m.Source.Get("group.id"), "klamm-mirror-maker-"+m.destination.id)
	m.Source.SetDefault("client.id", "mirror-maker")
	m.Source.SetDefault("auto.offset.reset", "earliest")
	m.Source.Set("isolation.level", "read_committed", "")
	m.Destination.SetDefault("client.id", "mirror-maker")
	if m.IsExactlyOnce {
		m.Source.Set("group.id", "", "")
		m.Destination.Set("transactional.id", m.group+"/"+m.source.id, "")
		m.Destination.SetDefault("transaction.timeout.ms", fmt.Sprint((m.CommitInterval + time.Minute).Milliseconds()))
		return
	}
	m.Source.Set("group.id", m.group, "")
	m.Source.Set("enable.auto.commit", "false", "")
	m.Source.SetDefault("session.timeout.ms", "10000") // how long a restart after a crash waits
}

func (m *mirror) checkProperties() error {
	if p, ok := m.Source.Lookup("isolation.level"); ok && p.Value != "read_committed" {
		return p.Errorf("a mirror never copies aborted records; remove the property")
	}
	if p, ok := m.Source.Lookup("enable.auto.commit"); ok && p.Value != "false" {
		m.Notice(p.Errorf("without effect: a mirror commits only what the destination has stored").Error())
	}
	if p, ok := m.Source.Lookup("auto.offset.reset"); ok && p.Value != "earliest" && m.IsExactlyOnce {
		return p.Errorf("an exactly-once mirror starts at each topic's first record; remove the property")
	}
	if p, ok := m.Destination.Lookup("transactional.id"); ok {
		return p.Errorf("a mirror chooses its own; remove the property, and give --exactly-once")
	}
	for _, key := range []string{"partitioner.class", "partitioner.ignore.keys", "delivery.timeout.ms", "max.block.ms"} {
		if p, ok := m.Destination.Lookup(key); ok {
			m.Notice(p.Errorf("without effect: a mirror keeps each record's partition, and waits for as long as it takes").Error())
		}
	}
	return nil
}

func clusterID(ctx context.Context, role client.Role, properties client.Properties) (string, error) {
	c, err := client.Connect(ctx, role, properties, func(string) {}) // the connection that follows gives the notices
	if err != nil {
		return "", err
	}
	defer c.Close()
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, c)
	if err != nil {
		return "", err
	}
	if resp.ClusterID == nil {
		return "", errors.New("the cluster has no id, by which its records could be told from others")
	}
	return *resp.ClusterID, nil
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
