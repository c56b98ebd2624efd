package flow

import (
	"math"
	"sync"
	"time"
)

// NoLimit is the least rate that means no limit, as in Kafka's settings.
const NoLimit = math.MaxInt64

// maxRest bounds one wait, so that a throttle that is raised or lifted takes effect soon.
const maxRest = 250 * time.Millisecond

// Throttle paces bytes at a rate that may change. A transfer is charged afterwards, and the next waits out the debt.
// It is safe for concurrent use. The zero value is no limit.
type Throttle struct {
	mu             sync.Mutex
	bytesPerSecond float64 // 0 for no limit
	creditBytes    float64 // how far debtBytes may fall below 0
	debtBytes      float64 // as of settledAt
	settledAt      time.Time
}

// SetRate keeps the debt, unless it lifts the limit. A rate of 0 all but stops the work. Credit is how much idle time
// may be made up for, such as that of a wait that ran long.
func (t *Throttle) SetRate(bytesPerSecond float64, credit time.Duration, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle(now)
	if t.bytesPerSecond = max(bytesPerSecond, 1); bytesPerSecond >= NoLimit {
		t.bytesPerSecond, t.debtBytes = 0, 0
	}
	t.creditBytes = t.bytesPerSecond * credit.Seconds()
}

// Charge adds a transfer, which may be of no bytes, and returns how long to rest before asking again.
func (t *Throttle) Charge(bytes int, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytesPerSecond == 0 {
		return 0
	}
	t.settle(now)
	t.debtBytes += float64(bytes)
	return time.Duration(min(max(t.debtBytes, 0)/t.bytesPerSecond, maxRest.Seconds()) * float64(time.Second))
}

func (t *Throttle) settle(now time.Time) {
	if now.After(t.settledAt) {
		t.debtBytes = max(-t.creditBytes, t.debtBytes-t.bytesPerSecond*now.Sub(t.settledAt).Seconds())
		t.settledAt = now
	}
}
