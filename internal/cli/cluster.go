package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

func clusterCommand() *cobra.Command {
	command := &cobra.Command{Use: "cluster", Short: "Check, rebalance, shrink, back up and recover a cluster"}
	command.RunE = func(*cobra.Command, []string) error {
		return errors.New("give a command, such as status; see klamm cluster --help")
	}
	command.AddCommand(clusterStatusCommand(), rebalanceCommand(), decommissionCommand(), backupCommand(), recoverCommand(), unregisterCommand())
	for _, sub := range command.Commands() {
		command.Example += sub.Example + "\n"
	}
	return command
}

// connected makes a command of klamm cluster that has a client.
func connected(command *cobra.Command, run func(s *session, c *client.Client) error) *cobra.Command {
	flags := command.Flags()
	connectionFlags(flags, client.Admin)
	alsoSpelled(flags, "command-config", "config")
	if command.Args == nil {
		command.Args = cobra.NoArgs
	}
	command.RunE = tool(func(s *session) error {
		c, err := s.connect()
		if err != nil {
			return err
		}
		return run(s, c)
	})
	return command
}

func clusterStatusCommand() *cobra.Command {
	command := connected(&cobra.Command{
		Use: "status", Short: "Say what is unhealthy and why; exit with 1 if anything is", Example: "  klamm cluster status",
	}, func(s *session, c *client.Client) error {
		h, err := admin.CheckHealth(s.ctx, c)
		if err != nil {
			return err
		}
		if s.wantsJSON() {
			err = s.printJSON(h)
		} else {
			printHealth(s, h)
		}
		if len(h.Problems) > 0 {
			return errors.New("the cluster is not healthy")
		}
		return err
	})
	jsonFlag(command.Flags())
	return command
}

func printHealth(s *session, h *admin.Health) {
	up := slices.DeleteFunc(slices.Clone(h.Brokers), func(b admin.Broker) bool { return b.Fenced })
	s.printf("Cluster:     %s\nBrokers:     %d of %d up\n", printable(h.ClusterID), len(up), len(h.Brokers))
	if h.Controller >= 0 {
		s.printf("Controllers: %s; %d is active\n", joinIDs(h.Voters), h.Controller)
	}
	s.printf("Topics:      %d, with %d partitions\n\n", h.Topics, h.Partitions)
	if len(h.Problems) == 0 {
		s.printf("Healthy.\n")
	}
	for _, line := range slices.Concat(h.Problems, h.Notes) {
		s.printf("%s\n", printable(line))
	}
}

func unregisterCommand() *cobra.Command {
	var id int32
	command := connected(&cobra.Command{
		Use: "unregister", Short: "Forget a broker without moving its replicas", Example: "  klamm cluster unregister --id 4",
	}, func(s *session, c *client.Client) error {
		if err := s.require("id"); err != nil {
			return err
		}
		if err := admin.Unregister(s.ctx, c, id); err != nil {
			return fmt.Errorf("cannot unregister broker %d: %w", id, err)
		}
		s.printf("Broker %d is no longer registered.\n", id)
		return nil
	})
	command.Flags().Int32VarP(&id, "id", "i", 0, "the broker's id")
	controllerFlag(command.Flags())
	return command
}
