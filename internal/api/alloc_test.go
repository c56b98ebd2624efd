//go:build !race

package api_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// The race detector makes sync.Pool drop what it holds, so these cannot run under it.

// leastAllocations counts for the whole process, so the least of a few tries has the least of other work in it.
func leastAllocations(work func()) float64 {
	var counts []float64
	for range 5 {
		counts = append(counts, testing.AllocsPerRun(100, work))
	}
	return slices.Min(counts)
}

func TestAProduceOrAFetchAllocatesNothingForEachRecord(t *testing.T) {
	cluster := klammtest.NewCluster(t, 1)
	c := rig.Dial(t, cluster.Addr(1))
	for _, codec := range []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd} {
		allocations := func(records int) float64 {
			topic := fmt.Sprint(codec, "-", records)
			c.Create(rig.Topic{Name: topic})
			b, err := batch.Build(nil, batch.NoProducer, codec, slices.Repeat([]batch.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte("v")}}, records))
			if err != nil {
				t.Fatal(err)
			}
			produce, fetch := rig.ProduceRequest(topic, 0, -1, b), rig.FetchRequest(topic, 0)
			return leastAllocations(func() {
				answer := c.Produce(produce)
				fetch.Topics[0].Partitions[0].FetchOffset = answer.BaseOffset
				if got := c.Fetch(fetch); answer.ErrorCode != 0 || len(got.RecordBatches) != len(b) {
					t.Fatalf("wrote with error %d, and read %d bytes of %d", answer.ErrorCode, len(got.RecordBatches), len(b))
				}
			})
		}
		if one, many := allocations(1), allocations(1000); many > one+1 {
			t.Errorf("%v: %v allocations for a thousand records, and %v for one", codec, many, one)
		}
	}
}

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
		return leastAllocations(func() {
			rig.ExpectCode(t, ann.Produce(produce).ErrorCode, nil)
			rig.ExpectCode(t, ann.Fetch(fetch).ErrorCode, nil)
		})
	}
	if with, without := allocations(rig.Authorizer), allocations(""); with > without {
		t.Errorf("%v allocations with the authorizer, and %v without", with, without)
	}
}
