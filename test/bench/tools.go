package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// The file that the console producers send.
const (
	fileLines      = 1_000_000
	filePartitions = 3
)

// kafkaToolFlags are those that Kafka's scripts give a tool.
var kafkaToolFlags = []string{"-Xmx256M", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-Dlog4j2.level=OFF"}

// contender is one program's way to do a task on a topic.
type contender struct {
	name    string
	command func(t *topic) *exec.Cmd
}

// measureTools times whole processes, from start to exit: Klamm's tools beside Kafka's and kcat, on each broker.
func measureTools(ctx context.Context, b *bench, clusters []*cluster) error {
	binary, err := rig.BuildKlamm(b.dir)
	if err != nil {
		return err
	}
	var lines bytes.Buffer
	for i := range fileLines {
		fmt.Fprintf(&lines, "%099d\n", i)
	}
	file := filepath.Join(b.dir, "lines")
	if err := os.WriteFile(file, lines.Bytes(), 0o600); err != nil {
		return err
	}
	for _, c := range clusters {
		common := func(t *topic, more ...string) []string {
			return append([]string{"--bootstrap-server", c.Node(1).Address, "--topic", t.name}, more...)
		}
		describers := []contender{
			{"Kafka's", func(t *topic) *exec.Cmd {
				return harness.Java(harness.Kafka44, kafkaToolFlags, "org.apache.kafka.tools.TopicCommand", common(t, "--describe")...)
			}},
			{"Klamm's", func(t *topic) *exec.Cmd {
				return exec.Command(binary, append([]string{"topics"}, common(t, "--describe")...)...)
			}},
		}
		producers := []contender{
			{"kcat", func(t *topic) *exec.Cmd { return exec.Command("kcat", "-P", "-b", c.Node(1).Address, "-t", t.name) }},
			{"Klamm's", func(t *topic) *exec.Cmd {
				return exec.Command(binary, append([]string{"console-producer"}, common(t)...)...)
			}},
		}
		if err := errors.Join(b.race(ctx, c, "describe a topic", describers, os.DevNull, 0), b.race(ctx, c, "send a million lines", producers, file, fileLines)); err != nil {
			return err
		}
	}
	return nil
}

// race lets two programs take turns, after a round that is not counted.
func (b *bench) race(ctx context.Context, c *cluster, task string, contenders []contender, input string, records int64) error {
	times := make([][]float64, len(contenders))
	for round := range b.rounds + 1 {
		for i, who := range contenders {
			elapsed, err := who.run(ctx, c, input, records)
			if err != nil {
				return fmt.Errorf("%s on %s: %w", who.name, c.name, err)
			}
			if round > 0 {
				times[i] = append(times[i], elapsed.Seconds()*1000)
			}
		}
	}
	theirs, theirText := spread("%.0f", times[0])
	ours, ourText := spread("%.0f", times[1])
	fmt.Printf("tools     %s  %s: %s %s ms, %s %s ms, ratio %.2f\n", c.name, task, contenders[0].name, theirText, contenders[1].name, ourText, theirs/ours)
	return nil
}

// run times one process on a new topic, and checks that it stored so many records.
func (who contender) run(ctx context.Context, c *cluster, input string, records int64) (time.Duration, error) {
	t, err := c.createTopic(ctx, filePartitions, nil)
	if err != nil {
		return 0, err
	}
	stdin, err := os.Open(input)
	if err != nil {
		return 0, err
	}
	defer stdin.Close()
	cmd := who.command(t)
	cmd.Stdin = stdin
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: %s", err, out)
	}
	elapsed := time.Since(start)
	return elapsed, errors.Join(t.verify(ctx, records+filePartitions), t.delete(ctx))
}
