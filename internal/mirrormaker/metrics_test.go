package mirrormaker

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-io/klamm/internal/rig/golden"
)

// A release may add to testdata/metrics.txt, and take nothing away.
func TestTheMetricsAreThoseOfTheLastRelease(t *testing.T) {
	registry := prometheus.NewRegistry()
	if Run(t.Context(), Options{Metrics: registry}) == nil {
		t.Fatal("a mirror has run without clusters")
	}
	golden.Run(t, func(string) string { return golden.Metrics(registry) })
}
