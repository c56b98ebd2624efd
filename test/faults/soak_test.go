//go:build linux

package faults

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

var soakTime = flag.Duration("soak", 0, "how long to run churning clients, such as 30m; under 6m the nodes are still warming up")

const soakSamples = 90

// forgetful has a node drop within two minutes what it keeps for days by default.
var forgetful = map[string]string{
	"log.retention.check.interval.ms": "2000", "log.cleaner.backoff.ms": "2000", "log.cleaner.delete.retention.ms": "10000",
	"log.roll.ms": "20000", "log.scrub.interval.ms": "30000", "producer.id.expiration.ms": "20000",
	"transactional.id.expiration.ms": "20000", "transaction.remove.expired.transaction.cleanup.interval.ms": "5000",
	"offsets.retention.minutes": "1", "offsets.retention.check.interval.ms": "5000", "group.initial.rebalance.delay.ms": "0",
	"group.consumer.session.timeout.ms": "10000", "group.consumer.min.session.timeout.ms": "10000",
	"offsets.topic.num.partitions": "5", "transaction.state.log.num.partitions": "5", "auto.create.topics.enable": "false",
	"metadata.log.max.record.bytes.between.snapshots": "65536", "http.profiling": "true",
}

// gauge is something that a node must not use ever more of.
type gauge struct {
	name, metric string
	unit         float64
	slack        float64 // in units
}

const diskMetric = "the bytes in its directory"

var gauges = []gauge{
	{"live heap, MiB", "go_memstats_heap_alloc_bytes", 1 << 20, 1},
	{"resident, MiB", "process_resident_memory_bytes", 1 << 20, 8},
	{"descriptors", "process_open_fds", 1, 10},
	{"goroutines", "go_goroutines", 1, 10},
	{"disk, MiB", diskMetric, 1 << 20, 4},
}

// isFlat leaves the first third of the samples to warming up. The median of the last third may pass that of the
// middle one by a tenth, and the slack.
func isFlat(samples []float64, slack float64) (middle, last float64, ok bool) {
	median := func(part []float64) float64 { return slices.Sorted(slices.Values(part))[len(part)/2] }
	third := len(samples) / 3
	middle, last = median(samples[third:2*third]), median(samples[2*third:])
	return middle, last, last <= 1.1*middle+slack
}

func TestALeakIsNotFlat(t *testing.T) {
	for want, samples := range map[bool][]float64{true: {1, 20, 60, 100, 90, 100, 400, 100, 105}, false: {100, 110, 120, 130, 140, 150, 160, 170, 180}} {
		if _, _, ok := isFlat(samples, 1); ok != want {
			t.Errorf("%v is flat: %v", samples, ok)
		}
	}
}

func TestNothingGrowsInASoak(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("it takes -soak")
	}
	c := harness.LayOut(t, rig.Klamm(klamm(t)), rig.Combined(3, forgetful))
	for _, n := range c.Nodes {
		n.Properties["http.listener"] = harness.FreeAddress(t)
		t.Logf("node %d has its profiles at http://%s/debug/pprof/", n.ID, n.Properties["http.listener"])
	}
	if err := c.Start(rig.Context(t)); err != nil {
		t.Fatal(err)
	}
	stop := startChurn(t, c.Addrs())
	defer stop()

	samples := map[int]map[string][]float64{1: {}, 2: {}, 3: {}}
	ticker := time.NewTicker(*soakTime / soakSamples)
	defer ticker.Stop()
	for range soakSamples {
		<-ticker.C
		for _, n := range c.Nodes {
			values, err := measure(n)
			if err != nil {
				t.Fatalf("%v\n%s", err, n.Output())
			}
			for _, g := range gauges {
				value, ok := values[g.metric]
				if !ok {
					t.Fatalf("node %d has no %s", n.ID, g.metric)
				}
				samples[n.ID][g.name] = append(samples[n.ID][g.name], value/g.unit)
			}
		}
	}
	for _, g := range gauges {
		for _, n := range c.Nodes {
			middle, last, ok := isFlat(samples[n.ID][g.name], g.slack)
			t.Logf("%-15s node %d: %6.1f in the middle third, %6.1f in the last", g.name, n.ID, middle, last)
			if !ok {
				t.Errorf("node %d grows in %s: %.1f", n.ID, g.name, samples[n.ID][g.name])
			}
		}
	}
}

// measure returns a node's metrics just after two garbage collections, of which the second empties its pools.
func measure(n *rig.Process) (map[string]float64, error) {
	var page []byte
	for _, path := range []string{"/debug/pprof/heap?gc=1", "/debug/pprof/heap?gc=1", "/metrics"} {
		resp, err := http.Get("http://" + n.Properties["http.listener"] + path)
		if err != nil {
			return nil, err
		}
		page, err = io.ReadAll(resp.Body)
		if err = errors.Join(err, resp.Body.Close()); err != nil || resp.StatusCode != http.StatusOK {
			return nil, errors.Join(fmt.Errorf("%s of node %d: %s", path, n.ID, resp.Status), err)
		}
	}
	values := map[string]float64{}
	for line := range strings.Lines(string(page)) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			values[name] = value
		}
	}
	return values, filepath.WalkDir(n.DataDir(), func(_ string, entry fs.DirEntry, _ error) error {
		if entry == nil || entry.Name() == "reserve" {
			return nil
		}
		if info, err := entry.Info(); err == nil { // files come and go meanwhile
			values[diskMetric] += float64(info.Size())
		}
		return nil
	})
}
