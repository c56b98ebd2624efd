package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/rig/golden"
)

// A release may add to testdata/surface.txt, and take nothing away. Each route in it is asked for.
func TestTheRoutesAndMetricsAreThoseOfTheLastRelease(t *testing.T) {
	c, web := start(t, 1, settings{"http.profiling": "true"})
	fill(t, c)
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
		return text.String() + "\n" + golden.Metrics(c.Node(1).Metrics())
	})
}

func statusOf(page rig.Page) any {
	if strings.Contains(page.Body, "The console has no page") {
		return "is missing"
	}
	return page.Status
}
