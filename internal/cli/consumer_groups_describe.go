package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/admin"
)

type describedGroup struct {
	*admin.Group
	Offsets []admin.Position `json:"offsets,omitzero"`
}

func (g *groupsTool) describe(s *session) error {
	view, err := s.atMostOne("offsets", "members", "state")
	if err != nil {
		return err
	}
	if s.has("state") && s.stringFlag("state") != "all" {
		return errors.New("--state takes no value with --describe")
	}
	c, names, err := g.selected(s)
	if err != nil {
		return err
	}
	topics, err := admin.ListTopics(s.ctx, c)
	if err != nil {
		return err
	}
	groups, failures := []describedGroup{}, []error{}
	for _, name := range names {
		var d describedGroup
		if d.Group, err = admin.DescribeGroup(s.ctx, c, name); err == nil && view != "members" && view != "state" {
			d.Offsets, err = d.Positions(s.ctx, c, topics)
		}
		if err == nil {
			groups = append(groups, d)
		} else if failures = append(failures, err); s.ctx.Err() != nil {
			break
		}
	}
	if s.wantsJSON() {
		return errors.Join(append(failures, s.printJSON(groups))...)
	}
	for _, d := range groups {
		if d.State == "Empty" {
			s.noticef("Consumer group '%s' has no active members.", d.Name)
		} else if d.State != "Stable" {
			s.noticef("Warning: Consumer group '%s' is rebalancing.", d.Name)
		}
		t := map[string]func(bool) *table{"": d.offsetsTable, "offsets": d.offsetsTable, "members": d.membersTable, "state": d.stateTable}[view](s.has("verbose"))
		if len(t.rows) > 1 || view == "members" {
			s.printf("\n")
			s.printTable(t)
		}
	}
	return errors.Join(failures...)
}

// orBlank returns what a pointer points to, or an empty cell.
func orBlank[T any](pointer *T) any {
	if pointer == nil {
		return ""
	}
	return *pointer
}

func (d describedGroup) offsetsTable(verbose bool) *table {
	t := &table{minWidths: []int{15, 15, 10, 15}, blank: "-"}
	t.add("GROUP", "TOPIC", "PARTITION", onlyIf(verbose, "LEADER-EPOCH"), "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CONSUMER-ID", "HOST", "CLIENT-ID")
	members := map[string]admin.Member{}
	for _, m := range d.Members {
		members[m.ID] = m
	}
	for _, p := range d.Offsets {
		m := members[orDefault(p.MemberID, "")]
		t.add(d.Name, p.Topic, p.Partition, onlyIf(verbose, orBlank(p.LeaderEpoch)), orBlank(p.Offset), orBlank(p.End), orBlank(p.Lag), m.ID, m.Host, m.ClientID)
	}
	return t
}

func (d describedGroup) membersTable(verbose bool) *table {
	static := slices.ContainsFunc(d.Members, func(m admin.Member) bool { return m.InstanceID != nil })
	mixed := verbose && slices.ContainsFunc(d.Members, func(m admin.Member) bool { return m.Classic != d.Members[0].Classic })
	t := &table{minWidths: []int{15}, blank: "-"}
	t.add("GROUP", "CONSUMER-ID", onlyIf(static, "GROUP-INSTANCE-ID"), "HOST", "CLIENT-ID", "#PARTITIONS",
		onlyIf(verbose, "CURRENT-EPOCH", "CURRENT-ASSIGNMENT", "TARGET-EPOCH", "TARGET-ASSIGNMENT"), onlyIf(mixed, "UPGRADED"))
	for _, m := range d.Members {
		count := 0
		for _, partitions := range m.Assignment {
			count += len(partitions)
		}
		t.add(d.Name, m.ID, onlyIf(static, orBlank(m.InstanceID)), m.Host, m.ClientID, count,
			onlyIf(verbose, orBlank(m.Epoch), assignmentText(m.Assignment), orBlank(d.AssignmentEpoch), assignmentText(m.Target)), onlyIf(mixed, !m.Classic))
	}
	return t
}

func assignmentText(assignment map[string][]int32) string {
	var topics []string
	for _, topic := range slices.Sorted(maps.Keys(assignment)) {
		topics = append(topics, topic+":"+joinIDs(assignment[topic]))
	}
	return strings.Join(topics, ";")
}

func (d describedGroup) stateTable(verbose bool) *table {
	t := &table{minWidths: []int{15, 25, 20}, blank: "-"}
	t.add("GROUP", "COORDINATOR (ID)", "ASSIGNMENT-STRATEGY", "STATE", onlyIf(verbose, "GROUP-EPOCH", "TARGET-ASSIGNMENT-EPOCH"), "#MEMBERS")
	t.add(d.Name, fmt.Sprintf("%s  (%d)", d.Coordinator, d.CoordinatorID), d.Assignor, d.State, onlyIf(verbose, orBlank(d.Epoch), orBlank(d.AssignmentEpoch)), len(d.Members))
	return t
}
