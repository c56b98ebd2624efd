package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"
)

// workload is a steady load whose rate is measured.
type workload struct {
	name                  string
	nodes                 int
	connections, inFlight int
	// Each connection writes to one partition, in requests of one batch.
	partitions          int
	records, valueBytes int
	config              map[string]string
	// readers, if any, are what is measured, once the connections have written.
	readers int
	// isTransactional makes each connection a franz-go producer, and counts its transactions instead of records.
	isTransactional bool
}

var workloads = []workload{
	{name: "small", nodes: 1, connections: 32, inFlight: 1, partitions: 8, records: 1, valueBytes: 100},
	{name: "bulk", nodes: 1, connections: 4, inFlight: 5, partitions: 4, records: 128, valueBytes: 1024},
	{name: "fetch", nodes: 1, connections: 4, inFlight: 5, partitions: 4, records: 128, valueBytes: 1024, readers: 4},
	{name: "synced", nodes: 1, connections: 64, inFlight: 1, partitions: 1, records: 1, valueBytes: 100, config: map[string]string{"flush.messages": "1"}},
	{name: "txn", nodes: 1, connections: 16, partitions: 8, valueBytes: 100, isTransactional: true},
	{name: "small3", nodes: 3, connections: 48, inFlight: 5, partitions: 6, records: 1, valueBytes: 100},
	{name: "bulk3", nodes: 3, connections: 6, inFlight: 5, partitions: 6, records: 128, valueBytes: 1024},
}

// maxRoundBytes ends a round, over all replicas, before the kernel starts to throttle writers.
const maxRoundBytes = 1 << 30

// outcome is one round.
type outcome struct {
	records      int64
	elapsed, cpu time.Duration
	elections    int
}

// timer measures a run, which returns what it has counted.
type timer func(run func() (int64, error)) (outcome, error)

func (w workload) measure(ctx context.Context, b *bench, clusters []*cluster) error {
	for _, c := range clusters {
		// Only the JVM needs the time. Klamm gets one round, which fills the same caches.
		for warmed := time.Duration(0); warmed == 0 || c.name == "Kafka" && warmed < b.warm; {
			o, err := w.round(ctx, c, b.round)
			if err != nil {
				return err
			}
			warmed += o.elapsed
		}
	}
	outcomes := make([][]outcome, len(clusters))
	for range b.rounds {
		for i, c := range clusters {
			o, err := w.round(ctx, c, b.round)
			if err != nil {
				return err
			}
			outcomes[i] = append(outcomes[i], o)
		}
	}
	w.report(clusters, outcomes)
	return nil
}

func (w workload) report(clusters []*cluster, outcomes [][]outcome) {
	var medians []float64
	unit := "record"
	if w.isTransactional {
		unit = "transaction"
	}
	for i, c := range clusters {
		elections := 0
		for _, o := range outcomes[i] {
			elections += o.elections
		}
		rate, text, cost := summarize(outcomes[i])
		medians = append(medians, rate)
		fmt.Printf("%-9s %s  %s %ss/s, %.2f µs of CPU a %s, peak %d MiB, %d elections\n", w.name, c.name, text, unit, cost, unit, c.peakMiB(), elections)
	}
	if len(medians) == 2 {
		fmt.Printf("%-9s ratio  %.2f\n", w.name, medians[1]/medians[0])
	}
}

// summarize returns the median rate, a text of it with its range, and the median microseconds of CPU a record.
func summarize(outcomes []outcome) (rate float64, text string, cost float64) {
	var rates, costs []float64
	for _, o := range outcomes {
		rates = append(rates, float64(o.records)/o.elapsed.Seconds())
		costs = append(costs, o.cpu.Seconds()*1e6/float64(o.records))
	}
	rate, text = spread("%.0f", rates)
	cost, _ = spread("%f", costs)
	return rate, text, cost
}

// round runs the workload on a new topic, and reads back what was acknowledged.
func (w workload) round(ctx context.Context, c *cluster, limit time.Duration) (o outcome, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("on %s: %w", c.name, err)
		}
	}()
	t, err := c.createTopic(ctx, w.partitions, w.config)
	if err != nil {
		return o, err
	}
	electionsBefore, err := t.elections(ctx)
	if err != nil {
		return o, err
	}
	timed := func(run func() (int64, error)) (o outcome, err error) {
		if err := exec.Command("sync").Run(); err != nil { // no round pays for the writes of another
			return o, err
		}
		cpu, start := c.cpu(), time.Now()
		o.records, err = run()
		o.elapsed, o.cpu = time.Since(start), c.cpu()-cpu
		return o, err
	}
	if w.isTransactional {
		o, err = w.transactionRound(ctx, t, limit, timed)
	} else if o, err = timed(func() (int64, error) { return w.produce(ctx, t, limit) }); err == nil {
		err = t.verify(ctx, o.records+int64(w.partitions))
	}
	if err != nil {
		return o, err
	}
	if w.readers > 0 {
		if o, err = timed(func() (int64, error) { return w.consume(ctx, t, limit) }); err != nil {
			return o, err
		}
	}
	electionsAfter, err := t.elections(ctx)
	o.elections = electionsAfter - electionsBefore
	return o, errors.Join(err, t.delete(ctx))
}
