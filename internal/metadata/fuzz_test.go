package metadata

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// FuzzReplay expects any entry to be refused, or to give an image that its own snapshot gives back.
func FuzzReplay(f *testing.F) {
	random, before := rand.New(rand.NewPCG(1, 2)), Empty()
	for step := range int32(4) {
		records := randomRecords(random, before, step)
		f.Add(Encode(records))
		before = apply(f, before, records...)
	}
	f.Add(before.Snapshot())
	f.Add(Encode([]Record{
		{User: &User{Name: "alice"}}, {ACL: &ACL{Principal: "User:alice"}}, {GroupConfig: &GroupConfig{Group: "g", Values: map[string]string{"a": "b"}}},
		{Quota: &Quota{Entity: QuotaEntity{User: QuotaName{IsSet: true}}, Values: map[string]float64{ProducerByteRate: 1}}},
	}))
	f.Fuzz(func(t *testing.T, entry []byte) {
		for _, base := range []*Image{Empty(), before} {
			after, err := base.Replay(1, entry)
			if err != nil {
				continue
			}
			Diff(base, after)
			snapshot := after.Snapshot()
			if again, err := Empty().Replay(1, snapshot); err != nil || !bytes.Equal(again.Snapshot(), snapshot) {
				t.Fatalf("the snapshot does not give its image back: %v", err)
			}
		}
	})
}
