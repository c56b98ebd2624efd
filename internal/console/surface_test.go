package console_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/mirrormaker"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/rig/golden"
)

// A release may add to testdata/surface.txt, and take nothing away. Each route in it is asked for.
func TestTheRoutesAndMetricsAreThoseOfTheLastRelease(t *testing.T) {
	c, web := start(t, 1, settings{"http.profiling": "true"})
	fill(t, c)
	mirror := prometheus.NewRegistry()
	if mirrormaker.Run(t.Context(), mirrormaker.Options{Metrics: mirror}) == nil {
		t.Fatal("a mirror has run without clusters")
	}
	golden.Run(t, func(script string) string {
		var text strings.Builder
		for line := range strings.Lines(script) {
			switch words := strings.Fields(line); {
			case strings.HasPrefix(line, "GET "):
				fmt.Fprintln(&text, "GET", words[1], statusOf(web.Get(words[1])))
			case strings.HasPrefix(line, "POST "):
				fmt.Fprintln(&text, "POST", words[1], statusOf(web.Post(words[1])))
			}
		}
		return text.String() + "\n" + metricsOf(c.Node(1).Metrics()) + "\n" + metricsOf(mirror)
	})
}

func statusOf(page rig.Page) any {
	if strings.Contains(page.Body, "The console has no page") {
		return "is missing"
	}
	return page.Status
}

var description = regexp.MustCompile(`fqName: "(klamm_\w+)".* constLabels: \{(.*)\}, variableLabels: \{(.*)\}\}`)

// metricsOf lists Klamm's own with their labels, also those that have no series yet.
func metricsOf(registry *prometheus.Registry) string {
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
