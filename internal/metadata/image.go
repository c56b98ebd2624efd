package metadata

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Image is the cluster's metadata as of one entry of the log. It never changes, so it is read without a lock.
type Image struct {
	index         uint64
	cluster       Cluster
	features      map[string]int16
	featuresEpoch int64
	brokers       []*Broker // by id
	configs       map[int32]map[string]string
	groupConfigs  map[string]map[string]string
	links         map[string]*Link
	standbyLink   *Link         // the one of them that has a Pair
	topics        vector[Topic] // nil in a free slot
	topicIndex    *topicIndex
	load          load
	users         *sorted[User]
	acls          *sorted[ACL]
	quotas        *sorted[Quota]
}

// load counts the replicas that are assigned, so that placing new ones need not walk the partitions.
type load struct {
	brokers map[int32]Load
	dirs    map[protocol.UUID]int
	owner   *Draft
}

// Load counts a broker's replicas, and those of them that are preferred leaders.
type Load struct{ Replicas, Preferred int }

// Empty returns the image before the first entry.
func Empty() *Image { return &Image{topicIndex: newTopicIndex()} }

// Index returns the index of the last entry of the metadata log that the image holds.
func (m *Image) Index() uint64 { return m.index }

// Cluster returns the cluster's ids and counters.
func (m *Image) Cluster() Cluster { return m.cluster }

// ClusterID returns the id that never changes. It is zero in the empty image.
func (m *Image) ClusterID() protocol.UUID { return m.cluster.ID }

// PublicClusterID returns the id that clients are shown.
func (m *Image) PublicClusterID() string { return m.cluster.PublicID }

// Recoveries returns how often the metadata was rebuilt. Each time it may have forgotten the newest topics.
func (m *Image) Recoveries() int { return m.cluster.Recoveries }

// Version returns the metadata version.
func (m *Image) Version() int16 { return m.features[VersionFeature] }

// Features returns the level of each finalized feature.
func (m *Image) Features() map[string]int16 { return m.features }

// FeaturesEpoch rises whenever Features changes.
func (m *Image) FeaturesEpoch() int64 { return m.featuresEpoch }

// Broker returns a broker's registration, or nil.
func (m *Image) Broker(id int32) *Broker {
	if i, found := m.findBroker(id); found {
		return m.brokers[i]
	}
	return nil
}

func (m *Image) findBroker(id int32) (int, bool) {
	return slices.BinarySearchFunc(m.brokers, id, func(b *Broker, id int32) int { return cmp.Compare(b.ID, id) })
}

// Brokers yields the registered brokers by id, fenced ones too.
func (m *Image) Brokers() iter.Seq[*Broker] { return slices.Values(m.brokers) }

// NumBrokers returns the number of registered brokers, fenced ones too.
func (m *Image) NumBrokers() int { return len(m.brokers) }

// Topic returns the topic of that name, or nil.
func (m *Image) Topic(name string) *Topic {
	if found, ok := m.topicIndex.byName.Get(nameSlot{name: name}); ok {
		return m.topics.get(found.slot)
	}
	return nil
}

// TopicByID returns the topic with that id, or nil.
func (m *Image) TopicByID(id protocol.UUID) *Topic {
	if found, ok := m.topicIndex.byID.Get(idSlot{id: id}); ok {
		return m.topics.get(found.slot)
	}
	return nil
}

// CollidingTopic returns a topic whose name differs from name at most in '.' against '_', or nil.
func (m *Image) CollidingTopic(name string) *Topic {
	if found, ok := m.topicIndex.byFoldedName.Get(nameSlot{name: foldName(name)}); ok {
		return m.topics.get(found.slot)
	}
	return nil
}

// Topics yields the topics by name.
func (m *Image) Topics() iter.Seq[*Topic] { return m.TopicsFrom("") }

// TopicsFrom yields, by name, the topics whose name is not below first.
func (m *Image) TopicsFrom(first string) iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) {
		m.topicIndex.byName.AscendGreaterOrEqual(nameSlot{name: first}, func(item nameSlot) bool {
			return yield(m.topics.get(item.slot))
		})
	}
}

// InternalTopics returns those of the coordinators' topics that exist.
func (m *Image) InternalTopics() []*Topic {
	return slices.DeleteFunc([]*Topic{m.Topic(protocol.OffsetsTopic), m.Topic(protocol.TransactionTopic)}, func(t *Topic) bool { return t == nil })
}

// NumTopics returns the number of topics.
func (m *Image) NumTopics() int { return m.topicIndex.byName.Len() }

// ClusterConfig returns the dynamic defaults of all brokers.
func (m *Image) ClusterConfig() map[string]string { return m.configs[AllBrokers] }

// BrokerConfig returns one broker's dynamic settings.
func (m *Image) BrokerConfig(id int32) map[string]string { return m.configs[id] }

// GroupConfig returns one group's own settings.
func (m *Image) GroupConfig(id string) map[string]string { return m.groupConfigs[id] }

// ConfiguredGroups returns the groups that have settings of their own, in order.
func (m *Image) ConfiguredGroups() []string { return slices.Sorted(maps.Keys(m.groupConfigs)) }

// Load returns what is assigned to a broker.
func (m *Image) Load(broker int32) Load { return m.load.brokers[broker] }

// DirLoad returns the number of replicas assigned to a directory.
func (m *Image) DirLoad(dir protocol.UUID) int { return m.load.dirs[dir] }

// OfflineReplicas returns the replicas whose broker is fenced or gone, or whose directory is not online.
func (m *Image) OfflineReplicas(p *Partition) []int32 {
	var offline []int32
	for i, id := range p.Replicas {
		if b := m.Broker(id); !b.HasDir(p.Dirs[i]) || b.Fenced {
			offline = append(offline, id)
		}
	}
	return offline
}
