package batch

import (
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestTheQuickReaderOfRecordsAgreesWithTheGeneralOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	number := func() int64 { return []int64{-1, 0, 1, 63, 64, 200, 8191, 8192, -64, -65, -8193}[random.IntN(11)] }
	quick := 0
	for range 100_000 {
		body := binary.AppendVarint(binary.AppendVarint([]byte{0}, number()), number())
		for range 2 {
			length := min(number(), 300)
			body = append(binary.AppendVarint(body, length), make([]byte, max(length, 0))...)
		}
		section := append(append(binary.AppendVarint(nil, int64(len(body)+1)), body...), make([]byte, 1+random.IntN(3))...)
		for range random.IntN(3) {
			section[random.IntN(min(len(section), 12))] = byte(random.Uint32())
		}
		section = section[:len(section)-random.IntN(2)]

		var plain, general rawRecord
		if rest := plain.cutPlain(section); rest != nil {
			quick++
			if want := general.cutAny(section); want == nil || len(rest) != len(want) || !reflect.DeepEqual(plain, general) {
				t.Fatalf("%x is read as %+v, want %+v", section, plain, general)
			}
		}
	}
	if quick < 10_000 {
		t.Errorf("only %d records took the quick way", quick)
	}
}

func BenchmarkAdmit(b *testing.B) {
	records := make([]Record, 500)
	for i := range records {
		records[i] = Record{Timestamp: testNow, Value: make([]byte, 180)}
	}
	built, rules := mustBuild(None, records), lenient()
	for b.Loop() {
		if _, err := Admit(built, rules, testNow); err != nil {
			b.Fatal(err)
		}
	}
}
