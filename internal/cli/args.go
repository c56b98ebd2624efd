package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/config"
)

// The annotations of a flag that carry the habits of Kafka's parser.
const (
	spellingsNote  = "spellings"  // its other names
	severalNote    = "several"    // it takes every word up to the next flag
	refusedNote    = "refused"    // why it cannot work here
	repeatableNote = "repeatable" // it may be given again, though it is no list
	commonNote     = "common"     // it goes with every action
	negatableNote  = "negatable"  // it is a switch whose =false says more than its absence
	emptyNote      = "empty"      // its value may be empty
)

// alsoSpelled gives a flag the other names that Kafka has had for it.
func alsoSpelled(flags *pflag.FlagSet, name string, others ...string) {
	flag := flags.Lookup(name)
	flag.Usage += " (also --" + strings.Join(others, ", --") + ")"
	annotate(flag, spellingsNote, others...)
}

// takesSeveral lets a flag take several words, as in --producer-props a=1 b=2.
func takesSeveral(flags *pflag.FlagSet, name string) { annotate(flags.Lookup(name), severalNote) }

// valueOptional lets a string flag stand without a value, and then mean bare, which is not empty.
func valueOptional(flags *pflag.FlagSet, name, bare string) { flags.Lookup(name).NoOptDefVal = bare }

// mayBeEmpty exempts flags from the rule that keeps a shell's unset variable from meaning "all".
func mayBeEmpty(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		annotate(flags.Lookup(name), emptyNote)
	}
}

// refuse declares a flag of Kafka's that cannot work here, so that it is refused with a reason.
func refuse(flags *pflag.FlagSet, name, reason string) {
	if flags.Lookup(name) == nil {
		flags.Bool(name, false, "")
	}
	flags.Lookup(name).Hidden = true
	annotate(flags.Lookup(name), refusedNote, reason)
}

func annotate(flag *pflag.Flag, note string, values ...string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[note] = append(flag.Annotations[note], values...)
}

func hasNote(flag *pflag.Flag, note string) bool {
	_, ok := flag.Annotations[note]
	return ok
}

var errEmptyArgument = errors.New("an argument is empty")

// standardArgs rewrites a command line from what Kafka's parser takes to what cobra's does: every flag becomes
// --name or --name=value.
func standardArgs(root *cobra.Command, args []string) (standard []string, err error) {
	command, given := root, map[*pflag.Flag]string{}
	for len(args) > 0 {
		word := args[0]
		if word == "--" && slices.Contains(args, "") {
			return nil, errEmptyArgument
		}
		if word == "--" || command == root && (word == "help" || word == "completion" || strings.HasPrefix(word, cobra.ShellCompRequestCmd)) {
			return append(standard, args...), nil
		}
		if args = args[1:]; word == "" {
			return nil, errEmptyArgument
		} else if !looksLikeFlag(word) {
			if command.HasSubCommands() {
				if command, err = subcommand(command, word); err != nil {
					return nil, err
				}
			}
			standard = append(standard, word)
			continue
		}
		name, value, attached := strings.Cut(strings.TrimLeft(word, "-"), "=")
		flag, err := findFlag(command, name)
		if err != nil {
			return nil, err
		}
		values := []string{value}
		if !attached {
			n := countValues(flag, args)
			if n == 0 && flag.NoOptDefVal == "" {
				return nil, fmt.Errorf("--%s needs a value", name)
			}
			if values, args = args[:n], args[n:]; n == 0 {
				values = []string{flag.NoOptDefVal}
			}
		}
		for _, value := range values {
			if value, err = standardValue(flag, value); err != nil {
				return nil, fmt.Errorf("--%s %w", name, err)
			}
			if earlier, ok := given[flag]; ok && earlier != value && !isRepeatable(flag) {
				return nil, fmt.Errorf("--%s is given twice, as %q and as %q", name, earlier, value)
			}
			// Tools ask only whether a switch was given.
			if given[flag] = value; !isSwitch(flag) || value == "true" || hasNote(flag, negatableNote) {
				standard = append(standard, "--"+flag.Name+"="+value)
			}
		}
	}
	return standard, nil
}

func standardValue(flag *pflag.Flag, value string) (string, error) {
	if isSwitch(flag) {
		isOn, err := strconv.ParseBool(value)
		if err != nil {
			return "", fmt.Errorf("takes true or false, or no value, not %q", value)
		}
		return strconv.FormatBool(isOn), nil
	}
	if value == "" && !hasNote(flag, emptyNote) {
		return "", errors.New("is empty")
	}
	return value, nil
}

func looksLikeFlag(word string) bool {
	name := strings.TrimLeft(word, "-")
	return name != word && name != "" && (name[0] < '0' || name[0] > '9')
}

func isSwitch(flag *pflag.Flag) bool { return strings.HasPrefix(flag.Value.Type(), "bool") }

func isRepeatable(flag *pflag.Flag) bool {
	_, ok := flag.Value.(pflag.SliceValue)
	return ok || hasNote(flag, repeatableNote)
}

// countValues returns how many of the words after a flag are its values.
func countValues(flag *pflag.Flag, words []string) int {
	n := slices.IndexFunc(words, looksLikeFlag)
	if n < 0 {
		n = len(words)
	}
	switch {
	case isSwitch(flag):
		return 0
	case hasNote(flag, severalNote):
		return n
	case flag.NoOptDefVal == "" && len(words) > 0 && !strings.HasPrefix(words[0], "--"):
		return 1 // a name may begin with a dash
	}
	return min(n, 1)
}

func subcommand(parent *cobra.Command, name string) (*cobra.Command, error) {
	var names []string
	for _, command := range parent.Commands() {
		if command.Name() == name || command.HasAlias(name) {
			if reason := command.Annotations[refusedNote]; reason != "" {
				return nil, fmt.Errorf("%s cannot work here: %s", name, reason)
			}
			return command, nil
		}
		names = append(names, command.Name())
	}
	if nearest, ok := config.Nearest(name, names); ok {
		return nil, fmt.Errorf("unknown command %q; did you mean %s?", name, nearest)
	}
	return nil, fmt.Errorf("unknown command %q; see %s --help", name, parent.CommandPath())
}

func findFlag(command *cobra.Command, name string) (found *pflag.Flag, err error) {
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		spellings := append([]string{flag.Name}, flag.Annotations[spellingsNote]...)
		if names = append(names, spellings...); slices.Contains(spellings, name) || name != "" && name == flag.Shorthand {
			found = flag
		}
	})
	if found != nil {
		if reason := found.Annotations[refusedNote]; reason != nil {
			return nil, fmt.Errorf("--%s cannot work here: %s", name, reason[0])
		}
		return found, nil
	}
	if nearest, ok := config.Nearest(name, names); ok {
		return nil, fmt.Errorf("unknown flag --%s; did you mean --%s?", name, nearest)
	}
	return nil, fmt.Errorf("unknown flag --%s; see %s --help", name, command.CommandPath())
}
