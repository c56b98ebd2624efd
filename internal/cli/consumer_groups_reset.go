package cli

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/protocol"
)

var resetTargets = []string{"to-earliest", "to-latest", "to-current", "to-offset", "shift-by", "to-datetime", "by-duration", "from-file"}

// declareResetFlags returns the flags' names, between spaces.
func declareResetFlags(flags *pflag.FlagSet) string {
	flags.Bool("to-earliest", false, "reset to the oldest record")
	flags.Bool("to-latest", false, "reset to the end")
	flags.Bool("to-current", false, "reset to where the group is, as for --export")
	flags.Int64("to-offset", 0, "reset to this `offset`")
	flags.Int64("shift-by", 0, "reset by this many `records`, forward or back")
	flags.String("to-datetime", "", "reset to a `time` such as 2030-01-31T12:00:00.000, in UTC unless it has a zone")
	flags.String("by-duration", "", "reset to a `duration` ago, such as PT15M or P1DT12H")
	flags.String("from-file", "", "reset to the offsets in a CSV `file`, as --export writes one")
	flags.Bool("all-topics", false, "reset every partition that the group has an offset for")
	flags.Bool("dry-run", false, "only show the new offsets")
	flags.Bool("execute", false, "commit the new offsets")
	flags.Bool("export", false, "print the new offsets as CSV")
	flags.Bool("create-group", false, "let a reset create a group that does not exist")
	return strings.Join(resetTargets, " ") + " all-topics dry-run execute export create-group"
}

// resetTarget returns nil for --from-file.
func resetTarget(s *session) (admin.ResetTarget, error) {
	flag, err := s.oneOf(resetTargets...)
	number, _ := s.command.Flags().GetInt64(flag)
	switch flag {
	case "to-earliest":
		return admin.ToTime(admin.Earliest), nil
	case "to-latest":
		return admin.ToTime(admin.Latest), nil
	case "to-current", "shift-by":
		return admin.ShiftBy(number), nil
	case "to-offset":
		return admin.ToOffsets(func(protocol.TopicPartition) int64 { return number }), nil
	case "to-datetime":
		at, err := parseTime(s.stringFlag(flag))
		return admin.ToTime(max(at.UnixMilli(), 0)), err
	case "by-duration":
		back, err := client.ParseDuration(s.stringFlag(flag))
		return admin.ToTime(max(time.Now().Add(-back).UnixMilli(), 0)), err
	}
	return nil, err
}

func parseTime(text string) (time.Time, error) {
	for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+zone, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time such as 2030-01-31T12:00:00.000 or 2030-01-31T12:00:00.000+01:00", text)
}

