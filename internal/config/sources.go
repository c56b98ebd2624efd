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
	Environ   []string          // as from os.Environ; KLAMM_LOG_DIRS sets log.dirs
	Overrides []string          // key=value
}

// given is one key's text and where it was written.
type given struct {
	text   string
	origin string // "server.properties:12", "KLAMM_NODE_ID", "--override"
}

const environPrefix = "KLAMM_"

// environKey follows Kafka's container images: _ is a dot, __ an underscore and ___ a dash.
var environKey = strings.NewReplacer("___", "-", "__", "_", "_", ".")

func (s Sources) read() (map[string]given, error) {
	all := map[string]given{}
	if s.File != "" {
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
	for _, variable := range s.Environ {
		name, text, _ := strings.Cut(variable, "=")
		if rest, ok := strings.CutPrefix(name, environPrefix); ok && isSettingVariable(rest, text) {
			all[environKey.Replace(strings.ToLower(rest))] = given{text, name}
		}
	}
	for _, override := range s.Overrides {
		key, text, ok := strings.Cut(override, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return nil, fmt.Errorf("--override %q: expected key=value", override)
		}
		all[key] = given{text, "--override"}
	}
	return all, nil
}

// isSettingVariable leaves out the variable of the command-line tools, and those that Kubernetes sets in
// every container for a service named klamm.
func isSettingVariable(name, text string) bool {
	fromKubernetes := strings.HasPrefix(name, "SERVICE_") || strings.HasPrefix(name, "PORT_") ||
		name == "PORT" && strings.HasPrefix(text, "tcp://")
	return name != "BOOTSTRAP_SERVER" && !fromKubernetes
}
