package main

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// outcome is one round.
type outcome struct {
	records      int64
	elapsed, cpu time.Duration
	p50, p99     time.Duration // 0 unless the round measures latency
}

// timed measures a run, which returns what it has counted.
func (c *cluster) timed(run func() (int64, error)) (o outcome, err error) {
	unix.Sync() // no round pays for the writes of another
	cpu, start := c.cpu(), time.Now()
	o.records, err = run()
	o.elapsed, o.cpu = time.Since(start), c.cpu()-cpu
	return o, err
}

// round measures once, for no longer than the limit.
type round func(limit time.Duration) (outcome, error)

// entrant is one side of a comparison.
type entrant struct {
	name    string
	cluster *cluster
	round   round
}

// compare warms the entrants up, lets them take turns, and prints a line for each. It returns how many times as good
// as the first each one is.
func (b *bench) compare(title, unit string, entrants ...entrant) (ratios []float64, err error) {
	for _, e := range entrants {
		e.cluster.resetPeak()
		// Only the JVM needs the time. The others get one round, which fills the same caches.
		for warmed := time.Duration(0); warmed == 0 || e.cluster.name == "Kafka" && warmed < b.warm; {
			o, err := e.round(b.round)
			if err != nil {
				return nil, fmt.Errorf("on %s: %w", e.name, err)
			}
			warmed += o.elapsed
		}
	}
	outcomes := make([][]outcome, len(entrants))
	for round := range b.rounds {
		for turn := range entrants {
			i := (round + turn) % len(entrants) // so that none always follows the same one
			e := entrants[i]
			o, err := e.round(b.round)
			if err != nil {
				return nil, fmt.Errorf("on %s: %w", e.name, err)
			}
			outcomes[i] = append(outcomes[i], o)
		}
	}
	var first, firstCost float64
	for i, e := range entrants {
		merit, text, cost := summarize(outcomes[i])
		text += " " + unit + "s/s"
		if outcomes[i][0].p99 > 0 {
			p99, p99Text := spread("%.3f", figures(outcomes[i], func(o outcome) float64 { return o.p99.Seconds() * 1e3 }))
			p50, _ := spread("%f", figures(outcomes[i], func(o outcome) float64 { return o.p50.Seconds() * 1e3 }))
			merit, text = 1/p99, fmt.Sprintf("p99 %s ms, p50 %.3f ms", p99Text, p50)
		}
		if i == 0 {
			first, firstCost = merit, cost
		}
		ratios = append(ratios, merit/first)
		fmt.Printf("%-11s %-9s %5.2f×  %s, %.3g µs of CPU a %s (%.2f×), peak %d MiB\n",
			title, e.name, merit/first, text, cost, unit, cost/firstCost, e.cluster.peakMiB())
	}
	return ratios, nil
}

func figures(outcomes []outcome, of func(outcome) float64) (all []float64) {
	for _, o := range outcomes {
		all = append(all, of(o))
	}
	return all
}

// summarize returns the median rate, a text of it with its range, and the median microseconds of CPU a record.
func summarize(outcomes []outcome) (rate float64, text string, cost float64) {
	rate, text = spread("%.0f", figures(outcomes, func(o outcome) float64 { return float64(o.records) / o.elapsed.Seconds() }))
	cost, _ = spread("%f", figures(outcomes, func(o outcome) float64 { return o.cpu.Seconds() * 1e6 / float64(o.records) }))
	return rate, text, cost
}

// spread returns the median of some figures, and a text of it with their range.
func spread(format string, figures []float64) (median float64, text string) {
	sorted := slices.Sorted(slices.Values(figures))
	median = (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	return median, fmt.Sprintf(format+" ("+format+" to "+format+")", median, sorted[0], sorted[len(sorted)-1])
}

// timed runs steps in turn, and returns the seconds that each took.
func timed(steps ...func() error) (seconds []float64, err error) {
	for _, step := range steps {
		start := time.Now()
		if err := step(); err != nil {
			return nil, err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	return seconds, nil
}
