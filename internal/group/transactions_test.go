package group

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// A cleaner may remove aborted records, and those that a later record replaces if that one is not aborted.
// It may then remove the marker of a transaction that has no record left.
func TestReplayTakesAnyCompactedHistoryOfTransactions(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &scenario{world: newWorld(), clients: map[string]*client{}}
		for i := range 60 {
			s.do([]string{"commit", "commit", "commit", "end", "end", "delete-offset"}[random.IntN(6)], "tool", arguments{
				"producer": fmt.Sprint(random.IntN(4)), "topic": fmt.Sprint(random.IntN(3)), "offset": fmt.Sprint(i),
				"with": []string{"commit", "commit", "abort"}[random.IntN(3)],
			})
		}
		for producer := range 4 {
			s.do("end", "", arguments{"producer": fmt.Sprint(producer), "with": "commit"})
		}

		isNeeded, isReplaced, commits := make([]bool, len(s.log)), map[string]bool{}, map[int64]bool{}
		for i := len(s.log) - 1; i >= 0; i-- {
			if r := s.log[i]; r.Marker != nil {
				commits[r.Marker.ProducerID] = r.Marker.Commit
			} else if r.Producer == nil || commits[r.Producer.ID] {
				isNeeded[i], isReplaced[string(r.Key)] = !isReplaced[string(r.Key)], true
			}
		}
		var compacted []coordinator.Record
		hasRecords := map[int64]bool{}
		for i, r := range s.log {
			if !isNeeded[i] && (r.Marker == nil || !hasRecords[r.Marker.ProducerID]) && random.IntN(3) > 0 {
				continue
			}
			if compacted = append(compacted, r); r.Marker != nil {
				delete(hasRecords, r.Marker.ProducerID)
			} else if r.Producer != nil {
				hasRecords[r.Producer.ID] = true
			}
		}
		loaded := s.load(compacted)
		if got, want := offsetsOf(loaded), offsetsOf(s.machine); !reflect.DeepEqual(got, want) || len(loaded.pendingKeys) > 0 {
			t.Fatalf("seed %d: loaded %v with %d transactions open, want %v", seed, got, len(loaded.pendingKeys), want)
		}
	}
}
