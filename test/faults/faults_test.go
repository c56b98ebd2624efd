//go:build linux

// Package faults does to real processes what only a real machine can.
package faults

import (
	"flag"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

var (
	faultCount     = flag.Int("faults", 16, "how many faults to make")
	failoverFaults = flag.Int("failover-faults", 2, "how many faults to make of pairs that also fail over")
	perRound       = flag.Int("round", 40, "the most faults for one cluster")
	firstSeed      = flag.Uint64("seed", 2, "the seed of the first round; each third seed has a pair of clusters")
	onlyFaults     = flag.String("only", "", "the kinds of fault to make, with commas between; by default all")
	keep           = flag.Bool("keep", false, "keep the history and the logs of rounds that pass too")
)

var buildDir string

var build = sync.OnceValues(func() (string, error) { return rig.BuildKlamm(buildDir) })

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "klamm-build-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// klamm returns the binary, which is built once.
func klamm(t *testing.T) string {
	t.Helper()
	binary, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

func TestNoFaultCausesAnAnomaly(t *testing.T) {
	p := plan{binary: klamm(t), seed: *firstSeed, kinds: faults, patience: rig.Patience}
	if *onlyFaults != "" {
		var err error
		if p.kinds, err = chooseFaults(strings.Split(*onlyFaults, ",")); err != nil {
			t.Fatal(err)
		}
	}
	// Even a short run has both a single cluster and a pair.
	playRounds(t, p, *faultCount, func(p *plan) { p.faults, p.isPair = min(p.faults, (*faultCount+1)/2), p.seed%3 == 0 })
}

func TestAPairAgreesAfterFailovers(t *testing.T) {
	// The harness would not know which scratch topic has survived.
	kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name == "topic made again" })
	p := plan{binary: klamm(t), seed: *firstSeed, kinds: append(kinds, failover), patience: rig.Patience, isPair: true, mayLoseRecords: true}
	playRounds(t, p, *failoverFaults, func(p *plan) { p.faults = min(p.faults, 10) })
}

// playRounds goes through the seeds from the plan's on, until it has made that many faults.
func playRounds(t *testing.T, p plan, count int, adjust func(*plan)) {
	began, made, done := time.Now(), tally{}, tally{}
	for ; made.sum() < count; p.seed++ {
		p.faults = min(*perRound, count-made.sum())
		adjust(&p)
		result, err := p.play()
		if err != nil {
			t.Fatal(err)
		}
		made.add(result.made)
		done.add(result.done)
		t.Logf("seed %d: %d faults, %d operations done, %d anomalies, after %v; the longest wait was %.1fs, for %s",
			p.seed, result.made.sum(), result.done.sum(), len(result.anomalies), time.Since(began).Round(time.Second), result.slowest.took.Seconds(), result.slowest.what)
		if found := result.anomalies; len(found) > 0 {
			t.Errorf("seed %d has anomalies, such as %q. Its history and logs are in %s", p.seed, found[:min(len(found), 3)], result.dir)
		} else if result.made.sum() < p.faults {
			t.Errorf("seed %d has made only %d faults of %d", p.seed, result.made.sum(), p.faults)
		}
		if result.made.sum() == 0 {
			break
		}
	}
	t.Logf("faults made: %v", made)
	t.Logf("operations done: %v", done)
}
