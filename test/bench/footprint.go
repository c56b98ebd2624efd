package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/rig"
)

// measureFootprint takes a new node through its life, on each broker in turn.
func measureFootprint(ctx context.Context, b *bench, _ []*cluster) error {
	titles := [...]string{"start, ms", "idle, MiB", "writes after kill -9, ms"}
	taken := make([][len(titles)][]float64, len(b.programs))
	for range b.rounds {
		for i, program := range b.programs {
			life, err := b.live(ctx, program)
			if err != nil {
				return fmt.Errorf("on %s: %w", program.Name, err)
			}
			for f, figure := range life {
				taken[i][f] = append(taken[i][f], figure)
			}
		}
	}
	for f, title := range titles {
		first, _ := spread("%f", taken[0][f])
		for i, program := range b.programs {
			median, text := spread("%.0f", taken[i][f])
			fmt.Printf("footprint   %-9s %5.1f×  %s: %s\n", program.Name, first/median, title, text)
		}
	}
	return nil
}

// live times from the launch of a process until it names itself to a client, which leaves Kafka's format step out.
// The node then holds a topic and idles, and is killed right after a round of small writes.
func (b *bench) live(ctx context.Context, program rig.Program) (life [3]float64, err error) {
	const idling = 3 * time.Second
	dir := filepath.Join(b.dir, "fresh")
	defer os.RemoveAll(dir)
	c, err := newCluster(program, dir, 1)
	if err != nil {
		return life, err
	}
	defer c.Close()
	node := c.Node(1)
	var t *topic
	var idleMiB int
	var written outcome
	seconds, err := timed(
		node.Prepare,
		func() error { return c.Start(ctx) },
		func() (err error) { t, err = c.createTopic(ctx, small.partitions, nil); return err },
		func() error { time.Sleep(idling); idleMiB = c.residentMiB(); return nil },
		func() (err error) { written, err = small.writeRound(ctx, t, time.Second); return err },
		func() error { node.Kill(); return errors.Join(c.Start(ctx), t.writeEach(ctx, node, small.partitions)) })
	if err != nil {
		return life, err
	}
	return [...]float64{seconds[1] * 1e3, float64(idleMiB), seconds[5] * 1e3}, t.verify(ctx, written.records+2*int64(small.partitions))
}

// measureKlammtest times what klammtest.NewCluster does.
func measureKlammtest(ctx context.Context, b *bench, _ []*cluster) error {
	for _, brokers := range []int{1, 3} {
		var milliseconds []float64
		for range 4 * b.rounds {
			dir, err := os.MkdirTemp(b.dir, "local-")
			if err != nil {
				return err
			}
			start := time.Now()
			c, err := node.StartLocal(ctx, node.LocalOptions{Brokers: brokers, Dir: dir, Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				return err
			}
			milliseconds = append(milliseconds, time.Since(start).Seconds()*1000)
			c.Close()
		}
		_, text := spread("%.0f", milliseconds)
		fmt.Printf("klammtest Klamm  %s ms until a cluster of %d is ready\n", text, brokers)
	}
	return nil
}
