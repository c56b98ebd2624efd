package wire

import (
	"log/slog"
	"net"
	"sync/atomic"
)

// closingLog says why connections were ended or refused. Of a flood it gives a few, and then their number.
type closingLog struct {
	logger *slog.Logger
	count  atomic.Int64 // in this period
	ticks  int
}

const (
	closingsPerPeriod = 50
	ticksPerPeriod    = 40
)

func (l *closingLog) note(message string, remote net.Addr, cause error) {
	if l.count.Add(1) <= closingsPerPeriod {
		l.logger.Info(message, "remote", remote.String(), "cause", cause.Error())
	}
}

// tick is called each watchInterval.
func (l *closingLog) tick() {
	if l.ticks++; l.ticks%ticksPerPeriod != 0 {
		return
	}
	if unlogged := l.count.Swap(0) - closingsPerPeriod; unlogged > 0 {
		l.logger.Warn("more connections were closed or refused than are logged", "more", unlogged, "within", ticksPerPeriod*watchInterval)
	}
}
