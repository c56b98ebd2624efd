package cli

import (
	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
)

func clusterCommand() *cobra.Command {
	const controllers = "bootstrap-controller"
	command := toolWithCommands("cluster", "Check, rebalance, shrink, back up and recover a cluster",
		without(clusterStatusCommand(), controllers), without(rebalanceCommand(), controllers),
		without(decommissionCommand(), controllers), without(backupCommand(), controllers),
		without(recoverCommand(), controllers, "bootstrap-server", "zookeeper", "command-config", "command-property"),
		clusterIDCommand(), listEndpointsCommand(), clusterAPIVersionsCommand(),
		unregisterCommand("unregister", "Broker", "Forget a broker without moving its replicas", admin.Unregister),
		unregisterCommand("unregister-controller", "Controller", "Forget a controller that has no vote", admin.UnregisterController))
	flags := command.PersistentFlags()
	clusterFlags(flags)
	alsoSpelled(flags, "command-config", "config")
	for name, letter := range map[string]string{"bootstrap-server": "b", controllers: "C", "command-config": "c"} {
		flags.Lookup(name).Shorthand = letter
	}
	return command
}
