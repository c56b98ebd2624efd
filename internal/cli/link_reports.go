package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
)

func listLinks(s *session) error {
	report, err := s.commandLinks(admin.LinkCommand{Verb: admin.LinkStatus})
	switch {
	case err != nil:
		return err
	case s.wantsJSON():
		return s.printJSON(append([]admin.Link{}, report.Links...))
	case len(report.Links) == 0:
		s.noticef("This cluster has no links.")
		return nil
	}
	t := &table{separator: "  "}
	t.add("LINK", "KIND", "SOURCE", "STATE", "TOPICS", "LAG", "SECONDS")
	for _, l := range report.Links {
		if l.Role != "" && len(l.Mirrors) == 0 { // only the side that copies knows the lag
			t.add(l.Name, l.Role, l.Source, l.State, "-", "-", "-")
		} else {
			t.add(l.Name, cmp.Or(l.Role, "topics"), l.Source, l.State, len(l.Mirrors), l.LagRecords, seconds(l.LinkLag))
		}
	}
	s.printTable(t)
	return nil
}

func seconds(lag admin.LinkLag) string { return fmt.Sprintf("%.1f", lag.LagSeconds) }

func (s *session) linkStatus() (*admin.Link, error) {
	report, err := s.commandLinks(admin.LinkCommand{Verb: admin.LinkStatus, Name: s.command.Flags().Arg(0)})
	if err != nil {
		return nil, err
	}
	return &report.Links[0], nil
}

func showLink(s *session) error {
	l, err := s.linkStatus()
	if err != nil {
		return err
	}
	if s.wantsJSON() {
		return s.printJSON(l)
	}
	line := func(label, format string, args ...any) {
		s.printf("%-10s%s\n", label+":", fmt.Sprintf(format, args...))
	}
	line("Link", "%s is %s", l.Name, l.State)
	if l.Role == "" {
		line("Source", "%s (cluster %s), topics %s", l.Source, l.SourceID, cmp.Or(l.Topics, ".*"))
	} else {
		line("Role", "this cluster is %s; its peer is at %s", l.Role, l.Source)
	}
	if l.BytesPerSecond > 0 {
		line("Limit", "%d bytes a second", l.BytesPerSecond)
	}
	if len(l.Mirrors) > 0 {
		line("Lag", "%d records, %s s", l.LagRecords, seconds(l.LinkLag))
	} else if l.Role == "primary" {
		line("Lag", "ask the standby")
	}
	if l.GroupsCopiedMs > 0 {
		line("Groups", "offsets as of %s", timeOf(l.GroupsCopiedMs))
	}
	if l.LastSwitchover != "" {
		line("Last", "%s", l.LastSwitchover)
	}
	if l.Role == "superseded" {
		line("Next", "send this cluster klamm link failback %s", l.Name)
	}
	for _, problem := range l.Problems {
		line("Problem", "%s", problem)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Skipped)) {
		line("Skipped", "%s: %s", name, l.Skipped[name])
	}
	if len(l.Salvage) > 0 {
		line("Salvage", "%d topics; see klamm link salvage %s", len(l.Salvage), l.Name)
	}
	t := &table{separator: "  "}
	t.add("TOPIC", "SOURCE", "PARTITIONS", "LAG", "SECONDS", "STATE")
	for _, m := range l.Mirrors {
		state := "following"
		for _, p := range m.Partitions {
			if p.Warning != "" {
				line("Warning", "%s-%d: %s", m.Topic, p.Partition, p.Warning)
			}
			if p.Halted != "" {
				state = "halted"
				line("Halted", "%s-%d: %s", m.Topic, p.Partition, p.Halted)
			}
		}
		if m.Promoted {
			t.add(m.Topic, m.Source, "-", "-", "-", "promoted")
		} else {
			t.add(m.Topic, m.Source, len(m.Partitions), m.LagRecords, seconds(m.LinkLag), state)
		}
	}
	if len(l.Mirrors) > 0 {
		s.printf("\n")
		s.printTable(t)
	}
	return nil
}

func timeOf(ms int64) string { return time.UnixMilli(ms).Format(time.RFC3339) }

// printLinkReport fails if a verification has found a mismatch.
func (s *session) printLinkReport(report *admin.LinkReport) (err error) {
	mismatches := slices.DeleteFunc(slices.Clone(report.Verified), func(v admin.Verification) bool { return v.Mismatch == "" })
	if len(mismatches) > 0 {
		err = fmt.Errorf("%d of %d partitions do not match, or could not be compared", len(mismatches), len(report.Verified))
	}
	if s.wantsJSON() {
		return cmp.Or(s.printJSON(report), err)
	}
	s.printRanges(report.Ends, "COPY-ENDS-AT")
	s.printRanges(report.Tails, "UNMIRRORED-UP-TO")
	if len(report.Torn) > 0 {
		s.printf("Transactions that may be torn: %s\n", strings.Join(report.Torn, ", "))
	}
	for _, v := range mismatches {
		s.printf("%s-%d: %s\n", v.Topic, v.Partition, v.Mismatch)
	}
	if s.command.Name() == admin.LinkVerify && err == nil {
		var compared, lag int64
		for _, v := range report.Verified {
			compared, lag = compared+v.End-v.Start, lag+v.LagRecords
		}
		s.printf("All %d partitions match. Offsets compared: %d. Not yet copied: %d.\n", len(report.Verified), compared, lag)
	}
	for _, note := range report.Notes {
		s.printf("%s\n", note)
	}
	return err
}

func (s *session) printRanges(ranges []admin.OffsetRange, end string) {
	if len(ranges) == 0 {
		return
	}
	t := &table{separator: "  "}
	t.add("TOPIC", "PARTITION", "START", end)
	for _, r := range ranges {
		if r.End < 0 {
			t.add(r.Topic, r.Partition, "-", "unknown: no leader")
		} else {
			t.add(r.Topic, r.Partition, r.Start, r.End)
		}
	}
	s.printTable(t)
}
