package main

import (
	"fmt"
	"os"
	"strings"
)

// chart is each workload's result as a multiple of Kafka's.
type chart []bar

type bar struct {
	workload     string
	klamm, limit float64 // the limit's is 0 where it was not run
}

func (c *chart) add(workload string, entrants []entrant, ratios []float64) {
	if len(ratios) < 2 || entrants[0].name != "Kafka" {
		return
	}
	added := bar{workload: workload, klamm: ratios[1]}
	if len(ratios) > 2 {
		added.limit = ratios[2]
	}
	*c = append(*c, added)
}

func (c chart) write(file string) error {
	const left, width, top, rowHeight = 80, 500, 46, 26
	most := 1.0
	for _, b := range c {
		most = max(most, b.klamm, b.limit)
	}
	x := func(ratio float64) float64 { return left + ratio/most*width }
	bottom := top + rowHeight*len(c)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="640" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="18">Times as fast as Kafka. Bars are Klamm, and black marks the limit.</text>
`, bottom+8, left)
	for i, b := range c {
		y := top + i*rowHeight
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="18" fill="#5b9bd5"/><text x="%.0f" y="%d">%.1f</text>`,
			left-8, y+14, b.workload, left, y, x(b.klamm)-left, x(max(b.klamm, b.limit))+8, y+14, b.klamm)
		if b.limit > 0 {
			fmt.Fprintf(&svg, `<rect x="%.0f" y="%d" width="2" height="22"/>`, x(b.limit)-1, y-2)
		}
		svg.WriteString("\n")
	}
	fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#b33" stroke-dasharray="4 3"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#b33">Kafka</text>
</svg>
`, x(1), top-6, bottom, top-10)
	return os.WriteFile(file, []byte(svg.String()), 0o644)
}
