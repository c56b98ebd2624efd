package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"
)

func installToolsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "install-tools DIR",
		Short: "Put Kafka's script names into a directory, as links to this program",
		Long: `Put Kafka's script names, with and without .sh, into a directory as links to this program.
Nothing is changed if one of the names is taken by something other than a link, unless --force is given.`,
		Example: `  klamm install-tools ~/.local/bin
  kafka-topics.sh --list`,
		Args: cobra.ExactArgs(1),
	}
	force := command.Flags().Bool("force", false, "replace files that have these names")
	command.RunE = tool(func(s *session) error {
		dir := command.Flags().Arg(0)
		self, err := os.Executable()
		if err != nil {
			return err
		}
		extensions, link := []string{"", ".sh"}, os.Symlink
		if runtime.GOOS == "windows" { // where a symbolic link takes a privilege
			extensions, link = []string{".exe"}, os.Link
		}
		var paths []string
		for _, tool := range kafkaTools() {
			for _, extension := range extensions {
				path := filepath.Join(dir, scriptName(tool)+extension)
				if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink == 0 && !*force {
					return fmt.Errorf("%s exists and is not a link; choose another directory, or give --force to replace it", path)
				}
				paths = append(paths, path)
			}
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		for _, path := range paths {
			if err := link(self, path+".new"); err != nil {
				return err
			}
			if err := os.Rename(path+".new", path); err != nil {
				return err
			}
		}
		s.printf("Made %d links to %s in %s.\n", len(paths), self, dir)
		return nil
	})
	return command
}
