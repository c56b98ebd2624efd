package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/pflag"
)

// orDefault returns what a pointer points to, or fallback for nil.
func orDefault[T any](pointer *T, fallback T) T {
	if pointer == nil {
		return fallback
	}
	return *pointer
}

// object is JSON in the making.
type object = map[string]any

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

// printf prints a result. Its texts may be anybody's, so only the format can break a line or steer a terminal.
func (s *session) printf(format string, args ...any) {
	safe := slices.Clone(args)
	for i, arg := range args {
		switch text := arg.(type) {
		case string:
			safe[i] = printable(text)
		case error:
			safe[i] = printable(text.Error())
		}
	}
	fmt.Fprintf(s.out, format, safe...)
}

// notice writes one line to standard error. Any goroutine may call it.
func (s *session) notice(text string) { fmt.Fprintln(s.command.ErrOrStderr(), printable(text)) }

func (s *session) noticef(format string, args ...any) { s.notice(fmt.Sprintf(format, args...)) }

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

func (s *session) wantsJSON() bool { return s.has("json") }

func (s *session) printJSON(value any) error {
	encoder := json.NewEncoder(s.out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
