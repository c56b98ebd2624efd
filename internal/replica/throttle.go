package replica

import (
	"math"
	"sync"
	"time"
)

// maxThrottleRest bounds one wait, so that a throttle that is raised or lifted takes effect soon.
const maxThrottleRest = 500 * time.Millisecond

// throttle paces the bytes of a reassignment. A transfer is charged afterwards, and the next waits out the debt.
type throttle struct {
	mu             sync.Mutex
	bytesPerSecond float64 // 0 for no limit
	debtBytes      float64 // as of settledAt; up to a second of credit makes up for waits that ran long
	settledAt      time.Time
}

func (t *throttle) setRate(bytesPerSecond int64, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle(now)
	if t.bytesPerSecond = float64(bytesPerSecond); bytesPerSecond == math.MaxInt64 {
		t.bytesPerSecond, t.debtBytes = 0, 0
	}
}

func (t *throttle) settle(now time.Time) {
	if now.After(t.settledAt) {
		t.debtBytes = max(-t.bytesPerSecond, t.debtBytes-t.bytesPerSecond*now.Sub(t.settledAt).Seconds())
		t.settledAt = now
	}
}

// charge adds a transfer, which may be of no bytes, and returns how long to rest before asking again.
func (t *throttle) charge(bytes int, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytesPerSecond == 0 {
		return 0
	}
	t.settle(now)
	t.debtBytes += float64(bytes)
	return time.Duration(min(max(t.debtBytes, 0)/t.bytesPerSecond, maxThrottleRest.Seconds()) * float64(time.Second))
}
