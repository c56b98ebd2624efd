package txn

import (
	"reflect"
	"testing"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// FuzzReplay expects any record to be refused, or to hold a value that survives being written again.
func FuzzReplay(f *testing.F) {
	seed := (&stored{state: prepareCommit, partitions: []protocol.TopicPartition{{Topic: "t", Partition: 1}}}).record("id")
	f.Add(seed.Key, seed.Value)
	f.Add(seed.Key, seed.Value[:len(seed.Value)/2])
	f.Fuzz(func(t *testing.T, key, value []byte) {
		_ = load(nil).Replay(coordinator.Record{Key: key, Value: value})
		first, err := decodeValue(value)
		if err != nil {
			return
		}
		if again, err := decodeValue(first.record("id").Value); err != nil || !reflect.DeepEqual(first, again) {
			t.Fatalf("%+v became %+v: %v", first, again, err)
		}
	})
}
