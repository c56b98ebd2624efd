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

// remains is a log of which the records below start are deleted. An epoch of -1 is one that it does not know.
type remains struct {
	epochLog
	start int64
}

func (l remains) StartOffset() int64         { return l.start }
func (l remains) EpochAt(offset int64) int32 { return l.epochLog[offset] }

func TestAFollowerBeginsAgainUnlessItsLastRecordCanBeChecked(t *testing.T) {
	deleted, copied := remains{epochLog{1, 2, 3, 3}, 2}, remains{epochLog{-1, -1, -1, 3}, 2}
	for name, c := range map[string]struct {
		leader    remains
		lastEpoch int32
		offset    int64
		want      bool
	}{
		"below the start":                          {deleted, 1, 1, true},
		"at the start, after the leader's record":  {deleted, 2, 2, false},
		"at the start, after another":              {deleted, 1, 2, true},
		"at the start, with no record":             {deleted, -1, 2, false},
		"past the start, where it can be cut back": {deleted, 1, 3, false},
		"at a start before which nothing is known": {copied, 2, 2, true},
		"in a gap with which the log begins":       {copied, 2, 3, true},
		"past the end, where it is cut back first": {copied, 2, 5, false},
	} {
		if got := IsOutOfRange(c.leader, c.lastEpoch, c.offset); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
