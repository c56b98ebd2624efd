package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

type configsTool struct {
	entities       entityFlags
	added, removed []string
}

func configsCommand() *cobra.Command {
	var t configsTool
	command := &cobra.Command{
		Use:   "configs",
		Short: "Show and change the settings of topics, brokers, groups, users and clients",
		Example: `  klamm configs --describe --topic orders --all
  klamm configs --alter --topic orders --add-config 'retention.ms=86400000,cleanup.policy=[compact,delete]'
  klamm configs --alter --entity-type brokers --entity-default --delete-config log.retention.ms`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	connectionFlags(flags, client.Admin)
	controllerFlag(flags)
	jsonFlag(flags)
	entityNames := t.entities.declare(flags)
	flags.Bool("all", false, "describe every setting, the defaults too")
	flags.StringArrayVar(&t.added, "add-config", nil, "settings to set, as in `a=1,b=[x,y]`")
	flags.String("add-config-file", "", "a properties `file` of settings to set")
	flags.StringArrayVar(&t.removed, "delete-config", nil, "settings to give back their defaults, as in `a,b`")
	completeFromCluster(command, "topic", topicNames)
	command.RunE = tool(chooseAction(flags,
		action{"describe", "show the settings that were set", "", entityNames + " all json", t.describe},
		action{"alter", "change settings", "", entityNames + " add-config add-config-file delete-config", t.alter},
	))
	return command
}

// splitSettings splits at the commas outside square brackets.
func splitSettings(text string) (pairs []string, err error) {
	depth, start := 0, 0
	for i, c := range text + "," {
		switch {
		case c == '[':
			depth++
		case c == ']':
			depth--
		case c == ',' && depth == 0:
			pairs, start = append(pairs, text[start:i]), i+1
		}
	}
	if depth != 0 {
		return nil, errors.New("--add-config: the square brackets do not match")
	}
	return slices.DeleteFunc(pairs, func(pair string) bool { return strings.TrimSpace(pair) == "" }), nil
}

func (t *configsTool) changes(s *session) (set map[string]string, remove []string, err error) {
	pairs, err := splitSettings(strings.Join(t.added, ","))
	if err != nil {
		return nil, nil, err
	}
	properties, err := client.Read(s.stringFlag("add-config-file"), "--add-config", pairs)
	if err != nil && pairs != nil {
		return nil, nil, fmt.Errorf("%w; a list goes in square brackets, as in a=[x,y]", err)
	} else if err != nil {
		return nil, nil, err
	}
	set = map[string]string{}
	for _, p := range properties {
		if set[p.Key] = strings.TrimSpace(p.Value); !p.FromFile && strings.HasPrefix(set[p.Key], "[") {
			set[p.Key] = strings.TrimSuffix(set[p.Key][1:], "]")
		}
	}
	remove = strings.Fields(strings.ReplaceAll(strings.Join(t.removed, ","), ",", " "))
	if len(set) == 0 && len(remove) == 0 {
		return nil, nil, errors.New("--alter needs a setting in --add-config, --add-config-file or --delete-config")
	}
	return set, remove, nil
}

func (t *configsTool) alter(s *session) error {
	entities, err := t.entities.resolve()
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(entities, func(e entity) bool { return e.all }); i >= 0 {
		return fmt.Errorf("--alter needs --entity-name or --entity-default for the %s", entities[i].plural)
	}
	set, remove, err := t.changes(s)
	if err != nil {
		return err
	}
	c, err := s.connectAs(entities[0].role())
	if err != nil {
		return err
	}
	last := entities[len(entities)-1]
	if last.quotaType != "" {
		err = alterQuotas(s, c, entities, set, remove)
	} else {
		err = alterResource(s, c, last, set, remove)
	}
	if err != nil {
		return err
	}
	if last.name == "" {
		s.printf("Completed updating default config for %s in the cluster.\n", last.plural)
	} else {
		s.printf("Completed updating config for %s %s.\n", last.singular, last.name)
	}
	return nil
}

func alterResource(s *session, c *client.Client, e entity, set map[string]string, remove []string) error {
	if _, err := resourceNames(s, c, e); err != nil {
		return err
	}
	if len(remove) > 0 && e.resource == kmsg.ConfigResourceTypeTopic { // a broker takes the removal of any name
		settings, err := admin.DescribeSettings(s.ctx, c, e.resource, e.name)
		if err != nil {
			return err
		}
		var known []string
		for _, setting := range settings[e.name] {
			known = append(known, setting.Name)
		}
		for _, key := range remove {
			if !slices.Contains(known, key) {
				return admin.NotFound("the setting", key, known)
			}
		}
	}
	return admin.AlterSettings(s.ctx, c, e.resource, e.name, set, remove)
}

// resourceNames returns the resources that an entity stands for. The default of the brokers has the empty name.
func resourceNames(s *session, c *client.Client, e entity) (names []string, err error) {
	id, notNumber := strconv.ParseInt(e.name, 10, 32)
	isNode := notNumber == nil && (e.resource == kmsg.ConfigResourceTypeBroker || e.resource == kmsg.ConfigResourceTypeBrokerLogger)
	switch {
	case isNode && c.ToControllers() && s.has("describe"): // a node describes only itself
		return []string{e.name}, c.TurnTo(s.ctx, int32(id))
	case !e.all && (e.name == "" || s.has("bootstrap-controller")):
		return []string{e.name}, nil
	case e.resource == kmsg.ConfigResourceTypeTopic:
		names, err = topicNames(s.ctx, c)
	case e.resource == kmsg.ConfigResourceTypeBroker || e.resource == kmsg.ConfigResourceTypeBrokerLogger:
		var ids []int32
		ids, err = admin.BrokerIDs(s.ctx, c)
		for _, id := range ids {
			names = append(names, strconv.Itoa(int(id)))
		}
		if e.hasDefault && !s.has("all") {
			names = append(names, "")
		}
	case !e.all: // a group or a subscription to metrics comes to be by having settings
		return []string{e.name}, nil
	default:
		names, err = listResources(s, c, e.resource)
	}
	if err != nil || e.all {
		return names, err
	}
	if !slices.Contains(names, e.name) {
		return nil, admin.NotFound(e.singular, e.name, names)
	}
	return []string{e.name}, nil
}

func listResources(s *session, c *client.Client, kind kmsg.ConfigResourceType) (names []string, err error) {
	resp, err := (&kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kind)}}).RequestWith(s.ctx, c)
	if err != nil {
		return nil, err
	}
	for _, resource := range resp.ConfigResources {
		names = append(names, resource.Name)
	}
	slices.Sort(names)
	return names, client.Refusal(resp.ErrorCode, nil)
}

