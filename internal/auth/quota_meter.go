package auth

import (
	"math"
	"sync/atomic"
	"time"
)

// MaxDebt is the longest wait that a reply can state.
const MaxDebt = math.MaxInt32 * time.Millisecond

// Meter measures use against a rate. Whoever has been quiet may use a burst's worth of it at once; past that, use
// runs up a debt, which is the time to wait. It is safe for concurrent use, and takes no lock. A nil Meter is no limit.
type Meter struct {
	perSecond float64
	burst     time.Duration
	start     time.Time
	paidUntil atomic.Int64 // from start: when the rate will have covered all use so far
}

// NewMeter returns a meter that has been quiet.
func NewMeter(perSecond float64, burst time.Duration, now time.Time) *Meter {
	m := &Meter{perSecond: perSecond, burst: min(burst, MaxDebt), start: now}
	m.paidUntil.Store(-int64(m.burst))
	return m
}

// Charge notes some use, and returns the debt after it.
func (m *Meter) Charge(amount float64, now time.Time) time.Duration {
	if m == nil {
		return 0
	}
	elapsed, cost := now.Sub(m.start), 2*MaxDebt
	if nanoseconds := amount * float64(time.Second) / m.perSecond; nanoseconds < float64(cost) {
		cost = time.Duration(nanoseconds)
	}
	for {
		before := m.paidUntil.Load()
		after := min(max(time.Duration(before), elapsed-m.burst)+cost, elapsed+MaxDebt)
		if m.paidUntil.CompareAndSwap(before, int64(after)) {
			return max(0, after-elapsed)
		}
	}
}

// Debt returns how long the rate needs to cover the use so far.
func (m *Meter) Debt(now time.Time) time.Duration {
	if m == nil {
		return 0
	}
	return max(0, time.Duration(m.paidUntil.Load())-now.Sub(m.start))
}

// Allows reports whether some use would leave no debt.
func (m *Meter) Allows(amount float64, now time.Time) bool {
	return m == nil || m.credit(now).Seconds()*m.perSecond >= amount
}

// Burst returns the use that the rate covers in a burst's time.
func (m *Meter) Burst() float64 { return m.perSecond * m.burst.Seconds() }

func (m *Meter) credit(now time.Time) time.Duration {
	return min(m.burst, now.Sub(m.start)-time.Duration(m.paidUntil.Load()))
}
