package metadata

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestAnImageAdvancesToAnyLaterOne(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	image, seen, copied := Empty(), Empty(), Empty()
	for step := int32(1); step <= 150; step++ {
		records, name := randomRecords(random, image, step), fmt.Sprint("topic.", random.IntN(12))
		switch topic := image.Topic(name); {
		case step%5 == 0 && topic != nil:
			records = []Record{{Topic: &Topic{ID: topic.ID, Name: fmt.Sprint("salvage.", step), Salvage: &Salvage{Of: name}}}}
		case step%7 == 0 && image.Link(name) == nil:
			records = []Record{{Link: &Link{Name: name}}, {GroupConfig: &GroupConfig{Group: name, Values: map[string]string{"k": "v"}}}}
		case step%3 == 0 && len(image.Shared()) > 0:
			records = []Record{image.Shared()[random.IntN(len(image.Shared()))].Undo()}
		}
		if image = apply(t, image, records...); random.IntN(10) > 0 {
			continue
		}
		before := copied.Snapshot()
		next, err := copied.Advance(image.Index(), image.Since(seen))
		if err != nil || !bytes.Equal(next.Snapshot(), image.Snapshot()) || next.Load(1) != image.Load(1) {
			t.Fatalf("step %d: the copy differs: %v", step, err)
		}
		if !bytes.Equal(copied.Snapshot(), before) {
			t.Fatalf("step %d: the earlier copy has changed", step)
		}
		seen, copied = image, next
	}
	if whole, since := len(image.Snapshot()), len(image.Since(image)); since > whole/10 {
		t.Errorf("no change takes %d bytes, and the whole image %d", since, whole)
	}
}
