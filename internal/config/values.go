package config

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Values is the settings of one broker or one topic at one moment. It is immutable. Asking for a name that
// is not in the table is a bug, and panics.
type Values struct {
	table  table
	layers []layer // strongest first; the table's defaults lie below the last
	// resolved holds every setting of a broker, but only the overrides of a topic, so that a topic is cheap.
	resolved map[string]resolved
	broker   *Values // nil unless these are a topic's or a group's
}

// layer is the values that come from one source.
type layer struct {
	source kmsg.ConfigSource
	values map[string]value
}

type resolved struct {
	value
	source kmsg.ConfigSource
	isNull bool
}

// newLayer leaves out what does not parse. Stored values were valid when they were set, so those are of a
// newer release, and must not stop this one.
func newLayer(t table, source kmsg.ConfigSource, texts map[string]string) layer {
	values := make(map[string]value, len(texts))
	for name, text := range texts {
		if s := t.lookup(name); s != nil {
			if v, err := s.parse(text); err == nil {
				values[name] = v
			}
		}
	}
	return layer{source, values}
}

// Resolve returns the broker's settings, given what has been set while the cluster runs.
func (n *Node) Resolve(clusterDefaults, brokerOverrides map[string]string) *Values {
	return newBrokerValues(
		newLayer(brokerTable, kmsg.ConfigSourceDynamicBrokerConfig, brokerOverrides),
		newLayer(brokerTable, kmsg.ConfigSourceDynamicDefaultBrokerConfig, clusterDefaults),
		layer{kmsg.ConfigSourceStaticBrokerConfig, n.static},
	)
}

// Static returns the settings that the node started with.
func (n *Node) Static() *Values { return n.staticValues }

func newBrokerValues(layers ...layer) *Values {
	v := &Values{table: brokerTable, layers: layers, resolved: make(map[string]resolved, len(brokerTable.names))}
	for name, s := range brokerTable.byName {
		v.resolved[name] = v.resolveWithStandIns(s)
	}
	return v
}

// resolveWithStandIns prefers a value that is set, under any name, to a default.
func (v *Values) resolveWithStandIns(s *setting) resolved {
	best := v.resolve(s)
	for _, name := range s.standIns {
		r := v.resolve(v.table.byName[name])
		if !r.isNull && (best.isNull || r.isSet() && !best.isSet()) {
			best = r
			best.value = integerValue(r.integer * unitOf(name).Milliseconds())
		}
	}
	if s.name == "log.retention.ms" && best.integer < 0 {
		best.value = integerValue(-1)
	}
	return best
}

// resolve returns what is set under the name of s itself, or else its default.
func (v *Values) resolve(s *setting) resolved {
	for _, l := range v.layers {
		if found, ok := l.values[s.name]; ok {
			return resolved{value: found, source: l.source}
		}
	}
	if s.def == null {
		return resolved{source: kmsg.ConfigSourceDefaultConfig, isNull: true}
	}
	def, _ := s.parseType(s.def) // a test parses every default
	return resolved{value: def, source: kmsg.ConfigSourceDefaultConfig}
}

func (r resolved) isSet() bool { return r.source != kmsg.ConfigSourceDefaultConfig }

// Topic returns the settings of a topic with these overrides, on the broker whose settings v holds.
func (v *Values) Topic(overrides map[string]string) *Values {
	own := newLayer(topicTable, kmsg.ConfigSourceDynamicTopicConfig, overrides)
	topic := &Values{table: topicTable, layers: []layer{own}, broker: v, resolved: make(map[string]resolved, len(own.values))}
	for name, found := range own.values {
		topic.resolved[name] = resolved{value: found, source: own.source}
	}
	if small, ok := topic.resolved["internal.segment.bytes"]; ok {
		topic.resolved["segment.bytes"] = small
	}
	return topic
}

// WithDefault returns v with another default for a setting. It is for describing the defaults that the
// cluster chooses: default.replication.factor and min.insync.replicas. A value that is set stays.
func (v *Values) WithDefault(name string, def int) *Values {
	if v.IsSet(name) {
		return v
	}
	changed := *v
	changed.resolved = maps.Clone(v.resolved)
	changed.resolved[name] = resolved{value: integerValue(int64(def)), source: kmsg.ConfigSourceDefaultConfig}
	return &changed
}

func (v *Values) get(name string) resolved {
	if r, ok := v.resolved[name]; ok {
		return r
	}
	s := v.table.byName[name]
	if s == nil {
		panic("config: no setting is named " + name)
	}
	if s.inherits != "" {
		return v.broker.get(s.inherits)
	}
	return v.resolve(s)
}

// Int returns a whole number, or the nearest that an int can hold.
func (v *Values) Int(name string) int { return int(min(max(v.Int64(name), math.MinInt), math.MaxInt)) }

// Int64 returns a whole number, and 0 for null.
func (v *Values) Int64(name string) int64 { return v.get(name).integer }

// Float returns a number.
func (v *Values) Float(name string) float64 { return v.get(name).float }

// Bool returns a boolean.
func (v *Values) Bool(name string) bool { return v.get(name).integer != 0 }

// String returns any setting as text, and "" for null.
func (v *Values) String(name string) string { return v.get(name).text }

// List returns the items of a list.
func (v *Values) List(name string) []string { return slices.Clone(v.get(name).list) }

// IsSet reports whether the value was given, under any of its names, rather than being a default.
func (v *Values) IsSet(name string) bool { return v.get(name).isSet() }

// Duration returns a time, read in the unit that the name ends with. One too long to hold becomes the longest.
func (v *Values) Duration(name string) time.Duration {
	n, unit := time.Duration(v.Int64(name)), unitOf(name)
	switch {
	case n > math.MaxInt64/unit:
		return math.MaxInt64
	case n < math.MinInt64/unit:
		return math.MinInt64
	}
	return n * unit
}

func unitOf(name string) time.Duration {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case "ms":
		return time.Millisecond
	case "seconds", "secs":
		return time.Second
	case "minutes":
		return time.Minute
	case "hours":
		return time.Hour
	}
	panic("config: " + name + " is not a time")
}
