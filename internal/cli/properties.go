package cli

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/client"
)

// separator reads a property in which \t, \n and \r, as a shell passes them, stand for those characters.
func separator(r *client.Reader, key, fallback string) []byte {
	return []byte(strings.NewReplacer(`\t`, "\t", `\n`, "\n", `\r`, "\r").Replace(r.Raw(key, fallback)))
}

// checkRead returns a reader's error, or one for a property of the command line that it was not asked for. Such a
// property in a file is only noticed.
func (s *session) checkRead(r *client.Reader) error {
	for _, p := range r.Unread() {
		if !p.FromFile {
			return errors.Join(r.Err(), client.Unknown(p, r.Asked()))
		}
		s.noticef("%v (ignored)", client.Unknown(p, r.Asked()))
	}
	return r.Err()
}

// propertyFlag is a flag that stands for a client property.
type propertyFlag struct{ flag, key string }

func declarePropertyFlags(flags *pflag.FlagSet, declared []propertyFlag) {
	for _, p := range declared {
		flags.String(p.flag, "", "sets the client property "+p.key)
	}
}

// propertiesWith returns the client's properties, with those of the given flags last.
func (s *session) propertiesWith(declared []propertyFlag) (client.Properties, error) {
	properties, err := s.properties()
	for _, p := range declared {
		if s.has(p.flag) {
			properties.Set(p.key, s.stringFlag(p.flag), "--"+p.flag)
		}
	}
	return properties, err
}
