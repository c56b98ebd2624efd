package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/klamm-io/klamm/internal/client"
)

// session is one run of a tool. Results go to out, and everything else to standard error.
type session struct {
	ctx     context.Context // ends on Ctrl-C
	command *cobra.Command
	out     *bufio.Writer // keeps its first error, which the run returns
	clients []*client.Client
}

// tool makes a command's RunE.
func tool(run func(*session) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		signal.Ignore(syscall.SIGPIPE) // so that a consumer can still commit and leave
		s := &session{ctx: command.Context(), command: command, out: bufio.NewWriterSize(standardOutput{command.OutOrStdout()}, 64<<10)}
		err := run(s)
		err = cmp.Or(err, s.out.Flush())
		for _, c := range s.clients {
			c.Close()
		}
		return err
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// watched reports whether a person sees the notices as they come.
func (s *session) watched() bool { return isTerminal(s.command.ErrOrStderr()) }

// confirm asks a person at a terminal, and returns an error unless the answer is yes. A script is not asked.
func (s *session) confirm(question string) error {
	if !isTerminal(s.command.InOrStdin()) {
		return nil
	}
	fmt.Fprintf(s.command.ErrOrStderr(), "%s [y/N] ", printable(question))
	answers := make(chan string, 1)
	go func() { // a read of the terminal cannot be interrupted; the process ends it
		line, _ := bufio.NewReader(s.command.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-s.ctx.Done():
		return s.ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed, so nothing was changed")
		}
		return nil
	}
}

// has reports whether a flag was given.
func (s *session) has(flag string) bool { return s.command.Flags().Changed(flag) }

// atMostOne returns which of some flags was given, or "", and an error if several were.
func (s *session) atMostOne(flags ...string) (string, error) {
	given := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return !s.has(flag) })
	if len(given) > 1 {
		return "", fmt.Errorf("--%s does not go with --%s", given[1], given[0])
	}
	return strings.Join(given, ""), nil
}

// oneOf returns which of some flags was given, and an error unless exactly one was.
func (s *session) oneOf(flags ...string) (string, error) {
	given, err := s.atMostOne(flags...)
	if given == "" && err == nil {
		err = fmt.Errorf("give one of --%s; see %s --help", strings.Join(flags, ", --"), s.command.CommandPath())
	}
	return given, err
}

// require returns an error unless all these flags were given.
func (s *session) require(flags ...string) error {
	for _, flag := range flags {
		if !s.has(flag) {
			return fmt.Errorf("--%s is required; see %s --help", flag, s.command.CommandPath())
		}
	}
	return nil
}

func (s *session) stringFlag(name string) string {
	value, _ := s.command.Flags().GetString(name)
	return value
}

func (s *session) listFlag(name string) (values []string) {
	all, _ := s.command.Flags().GetStringArray(name)
	for _, value := range all {
		values = append(values, strings.TrimSpace(value))
	}
	return values
}
