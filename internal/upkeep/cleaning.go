package upkeep

import (
	"cmp"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

// leastBackoff keeps log.cleaner.backoff.ms=0 from taking a core.
const leastBackoff = 10 * time.Millisecond

// compaction names the work in reports.
const compaction = "compaction"

func (u *Upkeep) cleanForever() {
	pace := u.pace(func() float64 { return u.Replicas.Settings().Float("log.cleaner.io.max.bytes.per.second") })
	for u.Replicas.Settings().Bool("log.cleaner.enable") && u.ctx.Err() == nil {
		if hasMore := u.cleanAll(pace); !hasMore {
			u.rest(max(u.Replicas.Settings().Duration("log.cleaner.backoff.ms"), leastBackoff), u.wakeCleaner)
		}
	}
}

// cleanAll gives one round to each log that is due one, the dirtiest first, and reports whether any has keys left
// that did not fit in memory.
func (u *Upkeep) cleanAll(pace commitlog.Pace) (hasMore bool) {
	var due []*replica.Partition
	dirtyRatios := map[protocol.PartitionID]float64{} // of those
	now, maxDirtyRatio := time.Now(), 0.0
	for p := range u.Replicas.All() {
		if policy := p.Policy(); policy.Compacts && u.report("rolling a log", p, p.Log().RollIdle(now)) {
			backlog := p.Log().Backlog(policy.Compaction, now)
			if maxDirtyRatio = max(maxDirtyRatio, backlog.DirtyRatio); backlog.Goal > backlog.Cleaned || backlog.CanPurge {
				due, dirtyRatios[p.ID()] = append(due, p), backlog.DirtyRatio
			}
		}
	}
	u.metrics.dueLogs.Set(float64(len(due)))
	u.metrics.maxDirtyRatio.Set(maxDirtyRatio)
	u.withdraw(func(t task) bool {
		_, isDue := dirtyRatios[t.partition]
		return t.work == compaction && !isDue
	})
	slices.SortFunc(due, func(a, b *replica.Partition) int { return cmp.Compare(dirtyRatios[b.ID()], dirtyRatios[a.ID()]) })
	peers := u.newPeers()
	defer peers.close()
	for _, p := range due {
		if u.ctx.Err() == nil && u.clean(p, peers, pace) {
			hasMore = true
		}
	}
	return hasMore
}

func (u *Upkeep) clean(p *replica.Partition, peers *peers, pace commitlog.Pace) (hasMore bool) {
	policy, now := p.Policy(), time.Now()
	backlog := p.Log().Backlog(policy.Compaction, now)
	round := commitlog.Round{
		Compaction: policy.Compaction, Goal: backlog.Goal, OthersCleaned: -1, Now: now, Pace: pace,
		KeyBytes: u.Replicas.Settings().Int64("log.cleaner.dedupe.buffer.size"),
	}
	if backlog.CanPurge {
		round.OthersCleaned = u.othersCleaned(p, backlog.Cleaned, peers)
	}
	if !policy.Compacts || p.Log().Damage() != nil || backlog.Goal == backlog.Cleaned && round.OthersCleaned < backlog.Cleaned {
		return false
	}
	err := p.Log().Clean(round)
	u.metrics.cleaningSeconds.Add(time.Since(now).Seconds())
	if !u.report(compaction, p, err) {
		return false
	}
	u.metrics.rounds.Inc()
	cleaned := p.Log().Backlog(policy.Compaction, now).Cleaned
	return backlog.Cleaned < cleaned && cleaned < round.Goal
}

// othersCleaned returns how far every other assigned replica has cleaned, counting one that does not answer as not at
// all, and has those that are short of wanted catch up. A standby need only have copied as far, since it keeps the same
// rule among its own replicas.
func (u *Upkeep) othersCleaned(p *replica.Partition, wanted int64, peers *peers) int64 {
	described := u.described(p.ID())
	if described == nil {
		return -1
	}
	least := peers.copiedByStandby(p.ID())
	for _, id := range described.Replicas {
		if id != u.NodeID {
			least = min(least, peers.cleaned(id, p.ID(), wanted))
		}
	}
	return least
}
