// Package client turns the properties of a Kafka client, from a file and from a command line, into a connected
// franz-go client, and says in one line why a cluster cannot be reached.
package client

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/config"
)

// Property is one setting, with where it was given.
type Property struct {
	Key, Value string
	Origin     string // a file and line, or a flag
	FromFile   bool
}

// Errorf returns an error that begins with the property's origin and key. It leaves out the value, which may be secret.
func (p Property) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", p.Origin, p.Key, fmt.Errorf(format, args...))
}

// Properties are settings in the order given. Of those with one key, the last counts. Changing a copy leaves the
// original as it was.
type Properties []Property

// Read returns the entries of a .properties file, if one is named, and then the key=value pairs given to a flag.
func Read(file, flag string, pairs []string) (Properties, error) {
	var properties Properties
	if file != "" {
		entries, err := config.ReadProperties(file)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			properties = append(properties, Property{e.Key, e.Value, fmt.Sprintf("%s:%d", file, e.Line), true})
		}
	}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("%s %q is not of the form key=value", flag, pair)
		}
		properties.Set(strings.TrimSpace(key), value, flag)
	}
	return properties, nil
}

// Lookup returns the property that counts for a key.
func (ps Properties) Lookup(key string) (Property, bool) {
	for _, p := range slices.Backward(ps) {
		if p.Key == key {
			return p, true
		}
	}
	return Property{}, false
}

// Get returns a key's value, or "".
func (ps Properties) Get(key string) string {
	p, _ := ps.Lookup(key)
	return p.Value
}

// Set gives a key a value that wins over the earlier ones.
func (ps *Properties) Set(key, value, origin string) {
	*ps = slices.Concat(*ps, Properties{{Key: key, Value: value, Origin: origin}})
}

// SetDefault gives a key a value that loses to any other.
func (ps *Properties) SetDefault(key, value string) {
	*ps = slices.Concat(Properties{{Key: key, Value: value, Origin: "the default"}}, *ps)
}

// Unknown describes a property that is none of the known ones, with the nearest of them.
func Unknown(p Property, known []string) error {
	if nearest, ok := config.Nearest(p.Key, known); ok {
		return fmt.Errorf("%s: unknown property %q; did you mean %s?", p.Origin, p.Key, nearest)
	}
	return fmt.Errorf("%s: unknown property %q", p.Origin, p.Key)
}
