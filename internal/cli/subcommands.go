package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/client"
)

// toolWithCommands makes a tool that does nothing but by one of its commands.
func toolWithCommands(name, short string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: name, Short: short, RunE: func(*cobra.Command, []string) error {
		return fmt.Errorf("give a command, such as %s; see klamm %s --help", commands[0].Name(), name)
	}}
	command.AddCommand(commands...)
	for _, sub := range commands {
		if sub.Example != "" {
			command.Example += sub.Example + "\n"
		}
	}
	return command
}

// clusterFlags declares how to reach a cluster by its brokers or its controllers.
func clusterFlags(flags *pflag.FlagSet) {
	connectionFlags(flags, client.Operator)
	controllerFlag(flags)
}

// connected gives a command a client, by its tool's flags, once it has the required ones.
func connected(command *cobra.Command, run func(s *session, c *client.Client) error, required ...string) *cobra.Command {
	if command.Args == nil {
		command.Args = cobra.NoArgs
	}
	command.RunE = tool(func(s *session) error {
		if err := s.require(required...); err != nil {
			return err
		}
		c, err := s.connect()
		if err != nil {
			return err
		}
		return run(s, c)
	})
	return command
}

// without has a command refuse some of its tool's flags.
func without(command *cobra.Command, names ...string) *cobra.Command {
	command.PreRunE = func(*cobra.Command, []string) error {
		if i := slices.IndexFunc(names, command.Flags().Changed); i >= 0 {
			return fmt.Errorf("--%s does not go with %s", names[i], command.Name())
		}
		return nil
	}
	return command
}

// refusedCommand declares a command of Kafka's that cannot work here, so that it is refused with a reason.
func refusedCommand(name, reason string) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, Annotations: map[string]string{refusedNote: reason}}
}
