package admin

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"
)

func TestScansKeepOnePageBetweenThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 20 {
		b := Browse{Limit: 50, IsBackward: round%2 == 0}
		scans := make([]*scan, 32)
		for i := range scans {
			scans[i] = &scan{Browse: &b} // it has nothing more to read
			for offset := range random.Int64N(80) {
				scans[i].found = append(scans[i].found, Record{Partition: int32(i), Offset: offset, Time: time.Unix(random.Int64N(20), 0)})
			}
		}
		want, _ := b.merge(scans)
		if err := b.runScans(t.Context(), scans); err != nil {
			t.Fatal(err)
		}
		kept := 0
		for _, s := range scans {
			kept += len(s.found)
		}
		if got, _ := b.merge(scans); !reflect.DeepEqual(got, want) || kept > b.Limit+len(scans) {
			t.Fatalf("round %d keeps %d records, and gives %v, want %v", round, kept, got, want)
		}
	}
}
