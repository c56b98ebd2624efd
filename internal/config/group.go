package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// groupTable is the settings that one group may have of its own. Each is bounded by two of the broker's.
var groupTable = newTable([]setting{
	{name: "consumer.assignment.interval.ms", typ: typeInt, valid: atLeast(0), inherits: "group.consumer.assignment.interval.ms", state: honoured,
		help: helpAssignmentInterval},
	{name: "consumer.heartbeat.interval.ms", typ: typeInt, valid: atLeast(1), inherits: "group.consumer.heartbeat.interval.ms", state: honoured,
		help: helpHeartbeatInterval},
	{name: "consumer.session.timeout.ms", typ: typeInt, valid: atLeast(1), inherits: "group.consumer.session.timeout.ms", state: honoured,
		help: helpSessionTimeout},
})

const (
	helpAssignmentInterval = "The least time between two assignments of a consumer group, so that members that start together cause few."
	helpHeartbeatInterval  = "How often the members of a settled consumer group send heartbeats."
	helpSessionTimeout     = "How long a member of a consumer group may be silent before it is removed."
)

// groupBounds returns the names of the broker's settings that bound one of a group's.
func groupBounds(name string) (low, high string) {
	rest := strings.TrimPrefix(name, "consumer.")
	return "group.consumer.min." + rest, "group.consumer.max." + rest
}

// Group returns the settings of a group with these overrides, on the broker whose settings v holds. The broker's
// bounds hold even for an override that was set under wider ones.
func (v *Values) Group(overrides map[string]string) *Values {
	own := newLayer(groupTable, kmsg.ConfigSourceGroupConfig, overrides)
	group := &Values{table: groupTable, layers: []layer{own}, broker: v, resolved: make(map[string]resolved, len(own.values))}
	for name, found := range own.values {
		low, high := groupBounds(name)
		group.resolved[name] = resolved{value: integerValue(min(max(found.integer, v.Int64(low)), v.Int64(high))), source: own.source}
	}
	return group
}

// AlterGroup returns a group's overrides after ops. They are still to be validated.
func AlterGroup(current map[string]string, ops []Op) (map[string]string, error) {
	return groupTable.alter(current, ops)
}

// ValidateGroup checks the whole of a group's overrides against the broker's settings that v holds.
func (v *Values) ValidateGroup(overrides map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		s := groupTable.byName[name]
		if s == nil {
			return protocol.Errorf(kerr.InvalidConfig, "Unknown group config name: %s. A group has %s", name, strings.Join(groupTable.names, ", "))
		}
		found, err := s.acceptDynamic(overrides[name], kerr.InvalidConfig)
		if err != nil {
			return err
		}
		if low, high := groupBounds(name); found.integer < v.Int64(low) || found.integer > v.Int64(high) {
			return protocol.Errorf(kerr.InvalidConfig, "%s must be from %s (%d) to %s (%d)", name, low, v.Int64(low), high, v.Int64(high))
		}
	}
	if group := v.Group(overrides); group.Int64("consumer.heartbeat.interval.ms") >= group.Int64("consumer.session.timeout.ms") {
		return protocol.Errorf(kerr.InvalidConfig, "consumer.heartbeat.interval.ms must be below consumer.session.timeout.ms")
	}
	return nil
}

// assignorNames gives the name of each assignor, by that name or by Kafka's class.
var assignorNames = map[string]string{
	"uniform": "uniform", "org.apache.kafka.coordinator.group.assignor.UniformAssignor": "uniform",
	"range": "range", "org.apache.kafka.coordinator.group.assignor.RangeAssignor": "range",
}

var assignorList = bounds{"one or both of uniform, range", func(v value) bool {
	return len(v.list) > 0 && !slices.ContainsFunc(v.list, func(item string) bool { return assignorNames[item] == "" })
}}

var protocolList = bounds{"classic, and any of consumer, share, streams", func(v value) bool {
	return slices.Contains(v.list, "classic") && !slices.ContainsFunc(v.list, func(item string) bool {
		return !slices.Contains([]string{"classic", "consumer", "share", "streams"}, item)
	})
}}

// Assignors returns group.consumer.assignors, by their short names.
func (v *Values) Assignors() []string {
	names := v.List("group.consumer.assignors")
	for i, name := range names {
		names[i] = assignorNames[name]
	}
	return names
}
