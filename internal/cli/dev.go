package cli

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/node"
)

// maxDevBrokers is far more than one machine is useful for.
const maxDevBrokers = 64

func devCommand() *cobra.Command {
	var options node.LocalOptions
	var overrides []string
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run a throwaway cluster on this machine",
		Long:  "Run a whole cluster in one process, on 127.0.0.1. Its data is deleted when it stops.",
		Example: `  klamm dev --brokers 3
  klamm dev --brokers 5 --port 0 --override num.partitions=6`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if options.Brokers < 1 || options.Brokers > maxDevBrokers {
				return fmt.Errorf("--brokers must be from 1 to %d, not %d", maxDevBrokers, options.Brokers)
			}
			settings := map[string]string{"logging.level": "warn"}
			if options.FirstPort == 0 {
				settings["http.listener"] = "127.0.0.1:0"
			}
			for _, override := range overrides {
				key, value, ok := strings.Cut(override, "=")
				if !ok {
					return fmt.Errorf("--override %q is not of the form key=value", override)
				}
				settings[key] = value
			}
			options.WithConsole, options.Settings = true, func(id int) map[string]string {
				own := maps.Clone(settings)
				if id > 1 && !strings.HasSuffix(own["http.listener"], ":0") {
					own["http.listener"] = "" // one port serves one node, whose console shows them all
				}
				return own
			}
			options.Prepare = func(id int, own *node.Options) {
				own.Logger = node.NewLogger(own.Config, command.ErrOrStderr()).With("node", id)
			}
			return runDev(command, options)
		},
	}
	flags := command.Flags()
	flags.IntVar(&options.Brokers, "brokers", 1, "how many brokers to run")
	flags.IntVar(&options.FirstPort, "port", 9092, "the first broker's port, which the others follow; 0 takes any free ones")
	flags.StringArrayVar(&overrides, "override", nil, "a setting for every broker, as `key=value`; may be repeated")
	return command
}

func runDev(command *cobra.Command, options node.LocalOptions) (err error) {
	if options.Dir, err = os.MkdirTemp("", "klamm-dev-"); err != nil {
		return err
	}
	defer os.RemoveAll(options.Dir)
	options.Logger = slog.New(slog.DiscardHandler) // each node is given its own
	cluster, err := node.StartLocal(command.Context(), options)
	if err != nil {
		return err
	}
	defer cluster.Close()

	servers, console := strings.Join(cluster.Addresses(), ","), ""
	if url := cluster.Node(1).URL(); url != "" {
		console = "\n  console: " + url
	}
	fmt.Fprintf(command.OutOrStdout(), `A Klamm cluster of %d is ready.
  bootstrap.servers=%s%s
  data: %s (deleted when you press Ctrl-C)
Try:
  klamm topics --bootstrap-server %s --create --topic demo --partitions 3
`, options.Brokers, servers, console, options.Dir, cluster.Address(1))
	<-command.Context().Done()
	return nil
}