type newOffset struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"newOffset"`
}

// resetter plans the reset of one group after another.
type resetter struct {
	*groupsTool
	session *session
	client  *client.Client
	known   admin.Topics
	target  admin.ResetTarget
	file    map[string]admin.Offsets // by group; "" where the file names none
}

func (g *groupsTool) reset(s *session) (err error) {
	r := resetter{groupsTool: g, session: s}
	if r.target, err = resetTarget(s); err != nil {
		return err
	}
	_, scopeErr := s.oneOf("topic", "all-topics", "from-file")
	if s.has("from-file") && s.has("all-topics") && !s.has("topic") { // the same thing, said twice
		scopeErr = nil
	}
	_, modeErr := s.atMostOne("dry-run", "execute")
	_, formErr := s.atMostOne("export", "json")
	if err := errors.Join(scopeErr, modeErr, formErr); err != nil {
		return err
	}
	if s.has("from-file") {
		if r.file, err = readOffsetsFile(s.stringFlag("from-file")); err != nil {
			return err
		}
	}
	var names []string
	if r.client, names, err = g.selected(s); err != nil {
		return err
	}
	if r.known, err = admin.ListTopics(s.ctx, r.client); err != nil {
		return err
	}
	rows, failures := []newOffset{}, []error{}
	for _, name := range names {
		plan, err := r.plan(name)
		if err == nil && s.has("execute") {
			err = admin.CommitOffsets(s.ctx, r.client, name, plan)
		}
		if err != nil {
			failures = append(failures, err)
			continue
		}
		for _, tp := range admin.Sorted(plan) {
			rows = append(rows, newOffset{name, tp.Topic, tp.Partition, plan[tp]})
		}
	}
	if len(rows) == 0 && len(failures) > 0 {
		return errors.Join(failures...)
	}
	if !s.has("execute") && !s.has("dry-run") {
		s.noticef("Nothing is changed without --execute.")
	}
	return errors.Join(append(failures, r.print(rows))...)
}

func (r *resetter) plan(name string) (admin.Offsets, error) {
	s := r.session
	group, err := admin.DescribeGroup(s.ctx, r.client, name)
	_, missing := errors.AsType[*admin.NotFoundError](err)
	switch {
	case missing && !s.has("create-group"):
		return nil, fmt.Errorf("%w (--create-group creates it)", err)
	case err != nil && !missing:
		return nil, err
	case err == nil && group.State != "Empty":
		return nil, fmt.Errorf("group %q has active members (it is %s); stop its consumers first", name, group.State)
	}
	partitions, target, err := r.scope(name)
	if err != nil {
		return nil, err
	}
	plan, outside, err := admin.PlanReset(s.ctx, r.client, name, partitions, target)
	for _, tp := range admin.Sorted(outside) {
		s.noticef("Offset %d is outside %s, so %d is taken.", outside[tp], tp, plan[tp])
	}
	return plan, err
}

func (r *resetter) scope(group string) ([]protocol.TopicPartition, admin.ResetTarget, error) {
	s := r.session
	if r.file != nil {
		offsets := r.file[""]
		if offsets == nil {
			offsets = r.file[group]
		} else if len(r.groups) != 1 {
			return nil, nil, fmt.Errorf("%s names no groups, so it goes with exactly one --group", s.stringFlag("from-file"))
		}
		if offsets == nil && s.has("group") {
			return nil, nil, fmt.Errorf("%s has no line for group %q", s.stringFlag("from-file"), group)
		}
		if err := checkPartitions(s.stringFlag("from-file"), admin.Sorted(offsets), r.known); err != nil {
			return nil, nil, err
		}
		return admin.Sorted(offsets), admin.ToOffsets(func(tp protocol.TopicPartition) int64 { return offsets[tp] }), nil
	}
	if s.has("topic") {
		partitions, err := r.partitions(r.known)
		return partitions, r.target, err
	}
	commits, err := admin.Commits(s.ctx, r.client, group)
	if err == nil && len(commits) == 0 && s.has("group") {
		err = fmt.Errorf("group %q has no offsets, so --all-topics means none; give --topic", group)
	}
	return slices.DeleteFunc(admin.Sorted(commits), func(tp protocol.TopicPartition) bool {
		_, deleted := r.known.FindPartition(tp)
		return deleted != nil
	}), r.target, err
}

func (r *resetter) print(rows []newOffset) error {
	s := r.session
	if s.wantsJSON() {
		return s.printJSON(rows)
	}
	if s.has("export") {
		w := csv.NewWriter(s.out)
		for _, row := range rows {
			fields := []string{row.Group, row.Topic, strconv.Itoa(int(row.Partition)), strconv.FormatInt(row.Offset, 10)}
			if len(r.groups) == 1 {
				fields = fields[1:]
			}
			_ = w.Write(fields) // Error has it
		}
		w.Flush()
		return w.Error()
	}
	t := &table{minWidths: []int{15, 15, 10}}
	t.add("GROUP", "TOPIC", "PARTITION", "NEW-OFFSET")
	for _, row := range rows {
		t.add(row.Group, row.Topic, row.Partition, row.Offset)
	}
	s.printf("\n")
	s.printTable(t)
	return nil
}
