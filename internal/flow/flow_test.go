package flow

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkInParallelIsDoneOnceAndNoWiderThanAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for items, rounds := range map[int]time.Duration{0: 0, 1: 1, 4: 1, 5: 2, 9: 3} {
			began, done := time.Now(), make([]int, items)
			InParallel(4, make([]bool, items), func(i int, _ bool) {
				time.Sleep(time.Second)
				done[i]++
			})
			if took := time.Since(began); took != rounds*time.Second || !slices.Equal(done, slices.Repeat([]int{1}, items)) {
				t.Errorf("%d items took %v, and were done %v times", items, took, done)
			}
		}
	})
}

func TestAThrottleKeepsItsDebtAcrossRates(t *testing.T) {
	const ms = time.Millisecond
	var throttle Throttle
	start := time.Now()
	if rest := throttle.Charge(1<<30, start); rest != 0 {
		t.Errorf("without a rate, it rests for %v", rest)
	}
	for _, step := range []struct {
		at    time.Duration
		rate  float64
		bytes int
		rest  time.Duration
	}{
		{0, 1000, 125, 125 * ms},
		{0, 500, 0, 250 * ms},
		{time.Hour, 500, 500, 0}, // a second of credit
		{time.Hour, 500, 5000, maxRest},
		{time.Hour, NoLimit, 1 << 30, 0},
		{time.Hour, 0, 1, maxRest}, // 0 is not the absence of a limit
	} {
		now := start.Add(step.at)
		throttle.SetRate(step.rate, time.Second, now)
		if rest := throttle.Charge(step.bytes, now); rest != step.rest {
			t.Errorf("%+v: it rests for %v", step, rest)
		}
	}
}
