// Package cli is the klamm command: one file for each of its commands. But for those that run a node, they reach a
// cluster only as a client does, so they work on Apache Kafka too.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// kafkaTools are the commands that also go by the names of Kafka's scripts.
func kafkaTools() []*cobra.Command {
	return []*cobra.Command{
		topicsCommand(), consoleProducerCommand(), consoleConsumerCommand(), consumerGroupsCommand(), getOffsetsCommand(),
		deleteRecordsCommand(), leaderElectionCommand(), logDirsCommand(), brokerAPIVersionsCommand(), configsCommand(), aclsCommand(),
		reassignPartitionsCommand(), transactionsCommand(), producerPerfCommand(), consumerPerfCommand(), dumpLogCommand(),
		clusterCommand(), metadataQuorumCommand(), featuresCommand(), storageCommand(),
		kafkaServer.startCommand("Run a node from a server.properties", "server.properties"), kafkaServer.stopCommand(),
		zooKeeperServer.startCommand("Run a controller from a zookeeper.properties", "zookeeper.properties"), zooKeeperServer.stopCommand(),
		mirrorMakerCommand(),
	}
}

// scriptNote annotates a tool with its scriptName.
const scriptNote = "script"

// scriptName returns the name of Kafka's script for a tool, less its extension.
func scriptName(tool *cobra.Command) string {
	if strings.HasPrefix(tool.Name(), "zookeeper-") {
		return tool.Name()
	}
	return "kafka-" + tool.Name()
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "klamm",
		Short: "An event streaming platform that speaks Apache Kafka's protocol",
		Example: `  klamm server
  echo hello | klamm console-producer --topic greetings
  klamm console-consumer --topic greetings --from-beginning`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.DisableSuggestions = true // they take several lines
	root.AddCommand(serverCommand(), devCommand(), installToolsCommand(), linkCommand(), versionCommand())
	for _, tool := range kafkaTools() {
		tool.Version = root.Version
		tool.Annotations = map[string]string{scriptNote: scriptName(tool)}
		root.AddCommand(tool)
	}
	return root
}

// Main runs the command that args name, by the first of them or else by the second, and returns the exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	root := rootCommand()
	program, args := filepath.Base(args[0]), args[1:]
	for _, tool := range root.Commands() {
		if script, ok := tool.Annotations[scriptNote]; ok && script == strings.TrimSuffix(program, filepath.Ext(program)) {
			args = slices.Insert(args, 0, tool.Name())
		}
	}
	args, err := standardArgs(root, args)
	if err == nil {
		root.SetArgs(args)
		err = root.ExecuteContext(ctx)
	}
	failures := failuresOf(err)
	for _, failure := range slices.Compact(failures) {
		fmt.Fprintln(os.Stderr, "klamm:", printable(failure))
	}
	return min(len(failures), 1)
}

// failuresOf returns a line for each of some joined errors. A closed pipe or an interruption hides none of the others.
func failuresOf(err error) (lines []string) {
	switch joined, hasParts := err.(interface{ Unwrap() []error }); {
	case hasParts && err.Error() == errors.Join(joined.Unwrap()...).Error(): // others have words of their own
		for _, part := range joined.Unwrap() {
			lines = append(lines, failuresOf(part)...)
		}
	case err == nil, isClosedPipe(err):
	case errors.Is(err, context.Canceled):
		lines = []string{"interrupted"}
	default:
		lines = strings.Split(strings.TrimSuffix(err.Error(), "\n"), "\n")
	}
	return lines
}
