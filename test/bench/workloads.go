package main

import (
	"context"
	"fmt"
	"time"
)

// workload is a steady load whose rate, or latency, is measured.
type workload struct {
	name                  string
	nodes                 int
	connections, inFlight int
	// A request has one batch for one partition, or if isKeyed one for each.
	partitions          int
	isKeyed             bool
	records, valueBytes int
	// isEvents makes each batch an eventBatch.
	isEvents bool
	config   map[string]string
	// readers, if any, are what is measured, once the connections have written.
	readers int
	// perSecond, if set, is the rate of records whose latency is measured.
	perSecond int
	// isTransactional makes each connection a franz-go producer, and counts its transactions instead of records.
	isTransactional bool
}

var (
	small = workload{name: "small", nodes: 1, connections: 32, inFlight: 1, partitions: 8, records: 1, valueBytes: 100}
	bulk  = workload{name: "bulk", nodes: 1, connections: 4, inFlight: 5, partitions: 4, records: 128, valueBytes: 1024}

	workloads = []workload{
		small,
		{name: "keyed", nodes: 1, connections: 8, inFlight: 5, partitions: 64, isKeyed: true, records: 4, valueBytes: 256},
		{name: "zstd", nodes: 1, connections: 4, inFlight: 5, partitions: 4, isEvents: true},
		bulk,
		{name: "fetch", nodes: 1, connections: 4, inFlight: 5, partitions: 4, records: 128, valueBytes: 1024, readers: 4},
		{name: "synced", nodes: 1, connections: 64, inFlight: 1, partitions: 1, records: 1, valueBytes: 100, config: map[string]string{"flush.messages": "1"}},
		{name: "latency", nodes: 1, partitions: 1, records: 1, valueBytes: 100, perSecond: 1000},
		{name: "txn", nodes: 1, connections: 16, partitions: 8, valueBytes: 100, isTransactional: true},
		{name: "small3", nodes: 3, connections: 48, inFlight: 5, partitions: 6, records: 1, valueBytes: 100},
		{name: "bulk3", nodes: 3, connections: 6, inFlight: 5, partitions: 6, records: 128, valueBytes: 1024},
		{name: "latency3", nodes: 3, partitions: 1, records: 1, valueBytes: 100, perSecond: 1000},
	}
)

func (w workload) measure(ctx context.Context, b *bench, clusters []*cluster) (err error) {
	unit := "record"
	if w.isTransactional {
		unit = "transaction"
	}
	if b.limit != nil && w.nodes == 1 && !w.isTransactional {
		clusters = append(clusters[:len(clusters):len(clusters)], b.limit)
	}
	var entrants []entrant
	for _, c := range clusters {
		entrants = append(entrants, entrant{c.name, c, func(limit time.Duration) (outcome, error) { return w.round(ctx, c, limit) }})
	}
	ratios, err := b.compare(w.name, unit, entrants...)
	b.chart.add(w.name, entrants, ratios)
	for _, c := range clusters {
		if err == nil && b.profileDir != "" && c.name == "Klamm" {
			err = w.profile(ctx, b, c)
		}
	}
	return err
}

// round runs the workload on a new topic, and reads back what was acknowledged.
func (w workload) round(ctx context.Context, c *cluster, limit time.Duration) (o outcome, err error) {
	t, err := c.createTopic(ctx, w.partitions, w.config)
	if err != nil {
		return o, err
	}
	electionsBefore, err := t.elections(ctx)
	if err != nil {
		return o, err
	}
	switch {
	case w.isTransactional:
		o, err = w.transactionRound(ctx, t, limit)
	case w.perSecond > 0:
		o, err = w.latencyRound(ctx, t, limit)
	default:
		if o, err = w.writeRound(ctx, t, limit); err == nil {
			err = t.verify(ctx, o.records+int64(w.partitions))
		}
	}
	if err == nil && w.readers > 0 {
		o, err = c.timed(func() (int64, error) { return w.consume(ctx, t, limit) })
	}
	if err != nil {
		return o, err
	}
	if electionsAfter, err := t.elections(ctx); err != nil {
		return o, err
	} else if electionsAfter != electionsBefore {
		fmt.Printf("%-11s %s held an election during a round\n", w.name, c.name)
	}
	return o, t.delete(ctx)
}

func (w workload) writeRound(ctx context.Context, t *topic, limit time.Duration) (outcome, error) {
	p, err := w.connect(ctx, t)
	if err != nil {
		return outcome{}, err
	}
	defer p.close()
	return t.timed(func() (int64, error) { return p.write(ctx, limit) })
}
