// Package group is the group coordinator's state machine: the members and committed offsets of the groups that
// belong to one partition of __consumer_offsets.
//
// It is pure, and the same events give the same records and replies. Offsets, a consumer group, and a classic group
// as it stood when it last settled, change only by Replay. A classic rebalance in progress is not stored: if the
// coordinator moves, the members find the last settled generation there, and join again.
//
// A request's strings and bytes are only valid during its event, so whatever is kept is cloned.
package group

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

type step = coordinator.Step

// Settings are the broker's limits on groups.
type Settings struct {
	InitialRebalanceDelay                time.Duration
	MinSessionTimeout, MaxSessionTimeout time.Duration
	MaxSize                              int
	MaxMetadataBytes                     int
	Retention, RetentionCheckInterval    time.Duration
	Consumer                             ConsumerSettings
}

// Machine holds the groups of one partition.
type Machine struct {
	settings    Settings
	cluster     Cluster
	uniqueID    func() string
	groups      map[string]*group
	pendingKeys map[int64][]pendingKey // by producer id
	expiry      coordinator.Timer      // set while there are groups
	started     bool                   // the log is loaded, so each record now replayed is this machine's own
}

// group is a group id's offsets and its members. The two are stored under separate keys, and either can be
// there without the other. All that the offsets ask of the members is in membership.go.
type group struct {
	id       string
	offsets  map[string]map[int32]storedOffset           // by topic and partition; no inner map is empty
	pending  map[protocol.TopicPartition][]pendingOffset // in the order of their records; no slice is empty
	classic  *classic                                    // empty while consumer is set
	consumer *consumer                                   // nil unless the group is under the consumer protocol
}

// New returns a machine with no groups. uniqueID gives the random part of each member id.
func New(settings Settings, cluster Cluster, uniqueID func() string) *Machine {
	return &Machine{
		settings: settings, cluster: cluster, uniqueID: uniqueID, groups: map[string]*group{}, pendingKeys: map[int64][]pendingKey{},
	}
}

// Start gives every loaded member a whole session in which to find this coordinator.
func (m *Machine) Start(s *step) {
	m.started = true
	for _, g := range m.sortedGroups() {
		if g.consumer != nil {
			g.consumer.start(s)
		}
		c := g.classic
		for _, member := range c.members {
			c.keepAlive(s, member)
		}
		if len(c.members) > m.settings.MaxSize || c.isUnassigned {
			c.rebalance(s)
		}
	}
	m.scheduleExpiry(s)
}

// ensureGroup is for Replay alone.
func (m *Machine) ensureGroup(id string) *group {
	g := m.groups[id]
	if g == nil {
		id = strings.Clone(id)
		g = &group{id: id, classic: newClassic(id, &m.settings)}
		m.groups[id] = g
	}
	return g
}

func (m *Machine) sortedGroups() []*group {
	return slices.SortedFunc(maps.Values(m.groups), func(a, b *group) int { return strings.Compare(a.id, b.id) })
}

func sortedKeys[K string | int32, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
