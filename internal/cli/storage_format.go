package cli

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/vfs"
)

func formatCommand() *cobra.Command {
	command := onDataDirs(&cobra.Command{
		Use: "format", Short: "Choose a new cluster's id and its first users",
		Long: `Choose the id that a new cluster shows its clients, and its first SCRAM users. A node starts without this step too.
Give every controller the same users. It removes nothing, and to repeat it with the same id is no error.`,
		Example: "  klamm storage format -t $(klamm storage random-uuid) -c server.properties",
	}, format)
	flags := command.Flags()
	flags.StringP("cluster-id", "t", "", "the cluster's `id`")
	flags.BoolP("ignore-formatted", "g", false, "pass over the directories that have another id")
	flags.BoolP("standalone", "s", false, "has no effect")
	flags.BoolP("no-initial-controllers", "N", false, "has no effect")
	flags.StringP("initial-controllers", "I", "", "has no effect")
	flags.StringP("release-version", "r", "", "has no effect")
	flags.StringArrayP("feature", "f", nil, "has no effect")
	flags.StringArrayP("add-scram", "S", nil, "a first `user`, as in SCRAM-SHA-512=[name=admin,password=SECRET]; may be repeated")
	return command
}

func checkClusterID(source, id string) error {
	if id == "" || len(id) > 255 || strings.ContainsFunc(id, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }) {
		return fmt.Errorf("%s must be one word of up to 255 bytes, such as klamm storage random-uuid prints, not %.40q", source, id)
	}
	return nil
}

// formatAsImagesDo gives new directories the cluster id of a container's variables, and refuses those of another.
func formatAsImagesDo(settings *config.Node) error {
	id := settings.FormatWith
	if id == "" {
		return nil
	}
	if err := checkClusterID("CLUSTER_ID", id); err != nil {
		return err
	}
	dirs, err := describeDataDirs(settings)
	if err != nil {
		return err
	}
	for _, d := range dirs {
		if has := d.clusterID(); has != "" && has != id {
			return fmt.Errorf("CLUSTER_ID is %s, but %s belongs to cluster %s; correct or unset the variable", id, d.path, has)
		}
	}
	for _, d := range dirs {
		if d.clusterID() == "" {
			if err := logdirs.Format(vfs.OS(), d.path, id); err != nil {
				return err
			}
		}
	}
	return nil
}

func format(s *session, settings *config.Node, dirs []dataDir) error {
	id := s.stringFlag("cluster-id")
	if err := checkClusterID("--cluster-id", id); err != nil {
		return err
	}
	const voters = "the voters that found a cluster are those of controller.quorum.voters, or else of controller.quorum.bootstrap.servers"
	const levels = "a new cluster has every feature at its highest level; change them with klamm features"
	for _, idle := range [][2]string{
		{"standalone", voters}, {"no-initial-controllers", voters}, {"initial-controllers", voters}, {"release-version", levels}, {"feature", levels},
	} {
		if s.has(idle[0]) {
			s.noticef("--%s has no effect: %s", idle[0], idle[1])
		}
	}
	users, err := parseFirstUsers(s.listFlag("add-scram"))
	if err != nil {
		return err
	}
	var fresh []string
	for _, d := range dirs {
		switch has := d.clusterID(); {
		case has == "":
			fresh = append(fresh, d.path)
		case has == id:
		case s.has("ignore-formatted"):
			s.noticef("%s keeps its cluster id, %s", d.path, has)
		default:
			return fmt.Errorf("%s is already formatted, for cluster %s; give --ignore-formatted to pass over it", d.path, has)
		}
	}
	if len(fresh) == 0 {
		s.printf("All of the log directories are already formatted.\n")
	}
	for _, path := range fresh {
		if err := logdirs.Format(vfs.OS(), path, id); err != nil {
			return err
		}
		s.printf("Formatting %s with cluster id %s.\n", path, id)
	}
	switch {
	case len(users) == 0:
	case !settings.IsController:
		s.noticef("--add-scram has no effect on a node that is not a controller: brokers learn the users from the controllers")
	case slices.ContainsFunc(dirs, func(d dataDir) bool { return !d.ClusterID.IsZero() }):
		s.noticef("--add-scram has no effect, since the cluster exists: add users with klamm configs")
	default:
		return node.StoreUsers(vfs.OS(), settings, users)
	}
	return nil
}
