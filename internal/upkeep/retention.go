package upkeep

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/logdirs"
)

// sizeCheckInterval keeps a fast producer from taking a log far past retention.bytes. Age is checked only as often
// as the settings ask, since whoever writes old events may count on Kafka's five minutes to read them.
const sizeCheckInterval = 15 * time.Second

func (u *Upkeep) retainForever() {
	for agesCheckedAt := time.Now(); ; {
		interval := u.Replicas.Settings().Duration("log.retention.check.interval.ms")
		hasNewSettings := u.rest(min(time.Until(agesCheckedAt.Add(interval)), sizeCheckInterval), u.wakeRetention)
		if u.ctx.Err() != nil {
			return
		}
		now := time.Now()
		checksAges := slices.ContainsFunc(u.Dirs.Dirs(), (*logdirs.Dir).IsFull) || hasNewSettings || now.Sub(agesCheckedAt) >= interval
		if checksAges {
			agesCheckedAt = now
		}
		for p := range u.Replicas.All() {
			if u.ctx.Err() != nil {
				return
			}
			policy := p.Policy()
			retention := policy.Retention
			if !checksAges {
				retention.Age = -1
			}
			var err error
			if policy.Deletes && (retention.Age >= 0 || retention.SizeBytes >= 0) {
				err = p.Expire(retention, now)
			}
			if err == nil && checksAges {
				p.Log().ExpireProducers(now)
				err = p.Log().RollIdle(now)
			}
			if err != nil || checksAges {
				u.report("retention", p, err)
			}
		}
	}
}
