package cli

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/wire"
)

func linkCommand() *cobra.Command {
	const (
		mirrors = "only the mirrors whose names here match this `regex`"
		dryRun  = "say what would happen, and change nothing"
	)
	command := toolWithCommands("link", "Mirror topics from another cluster, or keep a standby of a whole one",
		linkVerb(admin.LinkCreate, "Start copying from another cluster to this one", func(f *pflag.FlagSet) {
			linkSettingFlags(f)
			f.String("prefix", "", "put this `text` before the name of each mirror")
			mayBeEmpty(f, "prefix")
			f.Bool("standby", false, "make this empty cluster the standby of the source")
		}, "klamm link create east --bootstrap-server west:9092 --source east:9092 --topics 'orders.*' --prefix east."),
		&cobra.Command{Use: "list", Short: "List the links", Args: cobra.NoArgs, RunE: tool(listLinks)},
		&cobra.Command{
			Use: "status NAME", Short: "Show a link's lag, and why anything waits or has halted", Args: cobra.ExactArgs(1), RunE: tool(showLink),
			Example: "  klamm link status east",
		},
		linkVerb(admin.LinkAlter, "Change a link's source, topics or bandwidth", func(f *pflag.FlagSet) {
			linkSettingFlags(f)
			f.Bool("force", false, "do not check that the new source can be reached")
		}, ""),
		linkVerb(admin.LinkPause, "Stop copying for now", nil, ""),
		linkVerb(admin.LinkResume, "Go on copying", func(f *pflag.FlagSet) {
			f.Bool("accept-loss", false, "have halted partitions go on, dropping what klamm link status names")
			f.String("topics", "", "with --accept-loss, "+mirrors)
		}, ""),
		linkVerb(admin.LinkVerify, "Read both copies, and say whether they match", func(f *pflag.FlagSet) { f.String("topics", "", mirrors) }, ""),
		linkVerb(admin.LinkPromote, "Make mirrors into topics that take writes", func(f *pflag.FlagSet) {
			f.String("topics", "", mirrors)
			f.Bool("force", false, "take the copies as they are, without asking the source")
		}, "klamm link promote east"),
		linkVerb(admin.LinkDelete, "Remove a link from this cluster", func(f *pflag.FlagSet) {
			f.Bool("force", false, "first promote its mirrors as they are")
		}, ""),
		linkVerb(admin.LinkSwitchover, "Make this standby the primary, and the primary its standby, losing nothing", func(f *pflag.FlagSet) {
			f.Bool("dry-run", false, dryRun)
		}, "klamm link switchover pair --bootstrap-server standby:9092"),
		linkVerb(admin.LinkFailover, "Make this standby the primary, without the primary", func(f *pflag.FlagSet) {
			f.Bool("dry-run", false, dryRun)
			f.Bool("force", false, "even if the primary answers")
		}, ""),
		linkVerb(admin.LinkFailback, "Make this former primary the standby, salvaging what only it has", func(f *pflag.FlagSet) {
			f.Bool("dry-run", false, dryRun)
		}, ""),
		salvageCommand(),
	)
	connectionFlags(command.PersistentFlags(), client.Admin)
	refuse(command.PersistentFlags(), "zookeeper", "links are managed through a broker; give --bootstrap-server")
	jsonFlag(command.PersistentFlags())
	return command
}

func linkSettingFlags(flags *pflag.FlagSet) {
	flags.String("source", "", "the other cluster's brokers, as `host:port,...`")
	flags.String("source-config", "", "a `file` of client properties for the source; the files that it names must be on every broker")
	flags.String("topics", "", "copy the source's topics whose names match this `regex`; all unless given")
	flags.Int64("bandwidth", 0, "the most `bytes` a second to fetch, or 0 for no limit")
	flags.Bool("copy-access", false, "copy the source's ACLs and quotas too; --copy-access=false ends that")
	annotate(flags.Lookup("copy-access"), negatableNote)
}

