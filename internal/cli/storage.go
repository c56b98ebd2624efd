package cli

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

func storageCommand() *cobra.Command {
	const ofKafka = "it prints a table of Apache Kafka's releases; see what a cluster supports with klamm features describe"
	randomUUID := &cobra.Command{
		Use: "random-uuid", Short: "Print a new cluster id", Example: "  klamm storage random-uuid", Args: cobra.NoArgs,
		RunE: tool(func(s *session) error {
			s.printf("%s\n", protocol.NewUUID())
			return nil
		}),
	}
	return toolWithCommands("storage", "Show a node's data directories, or choose a new cluster's id",
		storageInfoCommand(), formatCommand(), randomUUID, refusedCommand("version-mapping", ofKafka), refusedCommand("feature-dependencies", ofKafka))
}

type dataDir struct {
	path string
	logdirs.Description
}

// onDataDirs gives a command the directories of the node that --config describes.
func onDataDirs(command *cobra.Command, run func(*session, *config.Node, []dataDir) error) *cobra.Command {
	file := command.Flags().StringP("config", "c", "", "the node's server.properties `file`")
	command.Args, command.RunE = cobra.NoArgs, tool(func(s *session) error {
		if err := s.require("config"); err != nil {
			return err
		}
		settings, err := config.Load(config.Sources{File: *file, Environ: os.Environ()})
		if err != nil {
			return err
		}
		dirs, err := describeDataDirs(settings)
		if err != nil {
			return err
		}
		return run(s, settings, dirs)
	})
	return command
}

func describeDataDirs(settings *config.Node) (dirs []dataDir, err error) {
	for _, path := range node.DataDirs(settings) {
		described, err := logdirs.Describe(vfs.OS(), path, settings.ID)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, dataDir{path, described})
	}
	return dirs, nil
}

func storageInfoCommand() *cobra.Command {
	command := onDataDirs(&cobra.Command{
		Use: "info", Short: "Show whose the directories are; exit with 1 if one is neither formatted nor used", Example: "  klamm storage info -c server.properties",
	}, storageInfo)
	jsonFlag(command.Flags())
	return command
}

// clusterID returns the id that clients were first shown, or "" for a directory that is new.
func (d dataDir) clusterID() string {
	if d.PublicID == "" && !d.ClusterID.IsZero() {
		return d.ClusterID.String()
	}
	return d.PublicID
}

func storageInfo(s *session, _ *config.Node, dirs []dataDir) (err error) {
	found, objects := []dataDir{}, []object{}
	for _, d := range dirs {
		if d.clusterID() == "" {
			err = fmt.Errorf("%s is not formatted, and no node has used it; one can start on it all the same", d.path)
			continue
		}
		found = append(found, d)
		objects = append(objects, object{"path": d.path, "clusterId": d.clusterID(), "directoryId": d.ID.String(), "nodeId": d.NodeID})
	}
	if s.wantsJSON() {
		return cmp.Or(s.printJSON(objects), err)
	}
	if len(found) == 0 {
		return err
	}
	if len(found) == 1 {
		s.printf("Found log directory:\n")
	} else {
		s.printf("Found log directories:\n")
	}
	for _, d := range found {
		s.printf("  %s\n", d.path)
	}
	first, directory := found[0], ""
	if !first.ID.IsZero() {
		directory = "directory.id=" + first.ID.String() + ", "
	}
	s.printf("\nFound metadata: {cluster.id=%s, %snode.id=%d, version=1}\n\n", first.clusterID(), directory, first.NodeID)
	return err
}
