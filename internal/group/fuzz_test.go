package group

import (
	"bytes"
	"testing"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// FuzzReplay expects any record to be taken or refused without a panic, and its key's tombstone to leave no offset or member.
func FuzzReplay(f *testing.F) {
	owned := partitions{{index: 1}, {index: 2}}
	for _, seed := range []coordinator.Record{
		epochRecord("g", 1, 2), targetEpochRecord("g", 1, 2), targetRecord("g", "m", owned),
		holdingRecord("g", "m", holding{epoch: 1, assigned: owned}),
		profileRecord("g", "m", profile{topics: []string{"t"}, regex: "t.*", classic: &classicProfile{protocols: []Protocol{{Name: "range"}}}}),
		{Key: []byte("\x00\x01\x00\x01g\x00\x01t\x00\x00\x00\x00"), Value: append([]byte{0, 3}, make([]byte, 22)...)}, // an offset
		{Key: []byte("\x00\x02\x00\x01g"), Value: append([]byte{0, 3}, make([]byte, 22)...)},                          // a classic group
	} {
		f.Add(seed.Key, seed.Value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		m := newWorld().load(nil)
		if m.Replay(coordinator.Record{Key: bytes.Clone(key), Value: value}) != nil {
			return
		}
		if err := m.Replay(coordinator.Record{Key: key}); err != nil || len(offsetsOf(m)) > 0 {
			t.Fatalf("after its tombstone there are the offsets %v: %v", offsetsOf(m), err)
		}
		for _, g := range m.groups {
			if g.consumer != nil || len(m.Describe(g.id).Members) > 0 {
				t.Fatalf("group %q has outlived its tombstone", g.id)
			}
		}
	})
}
