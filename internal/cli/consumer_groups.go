package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

type groupsTool struct {
	groups, topics []string
}

func consumerGroupsCommand() *cobra.Command {
	var g groupsTool
	command := &cobra.Command{
		Use:   "consumer-groups",
		Short: "List, describe and delete consumer groups, and reset their offsets",
		Example: `  klamm consumer-groups --list --state
  klamm consumer-groups --describe --group billing
  klamm consumer-groups --reset-offsets --group billing --topic orders --by-duration PT2H --execute
  klamm consumer-groups --reset-offsets --group billing --all-topics --to-current --export > offsets.csv`,
		Args: cobra.NoArgs,
	}
	flags := command.Flags()
	connectionFlags(flags, client.Admin)
	jsonFlag(flags)
	flags.StringArrayVar(&g.groups, "group", nil, "a group's `name`; may be repeated")
	mayBeEmpty(flags, "group") // old clients commit under that name
	flags.Bool("all-groups", false, "every consumer group")
	flags.StringArrayVar(&g.topics, "topic", nil, "a `topic`, or some partitions as in orders:0,1; may be repeated")
	flags.Bool("offsets", false, "describe offsets and lag, as is the default")
	flags.Bool("members", false, "describe the members")
	flags.String("state", "", "show the state; with --list, `states` narrow the list")
	flags.String("type", "", "list with the protocol; `types` (classic, consumer) narrow the list")
	valueOptional(flags, "state", "all")
	valueOptional(flags, "type", "all")
	flags.Bool("verbose", false, "describe with epochs and assignments")
	flags.String("timeout", "", "how many `ms` a cluster is waited for")
	annotate(flags.Lookup("timeout"), commonNote)
	flags.String("validate-regex", "", "check a subscription's regular `expression`, and do nothing else")
	resetFlags := declareResetFlags(flags)
	completeFromCluster(command, "topic", topicNames)
	completeFromCluster(command, "group", admin.GroupNames)
	run := chooseAction(flags,
		action{"list", "list the groups", "", "state type json", g.list},
		action{"describe", "show a group's lag, members or state", "", "group all-groups offsets members state verbose json", g.describe},
		action{"delete", "delete groups that have no members", "", "group all-groups", g.delete},
		action{"delete-offsets", "delete a group's offsets in some topics", "group topic", "", g.deleteOffsets},
		action{"reset-offsets", "move the offsets of groups that have no members", "", "group all-groups topic json " + resetFlags, g.reset},
	)
	command.RunE = tool(func(s *session) error {
		if !s.has("validate-regex") {
			return run(s)
		}
		if _, err := s.atMostOne("validate-regex", "list", "describe", "delete", "delete-offsets", "reset-offsets"); err != nil {
			return err
		}
		if _, err := regexp.Compile(s.stringFlag("validate-regex")); err != nil {
			return err
		}
		s.printf("The regular expression `%s` is valid.\n", s.stringFlag("validate-regex"))
		return nil
	})
	return command
}

func (g *groupsTool) connect(s *session) (*client.Client, error) {
	properties, err := s.propertiesWith([]propertyFlag{{"timeout", "default.api.timeout.ms"}})
	if err != nil {
		return nil, err
	}
	return s.connectWith(client.Admin, properties)
}

// selected returns the groups that the flags name.
func (g *groupsTool) selected(s *session) (*client.Client, []string, error) {
	if _, err := s.oneOf("group", "all-groups"); err != nil {
		return nil, nil, err
	}
	c, err := g.connect(s)
	if err != nil || s.has("group") {
		return c, slices.Compact(slices.Sorted(slices.Values(g.groups))), err
	}
	names, err := admin.GroupNames(s.ctx, c)
	return c, names, err
}

