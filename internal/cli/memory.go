package cli

import (
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// fitIntoContainer has the collector keep a node within five eighths of its control group's memory, unless the user
// has given it a limit. The rest is for sockets, the page cache and one huge frame. Left alone, it lets the heap double.
func fitIntoContainer() {
	if capBytes, err := memlimit.FromCgroup(); err == nil && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(capBytes / 8 * 5))
	}
}

// collectLessOften suits a producer or consumer, which keeps little and streams much, unless the user has tuned the collector.
func collectLessOften() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(400)
		debug.SetMemoryLimit(1 << 30)
	}
}