// linkVerb returns a command that sends its flags to the cluster, and prints the report.
func linkVerb(verb, short string, declare func(*pflag.FlagSet), example string) *cobra.Command {
	command := &cobra.Command{Use: verb + " NAME", Short: short, Args: cobra.ExactArgs(1)}
	if example != "" {
		command.Example = "  " + example
	}
	if declare != nil {
		declare(command.Flags())
	}
	command.RunE = tool(func(s *session) error {
		order, err := s.linkOrder(verb)
		if err != nil {
			return err
		}
		if order.Force && verb != admin.LinkAlter || order.AcceptLoss || verb == admin.LinkFailover && !order.DryRun {
			if err := s.confirm(fmt.Sprintf("This %s of link %s may lose records. Go on?", verb, order.Name)); err != nil {
				return err
			}
		}
		report, err := s.commandLinks(order)
		if err != nil {
			return err
		}
		return s.printLinkReport(report)
	})
	return command
}

func (s *session) linkOrder(verb string) (order admin.LinkCommand, err error) {
	flags := s.command.Flags()
	order = admin.LinkCommand{
		Verb: verb, Name: flags.Arg(0), Prefix: s.stringFlag("prefix"),
		Standby: s.has("standby"), Force: s.has("force"), DryRun: s.has("dry-run"), AcceptLoss: s.has("accept-loss"),
	}
	if s.has("topics") {
		order.Topics = new(s.stringFlag("topics"))
	}
	if s.has("bandwidth") {
		rate, _ := flags.GetInt64("bandwidth")
		order.BytesPerSecond = &rate
	}
	if s.has("copy-access") {
		copies, _ := flags.GetBool("copy-access")
		order.CopiesAccess = &copies
	}
	if s.has("source-config") {
		if order.Client, order.Source, err = s.sourceConfig(); err != nil {
			return order, err
		}
	}
	if s.has("source") {
		order.Source = new(s.stringFlag("source"))
	}
	switch {
	case verb == admin.LinkCreate && order.Source == nil:
		return order, errors.New("give --source, the brokers of the cluster to copy from")
	case verb == admin.LinkAlter && order == admin.LinkCommand{Verb: verb, Name: order.Name, Force: order.Force}:
		return order, errors.New("give something to change: --source, --source-config, --topics, --bandwidth or --copy-access")
	case verb == admin.LinkResume && order.Topics != nil && !order.AcceptLoss:
		return order, errors.New("--topics goes with --accept-loss; a link is paused and resumed as a whole")
	case order.Source != nil:
		addresses := strings.Split(*order.Source, ",")
		for i, server := range addresses {
			addresses[i] = client.Address(server)
			if _, _, err := net.SplitHostPort(addresses[i]); err != nil {
				return order, fmt.Errorf("--source takes host:port,..., not %q", *order.Source)
			}
		}
		order.Source = new(strings.Join(addresses, ","))
	}
	return order, nil
}

// sourceConfig returns the properties of --source-config that say how to connect, and its bootstrap.servers.
func (s *session) sourceConfig() (values *map[string]string, servers *string, err error) {
	properties, err := client.Read(s.stringFlag("source-config"), "", nil)
	if err != nil {
		return nil, nil, err
	}
	if p, ok := properties.Lookup("bootstrap.servers"); ok {
		servers = &p.Value
	}
	properties = slices.DeleteFunc(properties, func(p client.Property) bool { return p.Key == "bootstrap.servers" })
	kept := client.ForLink(properties, s.notice)
	return &kept, servers, nil
}

func (s *session) linkBroker() (*wire.Client, error) {
	properties, err := s.properties()
	if err != nil {
		return nil, err
	}
	properties.SetDefault("client.id", "klamm-link")
	return client.ToSeed(properties, s.notice)
}

func (s *session) commandLinks(order admin.LinkCommand) (*admin.LinkReport, error) {
	broker, err := s.linkBroker()
	if err != nil {
		return nil, err
	}
	defer broker.Close()
	return admin.CommandLinks(s.ctx, broker, order)
}
