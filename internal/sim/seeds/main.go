// Seeds runs the simulation on a range of seeds, on as many cores as GOMAXPROCS allows.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/sim"
)

const progressInterval = 30 * time.Second

func main() {
	first := flag.Uint64("first", 0, "the first seed")
	count := flag.Uint64("count", 1000, "how many seeds to run; of a single one the events are printed")
	if flag.Parse(); flag.NArg() > 0 || *count == 0 {
		fmt.Fprintln(os.Stderr, "seeds takes only -first and a -count above 0")
		os.Exit(2)
	}
	// A run keeps little alive, so the default would collect garbage many times a seed.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(int64(runtime.GOMAXPROCS(0)+1) * 32 << 20)

	t := tally{began: time.Now(), reportedAt: time.Now()}
	var taken atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= *count; n = taken.Add(1) {
				options := sim.Options{Seed: *first + n - 1}
				if *count == 1 {
					options.Trace = func(line string) { fmt.Println(line) }
				}
				t.add(sim.Run(options))
			}
		})
	}
	workers.Wait()
	fmt.Printf("%vdigest %016x\n", t.counts, t.digest)
	if t.report(); t.failed > 0 {
		fmt.Println("replay one with -first SEED -count 1")
		os.Exit(1)
	}
}

type tally struct {
	mu                sync.Mutex
	began, reportedAt time.Time
	seeds, failed     int
	counts            sim.Counts
	digest            uint64 // of all the runs, in any order
}

func (t *tally) add(result sim.Result, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seeds++
	t.counts.Add(result.Counts)
	t.digest += result.Digest
	if err != nil {
		t.failed++
		fmt.Println("FAILED", err)
	}
	if time.Since(t.reportedAt) >= progressInterval {
		t.report()
	}
}

func (t *tally) report() {
	t.reportedAt = time.Now()
	elapsed := t.reportedAt.Sub(t.began)
	fmt.Printf("%d seeds, %d failed, in %v: %.0f a second\n", t.seeds, t.failed, elapsed.Round(time.Second), float64(t.seeds)/elapsed.Seconds())
}
