package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Sources is where a node's settings come from. They are read in the order File, Settings, Environ, Overrides,
// and the last value of a key wins.
type Sources struct {
	File      string            // a .properties file, or ""
	Settings  map[string]string // for a node that runs inside another program
	Environ   []string          // as from os.Environ; KLAMM_LOG_DIRS sets log.dirs, and without a File so does KAFKA_LOG_DIRS
	Overrides []string          // key=value
}

// given is one key's text and where it was written.
type given struct {
	text   string
	origin string // "server.properties:12", "KLAMM_NODE_ID", "--override"
}

func (s Sources) read() (map[string]given, error) {
	all := map[string]given{}
	if s.File == "" {
		readImageVariables(all, s.Environ) // beside a file they are not meant: Kafka's own scripts do not read them
	} else {
		properties, err := ReadProperties(s.File)
		if err != nil {
			return nil, err
		}
		for _, p := range properties {
			all[p.Key] = given{p.Value, fmt.Sprintf("%s:%d", s.File, p.Line)}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.Settings)) {
		all[key] = given{s.Settings[key], "settings"}
	}
	readVariables(all, s.Environ, "KLAMM_")
	for _, override := range s.Overrides {
		key, text, ok := strings.Cut(override, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return nil, fmt.Errorf("--override %q: expected key=value", override)
		}
		all[key] = given{text, "--override"}
	}
	return all, nil
}
