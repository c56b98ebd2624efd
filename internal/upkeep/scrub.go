package upkeep

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// scrubDelay leaves the disks to catching up after a start.
	scrubDelay = 10 * time.Minute
	// scrubBytesPerLog is what it costs to begin on a log, so that a pass over many small ones is slow too.
	scrubBytesPerLog = 64 << 10
)

func (u *Upkeep) scrubForever() {
	pace := u.pace(func() float64 { return float64(u.Replicas.Settings().Int64("log.scrub.bytes.per.second")) })
	interval := u.Replicas.Settings().Duration("log.scrub.interval.ms")
	for next := time.Now().Add(min(interval, scrubDelay)); interval > 0; {
		if u.rest(time.Until(next), nil); u.ctx.Err() != nil {
			return
		}
		next = time.Now().Add(interval)
		// In a new order each time, or a broker that is often restarted would never get to the last.
		all := slices.Collect(u.Replicas.All())
		rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		for _, p := range all {
			if p.Log().SizeBytes() > 0 && pace(scrubBytesPerLog) == nil {
				u.report("the scrub", p, p.Log().Scrub(pace))
			}
		}
	}
}