// describedEntity is what --json prints.
type describedEntity struct {
	Entity  map[string]string `json:"entity"` // names by type; "" is the default
	Configs object            `json:"configs"`
}

func (t *configsTool) describe(s *session) error {
	entities, err := t.entities.resolve()
	if err != nil {
		return err
	}
	c, err := s.connectAs(entities[0].role())
	if err != nil {
		return err
	}
	e := entities[0]
	if e.quotaType != "" {
		return describeQuotas(s, c, entities)
	}
	names, err := resourceNames(s, c, e)
	if err != nil {
		return err
	}
	settings, err := admin.DescribeSettings(s.ctx, c, e.resource, names...)
	if err != nil {
		return err
	}
	described := []describedEntity{}
	for _, name := range names {
		shown := slices.DeleteFunc(settings[name], func(setting admin.Setting) bool {
			return !s.has("all") && name != "" && setting.Source != e.ownSource
		})
		d := describedEntity{map[string]string{e.plural: name}, object{}}
		for _, setting := range shown {
			d.Configs[setting.Name] = object{"value": setting.Value, "sensitive": setting.IsSensitive, "source": sourceName(setting.Source)}
		}
		if described = append(described, d); !s.wantsJSON() {
			printSettings(s, e, name, shown)
		}
	}
	if s.wantsJSON() {
		return s.printJSON(described)
	}
	return nil
}

func sourceName(source kmsg.ConfigSource) string {
	return cmp.Or(map[kmsg.ConfigSource]string{
		kmsg.ConfigSourceGroupConfig: "DYNAMIC_GROUP_CONFIG", kmsg.ConfigSourceClientMetricsConfig: "DYNAMIC_CLIENT_METRICS_CONFIG",
	}[source], source.String())
}

func printSettings(s *session, e entity, name string, settings []admin.Setting) {
	switch {
	case name == "":
		s.printf("Default configs for %s in the cluster are:\n", e.plural)
	case s.has("all"):
		s.printf("All configs for %s %s are:\n", e.singular, name)
	default:
		s.printf("Dynamic configs for %s %s are:\n", e.singular, name)
	}
	for _, setting := range settings {
		var synonyms []string
		for _, synonym := range setting.ConfigSynonyms {
			synonyms = append(synonyms, fmt.Sprintf("%s:%s=%s", sourceName(synonym.Source), synonym.Name, orDefault(synonym.Value, "null")))
		}
		line := fmt.Sprintf("%s=%s sensitive=%t synonyms={%s}", setting.Name, orDefault(setting.Value, "null"), setting.IsSensitive, strings.Join(synonyms, ", "))
		s.printf("  %s\n", line)
	}
}

// pairsText writes settings in order, as key=value.
func pairsText[V any](settings map[string]V, separator string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		pairs = append(pairs, fmt.Sprintf("%s=%v", key, settings[key]))
	}
	return strings.Join(pairs, separator)
}
