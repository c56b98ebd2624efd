package config

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Entry is one setting as DescribeConfigs shows it.
type Entry struct {
	Name      string
	Value     *string // nil for null, and for a password
	Source    kmsg.ConfigSource
	ReadOnly  bool
	Sensitive bool
	Type      kmsg.ConfigType
	Help      string
	Synonyms  []Synonym // every value that could count, strongest first
}

// Synonym is a value that one source gives a setting under one of its names.
type Synonym struct {
	Name   string
	Value  *string
	Source kmsg.ConfigSource
}

// Entries describes every setting, in the order of their names.
func (v *Values) Entries() []Entry {
	entries := make([]Entry, 0, len(v.table.names))
	for _, name := range v.table.names {
		s := v.table.byName[name]
		r := v.get(name)
		if len(s.standIns) > 0 {
			r = v.resolve(s) // a stand-in's value is shown under its own name
		}
		if s.hidden && !r.isSet() {
			continue
		}
		entry := s.entry(r)
		entry.ReadOnly = v.broker == nil && s.scope == 0
		entry.Synonyms = v.synonyms(s)
		entries = append(entries, entry)
	}
	entries = append(entries, v.listenerEntries()...)
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}

// ClusterEntries describes the defaults that have been set for all brokers, and no other setting.
func ClusterEntries(clusterDefaults map[string]string) []Entry {
	own := newLayer(brokerTable, kmsg.ConfigSourceDynamicDefaultBrokerConfig, clusterDefaults)
	var entries []Entry
	for _, name := range brokerTable.names {
		if found, ok := own.values[name]; ok {
			entry := brokerTable.byName[name].entry(resolved{value: found, source: own.source})
			entry.Synonyms = []Synonym{{name, entry.Value, own.source}}
			entries = append(entries, entry)
		}
	}
	return entries
}

func (s *setting) entry(r resolved) Entry {
	entry := Entry{Name: s.name, Source: r.source, Sensitive: s.typ == typePassword, Type: s.typ, Help: s.help}
	if !r.isNull {
		entry.Value = s.shown(r.text)
	}
	if s.state == meaningless {
		entry.Help += " Has no effect."
	}
	return entry
}

func (s *setting) shown(text string) *string {
	if s.typ == typePassword {
		return nil
	}
	return &text
}

func (v *Values) synonyms(s *setting) []Synonym {
	if v.broker != nil {
		all := v.given(s)
		if s.inherits != "" {
			all = append(all, v.broker.synonyms(brokerTable.byName[s.inherits])...)
		}
		return all
	}
	var all []Synonym
	for _, name := range slices.Concat([]string{s.name}, s.standIns) {
		named := v.table.byName[name]
		all = append(all, v.given(named)...)
		// Kafka leaves out a default that is in a larger unit, but for that of retention behind a value that is set.
		if named.def != null && (!named.hidden || len(all) > 0) && (name == s.name || name == "log.retention.hours" && len(all) > 0) {
			all = append(all, Synonym{name, named.shown(named.def), kmsg.ConfigSourceDefaultConfig})
		}
	}
	return all
}

func (v *Values) given(s *setting) []Synonym {
	var all []Synonym
	for _, l := range v.layers {
		if found, ok := l.values[s.name]; ok {
			all = append(all, Synonym{s.name, s.shown(found.text), l.source})
		}
	}
	return all
}
