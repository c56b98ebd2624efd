//go:build !race

package batch

import "testing"

// The race detector makes sync.Pool drop what it holds, so this cannot run under it.
func TestAdmitAllocatesNothing(t *testing.T) {
	for _, codec := range codecs {
		b, rules := mustBuild(codec, sample()), lenient()
		allocations := testing.AllocsPerRun(200, func() {
			if _, err := Admit(b, rules, testNow); err != nil {
				t.Fatal(err)
			}
		})
		if allocations > 0 {
			t.Errorf("%v: %v allocations", codec, allocations)
		}
	}
}
