package sim

import (
	"strings"
	"testing"
)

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
	// Seeds whose plan gives a broken rule little chance to matter are passed over.
	always := func(plan) bool { return true }
	ambushes := func(p plan) bool { return p.ambushOdds > 0 }
	transacts := func(p plan) bool { return p.transactional > 0 }
	sendsOffsets := func(p plan) bool { return transacts(p) && p.members > 0 }
	hasLateMarkers := func(p plan) bool { return transacts(p) && p.transactionVersions[0] == 2 && p.delayOdds == 20 }
	for sabotage, c := range map[Sabotage]struct {
		anomaly string
		suits   func(plan) bool
	}{
		TruncateToHighWatermark: {"lost write", always},
		SkipDivergenceCheck:     {"replica divergence", ambushes},
		CommitAlone:             {"lost write", always},
		ClaimCleanStop:          {"lost write", ambushes},
		ClaimUnsynced:           {"lost write", func(p plan) bool { return p.isSynced }},
		SkipSequenceCheck:       {"order", func(p plan) bool { return p.idempotent > 0 }},
		AcknowledgeRetryAtOnce:  {"lost write", func(p plan) bool { return p.idempotent > 0 }},
		SkipVerification:        {"zombie", transacts},
		SkipMarkerCheck:         {"aborted read", hasLateMarkers},
		AbortUnasked:            {"torn transaction", transacts},
		ReplyBeforeCommit:       {"lost write", always},
		MarkBeforeCommit:        {"torn transaction", transacts},
		NeverResendMarkers:      {"stall", transacts},
		CompleteUnmarked:        {"aborted read", transacts},
		LoadWithoutMarkers:      {"offset regression", sendsOffsets},
		SkipCommitFence:         {"zombie", func(p plan) bool { return sendsOffsets(p) && p.lapseOdds == 12 }},
		IgnoreAbortedList:       {"aborted read", transacts},
		DropMarkersEarly:        {"replay", func(p plan) bool { return p.members > 0 && p.compactionOdds == 4 && p.lapseOdds > 0 }},
	} {
		t.Run(string(sabotage), func(t *testing.T) {
			tries := 0
			for seed := range uint64(30_000) {
				options := Options{Seed: seed, Sabotage: sabotage}
				if !c.suits(newWorld(options).plan) {
					continue
				}
				tries++
				if _, err := Run(options); err != nil && strings.Contains(err.Error(), ": "+c.anomaly+": ") {
					t.Logf("after %d tries: %v", tries, err)
					return
				}
			}
			t.Errorf("no check found the anomaly %q", c.anomaly)
		})
	}
}
