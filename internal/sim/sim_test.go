package sim

import "testing"

func TestNothingIsLostAndProgressResumes(t *testing.T) {
	t.Parallel()
	seeds := uint64(300)
	if testing.Short() {
		seeds = 20
	}
	var total Counts
	for seed := range seeds {
		result, err := Run(Options{Seed: seed})
		if err != nil {
			t.Errorf("%v\nreplay it: go run ./internal/sim/seeds -first %d -count 1", err, seed)
		}
		total.Add(result.Counts)
	}
	t.Logf("%d seeds:\n%v", seeds, total)
	for sighting, n := range total {
		if n == 0 && !testing.Short() {
			t.Errorf("the seeds no longer reach any %v", Sighting(sighting))
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	t.Parallel()
	seeds := uint64(40)
	if testing.Short() {
		seeds = 5
	}
	digests := map[uint64]bool{}
	for seed := range seeds {
		once, _ := Run(Options{Seed: seed})
		again, _ := Run(Options{Seed: seed, Trace: func(string) {}})
		if once != again || digests[once.Digest] {
			t.Fatalf("seed %d gave %+v, then %+v", seed, once, again)
		}
		digests[once.Digest] = true
	}
}

func TestEachBrokenRuleIsCaught(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes hundreds of seeds")
	}
	t.Parallel()
	for _, sabotage := range Sabotages {
		t.Run(string(sabotage), func(t *testing.T) {
			for seed := range uint64(1000) {
				if _, err := Run(Options{Seed: seed, Sabotage: sabotage}); err != nil {
					t.Log(err)
					return
				}
			}
			t.Error("no check failed")
		})
	}
}
