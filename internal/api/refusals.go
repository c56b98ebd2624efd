package api

import (
	"log/slog"
	"sync"
	"time"
)

// Of the refusals in one period, so many are logged from one source, and so many in all.
const (
	refusalPeriod     = 10 * time.Second
	refusalsPerSource = 100
	refusalsInAll     = 1000
)

// refusalLog keeps denials, or failed logins, from filling the disk, and one source's from hiding those of the others.
type refusalLog struct {
	logger  *slog.Logger
	message string

	mu       sync.Mutex
	began    time.Time      // the present period
	bySource map[string]int // the lines in it
	inAll    int
	leftOut  int
}

// admits reports whether a refusal is to be logged. A warning marks where some begin to be left out, and another gives
// their number once logging goes on.
func (l *refusalLog) admits(source string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.began) >= refusalPeriod {
		if l.leftOut > 0 {
			l.logger.Warn("refusals were left out of the log", "kind", l.message, "count", l.leftOut, "since", l.began)
		}
		l.began, l.bySource, l.inAll, l.leftOut = now, map[string]int{}, 0, 0
	}
	if l.inAll < refusalsInAll && l.bySource[source] < refusalsPerSource {
		l.inAll++
		l.bySource[source]++
		return true
	}
	if l.leftOut++; l.leftOut == 1 {
		l.logger.Warn("too many refusals to log them all", "kind", l.message, "source", source)
	}
	return false
}
