package isr

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// epochLog is a log as the epoch of each record.
type epochLog []int32

func (l epochLog) EndOffset() int64 { return int64(len(l)) }

func (l epochLog) EpochEnd(epoch int32) (int32, int64) {
	if len(l) == 0 {
		return -1, -1
	}
	end, _ := slices.BinarySearch(l, epoch+1)
	if end == 0 {
		return epoch, 0
	}
	return l[end-1], int64(end)
}

// follow truncates as a follower does, until the leader finds no divergence.
func follow(leader, follower epochLog) (kept epochLog, rounds int) {
	for ; len(follower) > 0; rounds++ {
		answer, diverges := Divergence(leader, follower[len(follower)-1], follower.EndOffset())
		if !diverges {
			break
		}
		follower = follower[:TruncationPoint(follower, answer)]
	}
	return follower, rounds
}

func TestTruncationGoesByEpoch(t *testing.T) {
	for name, c := range map[string]struct {
		leader, follower epochLog
		kept, rounds     int
	}{
		"a follower that is behind keeps everything":     {epochLog{1, 1, 2}, epochLog{1, 1}, 2, 0},
		"an uncommitted tail goes":                       {epochLog{1, 2, 2}, epochLog{1, 1, 1}, 1, 1},
		"the leader has written nothing in its epoch":    {epochLog{1}, epochLog{1, 1}, 1, 1},
		"quick elections left epochs it never heard of":  {epochLog{1, 1}, epochLog{1, 3}, 1, 1},
		"interleaved epochs take several rounds":         {epochLog{1, 2, 4, 6}, epochLog{1, 3, 5}, 1, 2},
		"an empty leader leaves nothing":                 {epochLog{}, epochLog{1, 1}, 0, 1},
		"a leader with only later epochs leaves nothing": {epochLog{5, 5}, epochLog{1}, 0, 1},
	} {
		if kept, rounds := follow(c.leader, c.follower); len(kept) != c.kept || rounds != c.rounds {
			t.Errorf("%s: kept %d records after %d rounds, want %d after %d", name, len(kept), rounds, c.kept, c.rounds)
		}
	}
}

func TestAFollowerKeepsExactlyWhatItSharesWithTheLeader(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		logs := make([]epochLog, 3)
		for epoch := range int32(12) {
			leader, follower := random.IntN(3), random.IntN(3)
			logs[leader] = append(slices.Clone(logs[leader]), slices.Repeat(epochLog{epoch}, random.IntN(3))...)
			shared := 0
			for shared < min(len(logs[leader]), len(logs[follower])) && logs[leader][shared] == logs[follower][shared] {
				shared++
			}
			if kept, _ := follow(logs[leader], logs[follower]); len(kept) != shared {
				t.Fatalf("seed %d: following %v, %v kept %d records, want %d", seed, logs[leader], logs[follower], len(kept), shared)
			}
			logs[follower] = logs[leader][:shared+random.IntN(len(logs[leader])-shared+1)]
		}
	}
}