// filter returns whether a value is among those that a flag lists, which must be among the known.
func (s *session) filter(flag string, known ...string) (func(string) bool, error) {
	among := func(values []string, value string) bool {
		return slices.ContainsFunc(values, func(v string) bool { return strings.EqualFold(v, value) })
	}
	wanted := strings.Fields(strings.ReplaceAll(s.stringFlag(flag), ",", " "))
	for _, value := range wanted {
		if value != "all" && !among(known, value) {
			return nil, fmt.Errorf("--%s %q is not one of %s", flag, value, strings.Join(known, ", "))
		}
	}
	return func(value string) bool { return len(wanted) == 0 || among(wanted, "all") || among(wanted, value) }, nil
}

func (g *groupsTool) list(s *session) error {
	inState, err := s.filter("state", "Empty", "Stable", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", "Dead")
	if err != nil {
		return err
	}
	ofType, err := s.filter("type", "Classic", "Consumer")
	if err != nil {
		return err
	}
	c, err := g.connect(s)
	if err != nil {
		return err
	}
	groups, err := admin.ListGroups(s.ctx, c)
	if err != nil {
		return err
	}
	groups = slices.DeleteFunc(groups, func(group admin.ListedGroup) bool { return !inState(group.State) || !ofType(group.Type) })
	if s.wantsJSON() {
		return s.printJSON(groups)
	}
	t := &table{minWidths: []int{25, 20}}
	if s.has("state") || s.has("type") {
		t.add("GROUP", onlyIf(s.has("type"), "TYPE"), onlyIf(s.has("state"), "STATE"))
	}
	for _, group := range groups {
		t.add(group.Name, onlyIf(s.has("type"), group.Type), onlyIf(s.has("state"), group.State))
	}
	s.printTable(t)
	return nil
}

func (g *groupsTool) delete(s *session) error {
	c, names, err := g.selected(s)
	if err != nil || len(names) == 0 {
		return err
	}
	deleted, err := admin.DeleteGroups(s.ctx, c, names...)
	if len(deleted) > 0 {
		s.printf("Deletion of requested consumer groups ('%s') was successful.\n", strings.Join(deleted, "', '"))
	}
	return err
}

// partitions returns those that the --topic flags name.
func (g *groupsTool) partitions(topics admin.Topics) ([]protocol.TopicPartition, error) {
	chosen := map[protocol.TopicPartition]bool{}
	for _, text := range g.topics {
		name, list, some := strings.Cut(text, ":")
		topic, err := topics.Find(name)
		if err != nil {
			return nil, err
		}
		if !some {
			for _, tp := range (admin.Topics{*topic}).Partitions() {
				chosen[tp] = true
			}
			continue
		}
		ids, err := parseIDs(list, ",")
		if err != nil {
			return nil, fmt.Errorf("--topic %s: %w", text, err)
		}
		for _, id := range ids {
			tp := protocol.TopicPartition{Topic: name, Partition: id}
			if _, err := topics.FindPartition(tp); err != nil {
				return nil, err
			}
			chosen[tp] = true
		}
	}
	return admin.Sorted(chosen), nil
}

func (g *groupsTool) deleteOffsets(s *session) error {
	if len(g.groups) > 1 {
		return errors.New("--delete-offsets takes one --group")
	}
	c, err := g.connect(s)
	if err != nil {
		return err
	}
	topics, err := admin.ListTopics(s.ctx, c)
	if err != nil {
		return err
	}
	partitions, err := g.partitions(topics)
	if err != nil {
		return err
	}
	outcomes, err := admin.DeleteOffsets(s.ctx, c, g.groups[0], partitions)
	if err != nil {
		return err
	}
	t := &table{minWidths: []int{15, 10}}
	t.add("TOPIC", "PARTITION", "STATUS")
	for _, tp := range admin.Sorted(outcomes) {
		status := "Successful"
		if refusal := outcomes[tp]; refusal != nil {
			status, err = "Error: "+refusal.Error(), errors.Join(err, fmt.Errorf("the offset of group %q in %s was not deleted: %w", g.groups[0], tp, refusal))
		}
		t.add(tp.Topic, tp.Partition, status)
	}
	if err == nil {
		s.printf("Request succeeded for deleting offsets from group %s.\n", g.groups[0])
	}
	s.printf("\n")
	s.printTable(t)
	return err
}
