package cli

import (
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/node"
)

func recoverCommand() *cobra.Command {
	var backupPath string
	sources := config.Sources{Environ: os.Environ()}
	command := &cobra.Command{
		Use:   "recover [FILE]",
		Short: "Make a stopped controller the only voter, once a majority is gone for good",
		Long: `Make a stopped controller the only voter of a new quorum. Run it on that controller's machine, with the FILE
that it starts from. The metadata is the controller's own copy, or a backup.

The lost controllers must never start again with their old metadata. Changes that only they held are lost.`,
		Example: "  klamm cluster recover server.properties --from-backup metadata.backup",
		Args:    cobra.MaximumNArgs(1),
	}
	command.Flags().StringVar(&backupPath, "from-backup", "", "a `file` of klamm cluster backup")
	command.Flags().StringArrayVar(&sources.Overrides, "override", nil, "a setting, as `key=value`; may be repeated")
	command.RunE = tool(func(s *session) error {
		sources.File = s.command.Flags().Arg(0)
		settings, err := config.Load(sources)
		if err != nil {
			return err
		}
		var backup []byte
		if s.has("from-backup") {
			if backup, err = os.ReadFile(backupPath); err != nil {
				return err
			} else if _, err := cluster.ReadBackup(backup); err != nil {
				return fmt.Errorf("%s: %w", backupPath, err)
			}
		}
		if err := s.confirm(fmt.Sprintf("Make controller %d the only voter? No other may start again with its old metadata.", settings.ID)); err != nil {
			return err
		}
		image, kept, err := node.Recover(settings, backup, slog.New(slog.NewTextHandler(s.command.ErrOrStderr(), nil)))
		if err != nil {
			return err
		}
		if s.printf("Controller %d is the only voter, with %s.\n", settings.ID, describeImage(image)); kept != "" {
			s.printf("What it held before is kept in %s.\n", kept)
		}
		s.printf("Start it, restart every broker, and then follow klamm cluster status.\n")
		s.printf("Partitions wait for all their replicas, so for each broker that will not return: klamm cluster unregister --id ID\n")
		return nil
	})
	return command
}
