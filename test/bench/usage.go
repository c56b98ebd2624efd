package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cpu returns the processor time that the brokers have used.
func (c *cluster) cpu() (total time.Duration) {
	for _, p := range c.Nodes {
		total += cpuOf(p.PID())
	}
	return total
}

// cpuOf returns 0 for a process that is gone.
func cpuOf(pid int) time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &used) // the clock that clock_getcpuclockid names
	return time.Duration(used.Nano())
}

// peakMiB returns the most memory that any one broker has had resident since it started, or since resetPeak.
func (c *cluster) peakMiB() int { return c.mostMiB("VmHWM:") }

func (c *cluster) residentMiB() int { return c.mostMiB("VmRSS:") }

func (c *cluster) mostMiB(field string) (most int) {
	for _, p := range c.Nodes {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		if _, rest, ok := strings.Cut(string(status), field); ok {
			kiB, _ := strconv.Atoi(strings.Fields(rest)[0])
			most = max(most, kiB>>10)
		}
	}
	return most
}

// resetPeak leaves the peak too high where the kernel refuses.
func (c *cluster) resetPeak() {
	for _, p := range c.Nodes {
		_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.PID()), []byte("5"), 0)
	}
}
