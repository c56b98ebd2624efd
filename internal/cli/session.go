package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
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

var errClosedPipe = errors.New("standard output is closed")

func isClosedPipe(err error) bool { return errors.Is(err, errClosedPipe) }

// standardOutput tells its own broken pipe, which is no failure, from a socket's.
type standardOutput struct{ io.Writer }

func (o standardOutput) Write(p []byte) (int, error) {
	const windowsBrokenPipe, windowsNoData = syscall.Errno(109), syscall.Errno(232)
	n, err := o.Writer.Write(p)
	if errors.Is(err, syscall.EPIPE) || runtime.GOOS == "windows" && (errors.Is(err, windowsBrokenPipe) || errors.Is(err, windowsNoData)) {
		err = errClosedPipe
	}
	return n, err
}

func (s *session) printf(format string, args ...any) { fmt.Fprintf(s.out, format, args...) }

// noticef writes one line to standard error. Any goroutine may call it.
func (s *session) noticef(format string, args ...any) {
	fmt.Fprintln(s.command.ErrOrStderr(), printable(fmt.Sprintf(format, args...)))
}

// printable escapes the characters that would break a line or steer a terminal.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// jsonFlag declares --json.
func jsonFlag(flags *pflag.FlagSet) { flags.Bool("json", false, "print the result as JSON") }

func (s *session) wantsJSON() bool {
	wanted, _ := s.command.Flags().GetBool("json")
	return wanted
}

func (s *session) printJSON(value any) error {
	encoder := json.NewEncoder(s.out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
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
	fmt.Fprintf(s.command.ErrOrStderr(), "%s [y/N] ", question)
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

// joinIDs writes ids with commas between them.
func joinIDs(ids []int32) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.Itoa(int(id))
	}
	return strings.Join(texts, ",")
}

// parseIDs reads the numbers, of brokers or partitions, between a text's separators. None may be repeated.
func parseIDs(text, separator string) ([]int32, error) {
	var ids []int32
	seen := map[int64]bool{}
	for item := range strings.SplitSeq(text, separator) {
		id, err := strconv.ParseInt(strings.TrimSpace(item), 10, 32)
		if err != nil || id < 0 {
			return nil, fmt.Errorf("%q is not a whole number from 0 up", item)
		}
		if seen[id] {
			return nil, fmt.Errorf("%d is listed twice in %q", id, text)
		}
		ids, seen[id] = append(ids, int32(id)), true
	}
	return ids, nil
}
