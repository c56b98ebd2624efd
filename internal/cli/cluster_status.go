package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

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
	s.printf("Cluster:     %s\nBrokers:     %d of %d up\n", h.ClusterID, len(up), len(h.Brokers))
	if h.Controller >= 0 {
		s.printf("Controllers: %s; %d is active\n", joinIDs(h.Voters), h.Controller)
	}
	s.printf("Topics:      %d, with %d partitions\n\n", h.Topics, h.Partitions)
	if len(h.Problems) == 0 {
		s.printf("Healthy.\n")
	}
	for _, line := range slices.Concat(h.Problems, h.Notes) {
		s.printf("%s\n", line)
	}
}
