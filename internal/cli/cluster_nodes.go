package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

func clusterIDCommand() *cobra.Command {
	command := connected(&cobra.Command{
		Use: "cluster-id", Short: "Show the cluster's id", Example: "  klamm cluster cluster-id",
	}, func(s *session, c *client.Client) error {
		id, _, err := admin.DescribeCluster(s.ctx, c)
		if err != nil {
			return err
		}
		if s.wantsJSON() {
			return s.printJSON(object{"clusterId": id})
		}
		s.printf("Cluster ID: %s\n", id)
		return nil
	})
	jsonFlag(command.Flags())
	return command
}

func listEndpointsCommand() *cobra.Command {
	command := connected(&cobra.Command{
		Use: "list-endpoints", Short: "List the brokers, or with --bootstrap-controller the controllers", Example: "  klamm cluster list-endpoints",
	}, func(s *session, c *client.Client) error {
		if _, err := s.atMostOne("bootstrap-controller", "include-fenced-brokers"); err != nil {
			return err
		}
		_, nodes, err := admin.DescribeCluster(s.ctx, c)
		if err != nil {
			return err
		}
		nodes = slices.DeleteFunc(nodes, func(b admin.Broker) bool { return b.Fenced && !s.has("include-fenced-brokers") })
		if s.wantsJSON() {
			return s.printJSON(append([]admin.Broker{}, nodes...))
		}
		t, kind := &table{minWidths: []int{10}}, "broker"
		if c.ToControllers() {
			kind = "controller"
		}
		t.add("ID", "HOST", "PORT", "RACK", onlyIf(kind == "broker", "STATE"), "ENDPOINT_TYPE")
		for _, b := range nodes {
			state := "unfenced"
			if b.Fenced {
				state = "fenced"
			}
			t.add(b.ID, b.Host, b.Port, cmp.Or(b.Rack, "null"), onlyIf(kind == "broker", state), kind)
		}
		s.printTable(t)
		return nil
	})
	command.Flags().Bool("include-fenced-brokers", false, "also those that are down")
	jsonFlag(command.Flags())
	return command
}

func clusterAPIVersionsCommand() *cobra.Command {
	command := connected(&cobra.Command{
		Use: "api-versions", Short: "Show the requests that each broker, or controller, serves", Example: "  klamm cluster api-versions",
	}, func(s *session, c *client.Client) error {
		described, err := c.DescribeCluster(s.ctx)
		if err != nil {
			return err
		}
		nodes, failures := []brokerAPIs{}, []error{}
		for _, b := range described.Brokers {
			if b.IsFenced {
				continue
			}
			if err := c.TurnToNode(s.ctx, b); err != nil {
				failures = append(failures, fmt.Errorf("node %d: %w", b.NodeID, err))
				continue
			}
			nodes = append(nodes, newBrokerAPIs(b.NodeID, b.Host, b.Port, b.Rack, c.Versions))
		}
		slices.SortFunc(nodes, func(a, b brokerAPIs) int { return cmp.Compare(a.ID, b.ID) })
		return errors.Join(append(failures, s.printAPIs(nodes))...)
	})
	jsonFlag(command.Flags())
	return command
}

// unregisterCommand makes the command that forgets a node of one kind, "Broker" or "Controller".
func unregisterCommand(name, kind, short string, unregister func(context.Context, *client.Client, int32) error) *cobra.Command {
	var id int32
	command := connected(&cobra.Command{Use: name, Short: short, Example: "  klamm cluster " + name + " --id 4"}, func(s *session, c *client.Client) error {
		if err := unregister(s.ctx, c, id); err != nil {
			return fmt.Errorf("cannot unregister %d: %w", id, err)
		}
		s.printf("%s %d is no longer registered.\n", kind, id)
		return nil
	}, "id")
	command.Flags().Int32VarP(&id, "id", "i", 0, "the node's id")
	return command
}
