package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func (k serverKind) stopCommand() *cobra.Command {
	name := k.prefix + "server-stop"
	command := &cobra.Command{
		Use: name, Short: "Stop the nodes that " + k.prefix + "server-start started for this user, and wait for them",
		Example: "  klamm " + name + "\n  klamm " + name + " --node-id=2", Args: cobra.NoArgs,
	}
	id := command.Flags().Int32("node-id", 0, "only the node with this `id`")
	if k.prefix == "" {
		command.Flags().String("process-role", "", "only the nodes with just these `roles`: broker, controller or broker,controller")
	}
	command.RunE = tool(func(s *session) error {
		roles := strings.Split(strings.ReplaceAll(s.stringFlag("process-role"), " ", ""), ",")
		slices.Sort(roles)
		wanted := strings.Join(roles, ",")
		if s.has("process-role") && !slices.Contains(stopOrder, wanted) {
			return errors.New("--process-role must be broker, controller or broker,controller")
		}
		nodes, err := runningNodes()
		if err != nil {
			return err
		}
		nodes = slices.DeleteFunc(nodes, func(n runningNode) bool {
			return n.Kind != k.noun || s.has("node-id") && n.ID != *id || wanted != "" && n.Roles != wanted
		})
		if len(nodes) == 0 {
			return fmt.Errorf("no %s server to stop: none that matches runs from this user's %sserver-start", k.noun, k.prefix)
		}
		for _, roles := range stopOrder {
			if err := stopNodes(s, slices.DeleteFunc(slices.Clone(nodes), func(n runningNode) bool { return n.Roles != roles })); err != nil {
				return err
			}
		}
		return nil
	})
	return command
}

// stopOrder lets brokers stop while they still have a controller.
var stopOrder = []string{"broker", "broker,controller", "controller"}

func stopNodes(s *session, nodes []runningNode) error {
	for _, n := range nodes {
		process, err := os.FindProcess(n.PID)
		if err == nil && n.isRunning() {
			err = terminate(process)
		}
		if err != nil && n.isRunning() {
			return fmt.Errorf("cannot stop node %d, process %d: %w", n.ID, n.PID, err)
		}
	}
	for _, n := range nodes {
		for slow := time.After(10 * time.Second); n.isRunning(); {
			select {
			case <-s.ctx.Done():
				return s.ctx.Err()
			case <-slow:
				s.noticef("still waiting for node %d, process %d, to stop", n.ID, n.PID)
			case <-time.After(5 * time.Millisecond):
			}
		}
	}
	return nil
}
