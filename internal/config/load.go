package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Node is what a node starts with. It does not change while the node runs.
type Node struct {
	ID                     int32
	IsBroker, IsController bool
	Rack                   string

	Listeners                []Listener
	Advertised               []Listener // one for each of Listeners, in their order; port 0 is whatever was bound
	InterBrokerListener      string     // "" unless IsBroker
	ToBrokers, ToControllers ListenerRef

	// With neither Voters nor Bootstrap, the node is a quorum of one, and needs no controller listener.
	Voters    []Voter
	Bootstrap []string
	// Chroot is "" unless Bootstrap comes from zookeeper.connect, and then the path there, "/" at the least.
	Chroot string

	HTTP HTTP

	LogDirs        []string
	MetadataLogDir string
	// FormatWith is the cluster id among the variables of a container, or "".
	FormatWith string

	// Warnings and Notes are for the node to log once.
	Warnings, Notes []string

	static       map[string]value
	staticValues *Values
}

// loader builds a Node, and remembers where each key was written so that an error can point there.
type loader struct {
	given     map[string]given
	values    *Values
	node      *Node
	protocols map[string]string // by listener name
}

// Load reads and checks a node's settings. An error is one line: where, which key, and why.
func Load(sources Sources) (*Node, error) {
	all, err := sources.read()
	if err != nil {
		return nil, err
	}
	isGiven := func(key string) bool { _, ok := all[key]; return ok }
	if sources.File == "" && !slices.ContainsFunc([]string{"listeners", "host.name"}, isGiven) {
		all["host.name"] = given{text: "localhost"}
	}
	isEmpty := sources.File != "" && len(all) == 0
	node, err := load(all)
	if err == nil && isEmpty {
		node.Warnings = append(node.Warnings, sources.File+": holds no settings, so this node is a cluster of one, with its data in "+node.LogDirs[0])
	}
	return node, err
}

