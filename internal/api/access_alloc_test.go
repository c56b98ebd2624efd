//go:build !race

package api_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// The race detector makes sync.Pool drop what it holds, so this cannot run under it.
func TestTheAuthorizerAllocatesNothingForAProduceOrAFetch(t *testing.T) {
	allocations := func(authorizer string) (least float64) {
		s := startSecured(t, map[string]string{"authorizer.class.name": authorizer})
		defer s.Kill()
		s.admin.Create(rig.Topic{Name: "t"})
		if authorizer != "" {
			s.grant(allowing("ann", kmsg.ACLOperationAll, topics, "t"))
		}
		ann, fetch := s.as("ann"), rig.FetchRequest("t", 0)
		produce := rig.ProduceRequest("t", 0, 1, rig.Batch(batch.NoProducer, slices.Repeat([]string{"v"}, 100)...))
		fetch.Topics[0].Partitions[0].PartitionMaxBytes = 1
		var counts []float64
		for range 5 { // the count is the whole process's, and the least has the least of other work in it
			counts = append(counts, testing.AllocsPerRun(100, func() {
				rig.ExpectCode(t, ann.Produce(produce).ErrorCode, nil)
				rig.ExpectCode(t, ann.Fetch(fetch).ErrorCode, nil)
			}))
		}
		return slices.Min(counts)
	}
	if with, without := allocations(rig.Authorizer), allocations(""); with > without {
		t.Errorf("%v allocations with the authorizer, and %v without", with, without)
	}
}
