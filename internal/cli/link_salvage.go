package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
)

func salvageCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "salvage NAME", Short: "List what a standby has kept, or copy it to the primary", Args: cobra.ExactArgs(1),
		Example: "  klamm link salvage pair --copy __salvage.orders.20260101-120000 --bootstrap-server standby:9092",
	}
	flags := command.Flags()
	flags.String("copy", "", "append this salvage `topic`'s committed records to a topic of the primary")
	flags.String("to", "", "that `topic`, which is created if need be; unless given, the one that the records came from")
	flags.String("delete", "", "delete this salvage `topic`")
	command.RunE = tool(func(s *session) error {
		action, err := s.atMostOne("copy", "delete")
		if err != nil {
			return err
		}
		if action != "copy" && s.has("to") {
			return errors.New("--to goes with --copy")
		}
		l, err := s.linkStatus()
		switch {
		case err != nil:
			return err
		case l.Role == "":
			return fmt.Errorf("%s is a topic link, and only a standby keeps salvage topics", l.Name)
		case action == "copy":
			return s.copySalvage(l)
		case action == "":
			return s.listSalvage(l)
		}
		if err := s.confirm(fmt.Sprintf("Delete %s and its records?", s.stringFlag("delete"))); err != nil {
			return err
		}
		report, err := s.commandLinks(admin.LinkCommand{Verb: admin.LinkDeleteSalvage, Name: l.Name, Topic: s.stringFlag("delete")})
		if err != nil {
			return err
		}
		return s.printLinkReport(report)
	})
	return command
}

func (s *session) listSalvage(l *admin.Link) error {
	if s.wantsJSON() {
		return s.printJSON(append([]admin.SalvageTopic{}, l.Salvage...))
	}
	if len(l.Salvage) == 0 {
		s.noticef("This cluster has no salvage topics.")
		return nil
	}
	t := &table{separator: "  "}
	t.add("TOPIC", "OF", "HOLDS", "OFFSETS", "KEPT-UNTIL")
	for _, topic := range l.Salvage {
		holds, until := "the whole topic", "deleted"
		if topic.IsTail {
			holds = "its unmirrored tail"
		}
		if topic.ExpiresMs > 0 {
			until = timeOf(topic.ExpiresMs)
		}
		t.add(topic.Topic, topic.Of, holds, topic.Offsets, until)
	}
	s.printTable(t)
	return nil
}

// copySalvage reads from the broker given, and writes wherever its Metadata leads: to the primary.
func (s *session) copySalvage(l *admin.Link) error {
	var names []string
	for _, topic := range l.Salvage {
		names = append(names, topic.Topic)
	}
	i := slices.Index(names, s.stringFlag("copy"))
	if i < 0 {
		return admin.NotFound("salvage topic", s.stringFlag("copy"), names)
	}
	primary, err := s.connect()
	if err != nil {
		return err
	}
	broker, err := s.linkBroker()
	if err != nil {
		return err
	}
	defer broker.Close()
	to := cmp.Or(s.stringFlag("to"), l.Salvage[i].Of)
	copied, err := admin.CopySalvage(s.ctx, broker, l.Name, l.Salvage[i], primary, to)
	if err != nil {
		return fmt.Errorf("after %d records: %w", copied, err)
	}
	return s.printLinkReport(&admin.LinkReport{Notes: []string{fmt.Sprintf("Appended %d records to %s on the primary.", copied, to)}})
}
