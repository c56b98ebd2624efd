package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print this program's version, and the commit that it was built from", Example: "  klamm version", Args: cobra.NoArgs,
		RunE: tool(func(s *session) error {
			s.printf("klamm version %s\n", version())
			return nil
		}),
	}
}

// version tells what the go command has stamped: nothing of the commit under `go run` or -buildvcs=false.
func version() string {
	release, commit := "(devel)", "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		release = cmp.Or(info.Main.Version, release)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				commit = setting.Value
			}
		}
	}
	return fmt.Sprintf("%s (commit %s, %s, %s/%s)", release, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
