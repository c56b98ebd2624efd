// Command bench measures Klamm beside Apache Kafka 4.4, in one run and from the same properties. It needs Linux,
// test/install, and a machine with nothing else to do. docs/performance.md gives the method and the figures.
//
//	go run ./bench [-rounds N] [-warm D] [-round D] [-only klamm|kafka] [-chart FILE] [-profile DIR] [NAME...]
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// kafkaFlags are those of Kafka's own start script.
var kafkaFlags = []string{"-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"}

// bench is one run.
type bench struct {
	rounds      int
	warm, round time.Duration
	names       []string
	programs    []rig.Program
	dir         string
	profileDir  string
	limit       *cluster // nil if only Kafka is measured
	chart       chart
}

// measurement is a part of the benchmark that can be run by name.
type measurement struct {
	name  string
	nodes int // the size of the clusters that it needs; 0 for none
	run   func(ctx context.Context, b *bench, clusters []*cluster) error
}

func measurements() (all []measurement) {
	for _, w := range workloads {
		all = append(all, measurement{w.name, w.nodes, w.measure})
	}
	return append(all,
		measurement{"footprint", 0, measureFootprint},
		measurement{"watched", 0, measureWatched},
		measurement{"growth", 0, measureGrowth},
		measurement{"clients", 1, measureClients},
		measurement{"tools", 1, measureTools},
		measurement{"settle", 1, measureSettle},
		measurement{"mirror", 1, measureMirror},
		measurement{"failover", 3, measureFailover},
		measurement{"cut", 3, measureCut},
		measurement{"takeover", 3, measureTakeover},
		measurement{"klammtest", 0, measureKlammtest},
		measurement{"partitions", 0, measurePartitions},
		measurement{"failover30k", 0, measureWideFailover},
		measurement{"recovery", 0, measureRecovery},
		measurement{"compact", 0, measureCompaction},
		measurement{"distance", 0, measureDistance},
		measurement{"switchover", 0, measureSwitchover},
	)
}

func main() {
	b := &bench{}
	flag.IntVar(&b.rounds, "rounds", 5, "measured rounds of each workload on each broker")
	flag.DurationVar(&b.warm, "warm", 20*time.Second, "how long Kafka runs a workload before it is measured")
	flag.DurationVar(&b.round, "round", 3*time.Second, "the longest that a round lasts")
	only := flag.String("only", "", "leave the other broker out: klamm, which keeps the limit, or kafka")
	flag.StringVar(&b.profileDir, "profile", "", "a directory for Klamm's CPU and mutex profiles under each workload")
	chartFile := flag.String("chart", "", "a file for an SVG chart of the workloads' ratios")
	flag.Parse()
	b.names = flag.Args()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := b.run(ctx, *only)
	if err == nil && *chartFile != "" {
		err = b.chart.write(*chartFile)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, only string) (err error) {
	chosen, err := b.choose()
	if err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "klamm-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.findPrograms(only); err != nil {
		return err
	}
	if only != "kafka" {
		if b.limit, err = b.startLimit(ctx); err != nil {
			return err
		}
		defer b.limit.Close()
	}
	for _, nodes := range []int{1, 3, 0} {
		group := slices.DeleteFunc(slices.Clone(chosen), func(m measurement) bool { return m.nodes != nodes })
		if err := b.runOn(ctx, nodes, group); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) choose() ([]measurement, error) {
	var known []string
	for _, m := range measurements() {
		known = append(known, m.name)
	}
	for _, name := range b.names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("nothing is named %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	if b.rounds < 1 {
		return nil, fmt.Errorf("-rounds must be at least 1, not %d", b.rounds)
	}
	return slices.DeleteFunc(measurements(), func(m measurement) bool { return len(b.names) > 0 && !slices.Contains(b.names, m.name) }), nil
}

func (b *bench) findPrograms(only string) error {
	if only != "" && only != "klamm" && only != "kafka" {
		return fmt.Errorf("-only takes klamm or kafka, not %q", only)
	}
	if only != "klamm" {
		if err := harness.Require("kafka-" + harness.Kafka44); err != nil {
			return err
		}
		b.programs = append(b.programs, harness.Kafka(kafkaFlags))
	}
	if only != "kafka" {
		binary, err := rig.BuildKlamm(b.dir)
		if err != nil {
			return err
		}
		b.programs = append(b.programs, rig.Klamm(binary))
	}
	return nil
}

func (b *bench) startLimit(ctx context.Context) (*cluster, error) {
	binary := filepath.Join(b.dir, "limit")
	if out, err := exec.Command("go", "build", "-o", binary, "github.com/klamm-io/klamm/test/bench/limit").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the limit: %w\n%s", err, out)
	}
	program := rig.Program{Name: "The limit", Server: func(file string) *exec.Cmd { return exec.Command(binary, file) }}
	return startCluster(ctx, program, filepath.Join(b.dir, "limit1"), 1)
}

// runOn starts a cluster of each broker, and takes the measurements on them.
func (b *bench) runOn(ctx context.Context, nodes int, group []measurement) error {
	var clusters []*cluster
	for _, program := range b.programs {
		if nodes == 0 || len(group) == 0 {
			break
		}
		c, err := startCluster(ctx, program, filepath.Join(b.dir, fmt.Sprint(program.Name, nodes)), nodes)
		if err != nil {
			return err
		}
		defer c.Close()
		clusters = append(clusters, c)
	}
	for _, m := range group {
		if err := m.run(ctx, b, clusters); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return nil
}
