package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/rig/golden"
)

func TestAClosedPipeOrAnInterruptionHidesNoOtherFailure(t *testing.T) {
	err := errors.Join(errors.Join(errors.New("not stored"), errClosedPipe), fmt.Errorf("flushing: %w", context.Canceled))
	if got := failuresOf(err); !slices.Equal(got, []string{"not stored", "interrupted"}) {
		t.Errorf("got %q", got)
	}
	if got := failuresOf(errors.Join(errClosedPipe)); got != nil {
		t.Errorf("a closed pipe alone gives %q", got)
	}
}

func TestAnErrorWithTwoCausesKeepsItsOwnWords(t *testing.T) {
	err := fmt.Errorf("data directory d has failed: %w%.0w", errors.New("no such file"), errors.New("KAFKA_STORAGE_ERROR"))
	if got := failuresOf(errors.Join(err)); !slices.Equal(got, []string{"data directory d has failed: no such file"}) {
		t.Errorf("got %q", got)
	}
}

// A release may add to testdata/commands.txt. It may take nothing away, and change no default.
func TestTheCommandsAndFlagsAreThoseOfTheLastRelease(t *testing.T) {
	golden.Run(t, func(string) string {
		var text strings.Builder
		describe(&text, rootCommand())
		return text.String()
	})
}

func describe(text *strings.Builder, command *cobra.Command) {
	if command.Hidden {
		return
	}
	command.DisableFlagsInUseLine = true
	fmt.Fprint(text, command.UseLine())
	if script, ok := command.Annotations[scriptNote]; ok {
		fmt.Fprintf(text, " (%s)", script)
	}
	fmt.Fprintln(text)
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if hasNote(flag, refusedNote) {
			return
		}
		words := slices.Concat([]string{flag.Name}, flag.Annotations[spellingsNote], strings.Fields(flag.Shorthand))
		fmt.Fprintf(text, "  --%s %s", strings.Join(words, "|"), flag.Value.Type())
		if !slices.Contains([]string{"", "0", "false", "[]"}, flag.DefValue) {
			fmt.Fprintf(text, " =%s", flag.DefValue)
		}
		if flag.NoOptDefVal != "" && !isSwitch(flag) {
			fmt.Fprintf(text, " alone=%s", flag.NoOptDefVal)
		}
		fmt.Fprintln(text)
	})
	for _, sub := range command.Commands() {
		describe(text, sub)
	}
}
