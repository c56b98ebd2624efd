package sim

import (
	"math"
	"time"

	"github.com/klamm-io/klamm/internal/commitlog"
)

// expire deletes some or all of what is committed, as retention or DeleteRecords does.
func (r *replica) expire() {
	offset := pick(r.world, r.log.HighWatermark(), r.random.Int64N(r.log.HighWatermark()+1))
	r.note("%v: broker %d deletes the records below %d", r.partition, r.id, offset)
	r.must(r.log.AdvanceStart(offset))
}

// compact cleans all that the log allows, as package upkeep does in a node.
func (r *replica) compact() {
	compaction := commitlog.Compaction{DeleteRetention: time.Second, MergeSpan: -1}
	_, err := r.log.WantCleaned(r.log.LastStableOffset())
	r.must(err)
	backlog := r.log.Backlog(compaction, r.now)
	round := commitlog.Round{
		Compaction: compaction, Goal: backlog.Goal, KeyBytes: 1 << 20, OthersCleaned: -1, Now: r.now, Pace: func(int) error { return nil },
	}
	if backlog.CanPurge {
		round.OthersCleaned = r.othersCleaned(backlog.Cleaned)
	}
	if backlog.Goal > backlog.Cleaned || round.OthersCleaned >= backlog.Cleaned {
		r.note("%v: broker %d compacts up to %d; the others have up to %d", r.partition, r.id, backlog.Goal, round.OthersCleaned)
		r.must(r.log.Clean(round))
		r.Counts[Compactions]++
	}
}

func (r *replica) othersCleaned(wanted int64) int64 {
	least := int64(math.MaxInt64)
	for _, id := range r.described.Replicas {
		if id == r.id || r.Sabotage == DropMarkersEarly {
			continue
		}
		other := r.brokers[id-1].running
		if other == nil || other.replicas[r.partition.slot] == nil || r.network.isCut(r.id, id) {
			return -1
		}
		cleaned, err := other.replicas[r.partition.slot].log.WantCleaned(wanted)
		r.must(err)
		least = min(least, cleaned)
	}
	return least
}
