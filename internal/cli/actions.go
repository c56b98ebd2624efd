package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// action is one thing that a tool does, chosen by a flag such as --list.
type action struct {
	name, help string
	needs      string // the flags that it must have, between spaces
	takes      string // those that it may have, beside the common ones
	run        func(*session) error
}

// chooseAction declares the actions' flags. What it returns runs the one chosen, and refuses any flag that would
// have no effect on it.
func chooseAction(flags *pflag.FlagSet, actions ...action) func(*session) error {
	var names []string
	for _, a := range actions {
		flags.Bool(a.name, false, a.help)
		names = append(names, a.name)
	}
	return func(s *session) error {
		name, err := s.oneOf(names...)
		if err != nil {
			return err
		}
		a := actions[slices.Index(names, name)]
		for needed := range strings.FieldsSeq(a.needs) {
			if !s.has(needed) {
				return fmt.Errorf("--%s needs --%s", name, needed)
			}
		}
		allowed := strings.Fields(name + " " + a.needs + " " + a.takes)
		flags.Visit(func(flag *pflag.Flag) {
			if !slices.Contains(allowed, flag.Name) && !hasNote(flag, commonNote) {
				err = fmt.Errorf("--%s does not go with --%s", flag.Name, name)
			}
		})
		if err != nil {
			return err
		}
		return a.run(s)
	}
}
