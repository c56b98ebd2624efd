package sim

import (
	"flag"
	"testing"
)

var (
	seeds = flag.Uint64("seeds", 200, "how many seeds to run")
	first = flag.Uint64("seed", 0, "the first seed; with -seeds 1 its events are printed")
)

func TestNothingCommittedIsLostAndProgressResumes(t *testing.T) {
	count := *seeds
	if testing.Short() {
		count = 10
	}
	var total Result
	for seed := *first; seed < *first+count; seed++ {
		options := Options{Seed: seed}
		if count == 1 {
			options.Trace = func(line string) { t.Log(line) }
		}
		result, err := Run(options)
		if err != nil {
			t.Errorf("%v\nreplay it: go test ./internal/sim -run Nothing -seeds 1 -seed %d", err, seed)
		}
		total.Committed, total.Elections = total.Committed+result.Committed, total.Elections+result.Elections
	}
	t.Logf("%d seeds: %d records committed through %d leader epochs", count, total.Committed, total.Elections)
	if count > 1 && total.Elections < int(count) {
		t.Error("the faults hardly moved a leader")
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	digests := map[uint64]bool{}
	for seed := range uint64(5) {
		once, _ := Run(Options{Seed: seed})
		again, _ := Run(Options{Seed: seed})
		if once != again || digests[once.Digest] {
			t.Fatalf("seed %d gave %+v, then %+v", seed, once, again)
		}
		digests[once.Digest] = true
	}
}

func TestEachBrokenRuleIsCaught(t *testing.T) {
	for _, sabotage := range []Sabotage{TruncateToHighWatermark, SkipDivergenceCheck, CommitAlone, ClaimCleanStop, ClaimUnsynced} {
		t.Run(string(sabotage), func(t *testing.T) {
			for seed := range uint64(300) {
				if _, err := Run(Options{Seed: seed, Sabotage: sabotage}); err != nil {
					t.Log(err)
					return
				}
			}
			t.Error("no check failed")
		})
	}
}
