package golden

import (
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

var description = regexp.MustCompile(`fqName: "(klamm_\w+)".* constLabels: \{(.*)\}, variableLabels: \{(.*)\}\}`)

// Metrics lists Klamm's own metrics with their labels, also those that have no series yet.
func Metrics(registry *prometheus.Registry) string {
	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		registry.Describe(descs)
	}()
	var lines []string
	for desc := range descs {
		if parts := description.FindStringSubmatch(desc.String()); parts != nil {
			lines = append(lines, strings.Join(strings.Fields(strings.Join(parts[1:], " ")), " ")+"\n")
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
