// Package replica holds the partitions that this broker has a copy of. It appends and reads, keeps the produces
// and fetches that wait, and follows the leaders of the partitions that it does not lead.
package replica

import (
	"context"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Options configure a Set.
type Options struct {
	Node    *config.Node
	Dirs    *logdirs.Set
	Dial    wire.Dialer
	Logger  *slog.Logger
	Metrics prometheus.Registerer

	// OnLead and OnResign tell the coordinators about the partitions of the internal topics. They must not block,
	// and may be told the same again.
	OnLead   func(p *Partition, leaderEpoch int32)
	OnResign func(p *Partition)
}

// Set is all the replicas of one broker.
type Set struct {
	options Options
	self    int32
	logger  *slog.Logger
	metrics *metrics

	// Requests read these without a lock. Only Apply writes them, the image last.
	partitions sync.Map // protocol.PartitionID to *Partition
	settings   atomic.Pointer[brokerSettings]
	image      atomic.Pointer[metadata.Image]

	holdsWrites atomic.Bool

	// applying guards these.
	applying  sync.Mutex
	offline   map[*Partition]error
	topics    map[protocol.UUID]*topic
	following following

	sessions  sessionCache
	traffics  newTraffics
	proposals proposalQueue
	// The throttles bound what is copied to replicas outside the ISR, as sent and as received.
	leaderThrottle, followerThrottle flow.Throttle

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewSet returns a set that holds nothing until Apply is called.
func NewSet(options Options) *Set {
	s := &Set{options: options, self: options.Node.ID, logger: options.Logger, topics: map[protocol.UUID]*topic{}, offline: map[*Partition]error{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.image.Store(metadata.Empty())
	s.settings.Store(newBrokerSettings(options.Node.Static()))
	s.following.init(s)
	s.proposals.init()
	s.metrics = newMetrics(s, options.Metrics)
	return s
}

// Image returns the metadata that the replicas have taken in.
func (s *Set) Image() *metadata.Image { return s.image.Load() }

// Settings returns this broker's settings, with those changed while it runs.
func (s *Set) Settings() *config.Values { return s.settings.Load().values }

// Held returns this broker's replica of a partition, or nil.
func (s *Set) Held(id protocol.PartitionID) *Partition {
	if p, ok := s.partitions.Load(id); ok {
		return p.(*Partition)
	}
	return nil
}

// All returns this broker's replicas whose logs are open, in no order.
func (s *Set) All() iter.Seq[*Partition] {
	return func(yield func(*Partition) bool) {
		for _, held := range s.partitions.Range {
			if p := held.(*Partition); p.log != nil && !yield(p) {
				return
			}
		}
	}
}

// Find returns this broker's replica of a partition of topic, which is nil for an unknown one. The error is what
// a client is told.
func (s *Set) Find(topic *metadata.Topic, index int32) (*Partition, error) {
	if topic == nil || topic.Partition(index) == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	p := s.Held(protocol.PartitionID{TopicID: topic.ID, Partition: index})
	switch {
	case p == nil:
		return nil, kerr.NotLeaderForPartition
	case p.log == nil:
		return nil, kerr.KafkaStorageError
	}
	return p, nil
}

// LogEnd reports on a replica to the controller, which compares the logs of a partition that has no leader.
func (s *Set) LogEnd(id protocol.PartitionID) (lastEpoch int32, endOffset int64, ok bool) {
	p := s.Held(id)
	if p == nil || p.log == nil {
		return -1, -1, false
	}
	p.mu.Lock()
	defer p.unlock()
	return p.log.LastEpoch(), p.log.EndOffset(), true
}

// Close fails whatever waits, and stops all work on the logs. Apply must not be called during or after it.
func (s *Set) Close() {
	s.following.close()
	for p := range s.All() {
		p.stop()
	}
	s.cancel()
	s.running.Wait()
}
