package replica_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// A mirror's leader stores its source's offsets and epochs, and its followers copy them.
func TestALeaderAppendsBatchesThatAreAlreadyStamped(t *testing.T) {
	c := newCluster(t, []int32{1, 2, 3}, nil, nil)
	stamped := func(offset int64, value string) []byte {
		b := rig.Batch(batch.NoProducer, value)
		batch.Batch(b).Stamp(offset, 0)
		return b
	}
	appendVia := func(id int, batches []byte) error {
		replicas := c.Node(id).Replicas()
		p, err := replicas.Find(replicas.Image().Topic("t"), 0)
		if err == nil {
			_, err = p.AppendStamped(batches, 0)
		}
		return err
	}
	if err := appendVia(1, append(stamped(0, "a"), stamped(5, "after a gap")...)); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(appendVia(2, stamped(6, "on a follower")), appendVia(1, stamped(5, "again"))); !errors.Is(err, kerr.NotLeaderForPartition) || !errors.Is(err, kerr.InvalidRecord) {
		t.Fatalf("got %v", err)
	}
	if offset := c.Conn(1).Write("t", 0, "own"); offset != 6 {
		t.Fatalf("the next record got offset %d", offset)
	}
	c.awaitStored([]int32{1, 2, 3}, "a", "after a gap", "own")
}
