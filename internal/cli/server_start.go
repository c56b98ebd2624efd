package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/config"
)

// serverKind is what one pair of start and stop commands deals with.
type serverKind struct {
	prefix string // of its commands' names
	noun   string
	load   func(config.Sources) (*config.Node, error)
}

var (
	kafkaServer     = serverKind{"", "kafka", config.Load}
	zooKeeperServer = serverKind{"zookeeper-", "zookeeper", config.LoadZooKeeper}
)

func (k serverKind) startCommand(short, file string) *cobra.Command {
	name := k.prefix + "server-start"
	command := &cobra.Command{
		Use: name + " [-daemon] FILE", Short: short,
		Long: short + `. It runs until it is sent SIGTERM or Ctrl-C, or until ` + k.prefix + `server-stop.

With -daemon it runs in the background, and logs to $LOG_DIR, or else ./logs. The command returns once the
node has its ports and directories, or with the reason why it could not start.`,
		Example: fmt.Sprintf("  klamm %s %s\n  klamm %[1]s -daemon %[2]s --override broker.session.timeout.ms=9000", name, file),
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("give one file, such as %s", file)
			}
			return nil
		},
	}
	overrides := command.Flags().StringArray("override", nil, "a setting, as `key=value`; may be repeated")
	isDaemon := command.Flags().Bool("daemon", false, "run in the background")
	command.RunE = func(command *cobra.Command, args []string) error {
		settings, err := k.load(config.Sources{File: args[0], Environ: os.Environ(), Overrides: *overrides})
		if err != nil {
			return err
		}
		if *isDaemon {
			line := []string{name}
			for _, override := range *overrides {
				line = append(line, "--override="+override)
			}
			return k.startDaemon(command, settings, append(line, "--", args[0]))
		}
		withdraw := func() {}
		defer func() { withdraw() }()
		return runServer(command, settings, func() {
			if withdraw, err = enlist(k, settings); err != nil {
				fmt.Fprintf(command.ErrOrStderr(), "%sserver-stop will not find this node: %v\n", k.prefix, err)
			}
		})
	}
	return command
}

// startDaemon runs this program again with args, and waits until that has enlisted or ended. It cannot wait for the
// node to be ready: a script starts a quorum's members one after another.
func (k serverKind) startDaemon(command *cobra.Command, settings *config.Node, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if _, err := runningDir(); err != nil {
		return err
	}
	logDir := os.Getenv("LOG_DIR")
	if logDir == "" {
		logDir = "logs"
	}
	if err := os.MkdirAll(logDir, 0o755); err != nil {
		return fmt.Errorf("%w; name another directory for the log in LOG_DIR", err)
	}
	log, err := os.OpenFile(filepath.Join(logDir, fmt.Sprintf("%s-%d.log", k.noun, settings.ID)), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return fmt.Errorf("%w; name another directory for the log in LOG_DIR", err)
	}
	defer log.Close()
	start, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	daemon := &exec.Cmd{Path: self, Args: append([]string{"klamm"}, args...), Stdout: log, Stderr: log, SysProcAttr: detached()}
	if err := daemon.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- daemon.Wait() }()
	for {
		select {
		case err := <-ended:
			return explainEnd(log, start, err)
		case <-command.Context().Done():
			return errors.Join(command.Context().Err(), terminate(daemon.Process))
		case <-time.After(5 * time.Millisecond):
		}
		nodes, err := runningNodes()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(nodes, func(n runningNode) bool { return n.PID == daemon.Process.Pid }) {
			for _, warning := range settings.Warnings {
				fmt.Fprintln(command.ErrOrStderr(), printable(warning))
			}
			fmt.Fprintf(command.ErrOrStderr(), "Node %d runs as process %d, and logs to %s.\n", settings.ID, daemon.Process.Pid, log.Name())
			return nil
		}
	}
}

// explainEnd returns the error that a daemon wrote to its log after an offset.
func explainEnd(log *os.File, start int64, status error) error {
	written, _ := io.ReadAll(io.NewSectionReader(log, start, 1<<20))
	for line := range strings.Lines(string(written)) {
		if cause, ok := strings.CutPrefix(line, "klamm: "); ok {
			return errors.New(strings.TrimSpace(cause))
		}
	}
	return errors.Join(fmt.Errorf("the node ended as it started; see %s", log.Name()), status)
}
