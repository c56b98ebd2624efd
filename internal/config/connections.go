package config

import (
	"math"
	"strconv"
	"strings"
)

var hostCounts = bounds{"host:count pairs", func(v value) bool {
	_, ok := parseHostCounts(v.text)
	return ok
}}

// parseHostCounts takes an IPv6 address with or without brackets.
func parseHostCounts(text string) (counts map[string]int, ok bool) {
	counts = map[string]int{}
	for _, pair := range splitList(text) {
		colon := strings.LastIndexByte(pair, ':')
		count, err := strconv.ParseInt(strings.TrimSpace(pair[colon+1:]), 10, 32)
		if colon < 1 || err != nil || count < 0 {
			return nil, false
		}
		counts[strings.Trim(pair[:colon], " []")] = int(count)
	}
	return counts, true
}

// ConnectionOverrides returns max.connections.per.ip.overrides, by host.
func (v *Values) ConnectionOverrides() map[string]int {
	counts, _ := parseHostCounts(v.String("max.connections.per.ip.overrides"))
	return counts
}

// isListenerLimit reports whether a listener may have a limit of that name, which holds beside the broker's.
func isListenerLimit(name string) bool {
	return name == "max.connections" || name == "max.connection.creation.rate"
}

// ListenerLimit returns a listener's own max.connections or max.connection.creation.rate.
func (v *Values) ListenerLimit(listener, name string) int {
	for _, l := range v.layers {
		if found, ok := l.values[ListenerKey(listener, "", name)]; ok {
			return int(found.integer)
		}
	}
	return math.MaxInt32
}
