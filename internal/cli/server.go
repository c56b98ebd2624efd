package cli

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/node"
)

func serverCommand() *cobra.Command {
	var overrides []string
	command := &cobra.Command{
		Use:   "server [FILE]",
		Short: "Run a node: a broker, a controller, or both",
		Long: `Run a node until it is sent SIGTERM or Ctrl-C.

FILE is a Kafka server.properties. Without one, the node is a cluster of one on localhost:9092, with its
data in ./klamm-data. Variables such as KLAMM_LOG_DIRS win over the file, and --override over both.
Without FILE, the KAFKA_* variables of Kafka's container images count too.`,
		Example: `  klamm server
  klamm server server.properties --override num.partitions=6`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			sources := config.Sources{Environ: os.Environ(), Overrides: overrides}
			if len(args) == 1 {
				sources.File = args[0]
			}
			settings, err := config.Load(sources)
			if err != nil {
				return err
			}
			if err := formatAsImagesDo(settings); err != nil {
				return err
			}
			return runServer(command, settings, func() {})
		},
	}
	command.Flags().StringArrayVar(&overrides, "override", nil, "a setting, as `key=value`; may be repeated")
	return command
}

// runServer calls started once the node has its ports and directories.
func runServer(command *cobra.Command, settings *config.Node, started func()) (err error) {
	logger := node.NewLogger(settings, command.ErrOrStderr())
	defer func() {
		if err != nil && node.LogsJSON(settings) {
			logger.Error("the node has failed", "error", err)
		}
	}()
	fitIntoContainer()
	n, err := node.Start(node.Options{Config: settings, Logger: logger})
	if err != nil {
		return err
	}
	started()
	ctx := command.Context()
	if n.Ready(ctx) == nil {
		if node.LogsJSON(settings) {
			logReady(logger, settings, n)
		} else {
			announce(command.OutOrStdout(), settings, n)
		}
		select {
		case <-ctx.Done():
		case <-n.Done():
		}
	}
	return n.Stop()
}

func announce(out io.Writer, settings *config.Node, n *node.Node) {
	var text strings.Builder
	fmt.Fprintf(&text, "Klamm node %d is ready.\n", settings.ID)
	for _, listener := range n.Listeners() {
		fmt.Fprintf(&text, "  listening:  %s\n", listener)
	}
	if n.URL() != "" && settings.Static().String("http.console") != "off" {
		fmt.Fprintf(&text, "  console:    %s\n", n.URL())
	}
	if n.URL() != "" {
		fmt.Fprintf(&text, "  metrics:    %s/metrics\n", n.URL())
	}
	for _, path := range n.DataPaths() {
		if n.WasEmpty() { // or else a mistyped path looks like a restart
			path += " (new: no earlier data was found)"
		}
		fmt.Fprintf(&text, "  data:       %s\n", path)
	}
	if settings.IsBroker {
		fmt.Fprintf(&text, "  durability: %s\n", n.Durability())
	}
	fmt.Fprint(out, text.String())
}

func logReady(logger *slog.Logger, settings *config.Node, n *node.Node) {
	facts := []any{"listeners", n.Listeners(), "http", n.URL(), "data", n.DataPaths(), "isNew", n.WasEmpty()}
	if settings.IsBroker {
		facts = append(facts, "durability", n.Durability())
	}
	logger.Info("the node is ready", facts...)
}
