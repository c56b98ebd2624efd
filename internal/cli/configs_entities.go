package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

// entityType is a kind of thing with settings: a resource, or else what quotas apply to.
type entityType struct {
	plural, singular string
	hasDefault       bool
	resource         kmsg.ConfigResourceType
	ownSource        kmsg.ConfigSource // of a setting made on the resource itself
	quotaType        string
}

var topicEntities = entityType{"topics", "topic", false, kmsg.ConfigResourceTypeTopic, kmsg.ConfigSourceDynamicTopicConfig, ""}

var entityTypes = []entityType{
	topicEntities,
	{"brokers", "broker", true, kmsg.ConfigResourceTypeBroker, kmsg.ConfigSourceDynamicBrokerConfig, ""},
	{"broker-loggers", "broker-logger", false, kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigSourceDynamicBrokerLoggerConfig, ""},
	{"client-metrics", "client-metric", false, kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigSourceClientMetricsConfig, ""},
	{"groups", "group", false, kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigSourceGroupConfig, ""},
	{plural: "users", singular: "user", hasDefault: true, quotaType: "user"},
	{plural: "clients", singular: "client", hasDefault: true, quotaType: "client-id"},
	{plural: "ips", singular: "ip", hasDefault: true, quotaType: "ip"},
}

// entity is one thing of a type, the type's default (with no name), or all of the type.
type entity struct {
	entityType
	name string
	all  bool
}

// role has a broker's settings read and changed where it runs, and the others at the primary of a pair.
func (e entity) role() client.Role {
	isBroker := e.resource == kmsg.ConfigResourceTypeBroker || e.resource == kmsg.ConfigResourceTypeBrokerLogger
	if isBroker && (e.all || e.name != "") {
		return client.Operator
	}
	return client.Admin
}

// entityFlags gathers types and names in the order given: the first name goes with the first type.
type entityFlags struct {
	types, names []string
}

// declare returns the flags' names, between spaces.
func (f *entityFlags) declare(flags *pflag.FlagSet) string {
	var declared, plurals []string
	add := func(name, help string, declare func(string, string, func(string) error), set func(value string)) {
		declare(name, help, func(value string) error {
			set(value)
			return nil
		})
		annotate(flags.Lookup(name), repeatableNote)
		declared = append(declared, name)
	}
	for _, t := range entityTypes {
		plurals = append(plurals, t.plural)
		flag := strings.Replace(t.singular, "metric", "metrics", 1)
		add(flag, "the same as --entity-type "+t.plural+" --entity-name `name`", flags.Func, func(name string) {
			f.types, f.names = append(f.types, t.plural), append(f.names, name)
		})
		if t.hasDefault {
			add(flag+"-defaults", "the same as --entity-type "+t.plural+" --entity-default", flags.BoolFunc, func(string) {
				f.types, f.names = append(f.types, t.plural), append(f.names, "")
			})
		}
	}
	add("entity-type", "a `type`: "+strings.Join(plurals, ", "), flags.Func, func(plural string) { f.types = append(f.types, plural) })
	add("entity-name", "the `name` of one of that type", flags.Func, func(name string) { f.names = append(f.names, name) })
	add("entity-default", "the default for that type", flags.BoolFunc, func(string) { f.names = append(f.names, "") })
	return strings.Join(declared, " ")
}

// resolve returns one entity, or a user and a client.
func (f *entityFlags) resolve() (entities []entity, err error) {
	if len(f.types) == 0 || len(f.names) > len(f.types) {
		return nil, errors.New("give --topic NAME, --broker ID or the like, or an --entity-type for each name")
	}
	for i, plural := range f.types {
		known := slices.IndexFunc(entityTypes, func(t entityType) bool { return t.plural == plural || t.singular == plural })
		if known < 0 {
			return nil, fmt.Errorf("unknown --entity-type %q; see klamm configs --help", plural)
		}
		e := entity{entityType: entityTypes[known], all: i >= len(f.names)}
		if !e.all {
			if e.name = f.names[i]; e.name == "" && !e.hasDefault {
				return nil, fmt.Errorf("%s have no default; give --entity-name", e.plural)
			}
		}
		entities = append(entities, e)
	}
	if len(entities) > 1 && !slices.Equal(slices.Sorted(slices.Values(f.types)), []string{"clients", "users"}) {
		return nil, errors.New("only a user and a client can be given together")
	}
	return entities, nil
}