func load(all map[string]given) (*Node, error) {
	l := &loader{given: all, node: &Node{static: map[string]value{}}}
	for _, step := range []func() error{
		l.imageVariables, l.oldAddresses, l.zooKeeperConnect, l.parseAll, l.identity, l.directories, l.quorum, l.listeners, l.checkSecurity, l.httpListener, l.relations, l.controllersOwn,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	l.node.staticValues = l.node.Resolve(nil, nil)
	return l.node, nil
}

func (l *loader) about(key, format string, args ...any) string {
	text := printable(key) + ": " + fmt.Sprintf(format, args...)
	if origin := l.given[key].origin; origin != "" {
		return origin + ": " + text
	}
	return text
}

func (l *loader) errorf(key, format string, args ...any) error {
	return errors.New(l.about(key, format, args...))
}

func (l *loader) parseAll() error {
	byState := map[state][]string{}
	var share []string
	for _, key := range slices.Sorted(maps.Keys(l.given)) {
		bare, forListener := withoutListener(key)
		s, text := brokerTable.byName[bare], l.given[key].text
		if isClientKey(key) {
			continue // see checkSecurity
		}
		if s == nil {
			if why := refusedOutsideTable(bare); why != "" && (!isRetired(bare) || text != "false") {
				return l.errorf(key, "cannot be honoured. %s", why)
			}
			if isRetired(bare) {
				byState[meaningless] = append(byState[meaningless], key)
			} else {
				l.node.Warnings = append(l.node.Warnings, l.about(key, "unknown setting, ignored%s", suggestForBroker(key)))
			}
			continue
		}
		if s.def == null && strings.TrimSpace(text) == "" {
			continue // a template's blank for something optional
		}
		v, err := s.accept(text)
		switch {
		case err != nil:
			return l.errorf(key, "%v", err)
		case s.help == helpShare:
			share = append(share, key)
		case forListener && s.state == honoured && !isSecurity(bare) && !isListenerLimit(bare):
			return l.errorf(key, "cannot be set for one listener; set %s", bare)
		default:
			byState[s.state] = append(byState[s.state], key)
		}
		if forListener {
			key = strings.ToLower(key)
		}
		l.node.static[key] = v
	}
	l.node.Warnings = appendList(l.node.Warnings, "share groups are not supported, so these settings are ignored", share)
	l.node.Notes = appendList(l.node.Notes, "these settings only tune Apache Kafka, and have no effect", byState[meaningless])
	l.values = newBrokerValues(layer{kmsg.ConfigSourceStaticBrokerConfig, l.node.static})
	return nil
}

func appendList(lines []string, heading string, keys []string) []string {
	if len(keys) == 0 {
		return lines
	}
	for i := range keys {
		keys[i] = printable(keys[i])
	}
	return append(lines, heading+": "+strings.Join(keys, ", "))
}

// suggestForBroker knows the common slip of writing a topic's name for a setting in a broker's file.
func suggestForBroker(key string) string {
	if s := topicTable.byName[key]; s != nil && s.inherits != "" {
		return " (that is its name on a topic; did you mean " + s.inherits + "?)"
	}
	return brokerTable.suggest(key)
}

// refusedOutsideTable returns why a key that Kafka 4.4 does not list must stop the node, or "". Such keys
// belong to plug-ins or to older releases, or are misspelt, and to ignore one would leave a door open.
func refusedOutsideTable(key string) string {
	switch {
	case isSecurity(key), isClientKey(key), strings.HasPrefix(key, "authorizer."), strings.HasPrefix(key, "super.user"), strings.HasPrefix(key, "allow.everyone."):
		return "It is unknown" + brokerTable.suggest(key) + ", and a setting of security is never passed over."
	case key == "zookeeper.set.acl", strings.HasPrefix(key, "zookeeper.ssl."):
		return "Klamm does not speak ZooKeeper's protocol, and has none of its security."
	case strings.HasPrefix(key, "delegation.token."):
		return helpTokens
	}
	return ""
}

func (l *loader) identity() error {
	id := l.values.Int64("node.id")
	if old := l.values.Int64("broker.id"); old >= 0 {
		if l.values.IsSet("node.id") && old != id {
			return l.errorf("broker.id", "is %d, but node.id is %d; set only node.id", old, id)
		}
		id = old
	}
	l.node.static["node.id"], l.node.static["broker.id"] = integerValue(id), integerValue(id)
	l.node.ID = int32(id)
	l.node.Rack = l.values.String("broker.rack")

	roles := l.values.List("process.roles")
	if len(roles) == 0 {
		return l.errorf("process.roles", "must name broker, controller or both")
	}
	l.node.IsBroker, l.node.IsController = slices.Contains(roles, "broker"), slices.Contains(roles, "controller")
	return nil
}

// relations checks the settings that bound one another.
func (l *loader) relations() error {
	for _, pair := range [][2]string{
		{"group.min.session.timeout.ms", "group.max.session.timeout.ms"},
		{"group.consumer.min.assignment.interval.ms", "group.consumer.assignment.interval.ms"},
		{"group.consumer.assignment.interval.ms", "group.consumer.max.assignment.interval.ms"},
		{"group.consumer.min.heartbeat.interval.ms", "group.consumer.heartbeat.interval.ms"},
		{"group.consumer.heartbeat.interval.ms", "group.consumer.max.heartbeat.interval.ms"},
		{"group.consumer.min.session.timeout.ms", "group.consumer.session.timeout.ms"},
		{"group.consumer.session.timeout.ms", "group.consumer.max.session.timeout.ms"},
		{"group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms"},
		{"log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"},
		{"replica.fetch.wait.max.ms", "replica.lag.time.max.ms"},
		{"replica.fetch.wait.max.ms", "replica.socket.timeout.ms"},
	} {
		if low, high := l.values.Int64(pair[0]), l.values.Int64(pair[1]); low > high {
			if l.values.IsSet(pair[0]) {
				return l.errorf(pair[0], "%d must not be above %s (%d)", low, pair[1], high)
			}
			return l.errorf(pair[1], "%d must not be below %s (%d)", high, pair[0], low)
		}
	}
	beat, session := l.values.Int64("broker.heartbeat.interval.ms"), l.values.Int64("broker.session.timeout.ms")
	if l.node.IsBroker && l.node.IsController && beat >= session {
		return l.errorf("broker.heartbeat.interval.ms", "%d must be below broker.session.timeout.ms (%d)", beat, session)
	}
	return nil
}
