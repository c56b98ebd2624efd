// Package config holds the one table of topic and broker settings, and all that is drawn from it: a node's
// configuration, validation, what DescribeConfigs shows and the reference page. It also reads .properties files.
package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// setting is one row of the table.
type setting struct {
	name  string
	typ   kmsg.ConfigType
	def   string // null for none
	valid bounds
	// inherits names the broker setting that a topic's or a group's setting falls back on.
	inherits string
	// standIns are other names of a broker setting, perhaps in a larger unit. They count, in this order,
	// where the setting itself is not set.
	standIns []string
	scope    Scope
	hidden   bool // described only where it is set
	state    state
	help     string
}

// Scope says for which brokers a setting is changed while they run. On a row of the table it is the widest
// scope allowed, and zero for a setting that only a restart can change.
type Scope int

const (
	// PerBroker is a change for one broker.
	PerBroker Scope = iota + 1
	// ClusterWide is a change of the default for all brokers.
	ClusterWide
)

// state says what becomes of a setting's value.
type state int

const (
	honoured    state = iota + 1
	meaningless       // accepted and described; it tunes something that only Apache Kafka has
	refused           // any value but the default is a promise that is not kept
)

const (
	typeBool     = kmsg.ConfigTypeBoolean
	typeString   = kmsg.ConfigTypeString
	typeInt      = kmsg.ConfigTypeInt
	typeShort    = kmsg.ConfigTypeShort
	typeLong     = kmsg.ConfigTypeLong
	typeDouble   = kmsg.ConfigTypeDouble
	typeList     = kmsg.ConfigTypeList
	typeClass    = kmsg.ConfigTypeClass
	typePassword = kmsg.ConfigTypePassword
)

// Defaults that recur.
const (
	null    = "\x00"
	maxInt  = "2147483647"
	maxLong = "9223372036854775807"
)

// The help that whole families share.
const (
	helpInternals = "Tunes the inner workings of Apache Kafka."
	helpAssertion = "A token is got with client credentials or from a file, not with an assertion."
	helpKerberos  = "Kerberos is not supported."
	helpLogin     = "A node gets a new token when half of the last one's life is over, and tries again when it next dials."
	helpJSSE      = "Tunes Java's TLS."
	helpMetrics   = "Metrics are kept in Prometheus's format, without reporters."
	helpPlugin    = "Java plug-ins cannot be loaded."
	helpShare     = "Share groups are not supported."
	helpSocket    = "The operating system sizes socket buffers and queues."
	helpStreams   = "Kafka Streams applications use classic groups here."
	helpThreads   = "There are no thread pools to size."
	helpTiered    = "Tiered storage is not supported."
	helpTokens    = "Delegation tokens are not supported."
)

// table is the settings of one kind of resource.
type table struct {
	byName map[string]*setting
	names  []string // sorted
}

var (
	topicTable  = newTable(topicSettings)
	brokerTable = newTable(nodeSettings, networkSettings, logSettings, groupSettings, securitySettings, monitoringSettings, unusedSettings)
)

func newTable(parts ...[]setting) table {
	byName := map[string]*setting{}
	for _, part := range parts {
		for i := range part {
			byName[part[i].name] = &part[i]
		}
	}
	return table{byName: byName, names: slices.Sorted(maps.Keys(byName))}
}

// suggest returns a clause that proposes the setting nearest to an unknown name, or "".
func (t table) suggest(name string) string {
	if near, ok := Nearest(name, t.names); ok {
		return " (did you mean " + near + "?)"
	}
	return ""
}

// withoutListener strips "listener.name.<listener>." from a key, and the mechanism that may follow it.
func withoutListener(key string) (bare string, ok bool) {
	rest, ok := strings.CutPrefix(key, listenerPrefix)
	if !ok {
		return key, false
	}
	if _, bare, ok = strings.Cut(rest, "."); !ok {
		return key, false
	}
	if _, afterMechanism, _ := strings.Cut(bare, "."); strings.HasPrefix(afterMechanism, "sasl.") ||
		afterMechanism == "connections.max.reauth.ms" {
		return afterMechanism, true
	}
	return bare, true
}
