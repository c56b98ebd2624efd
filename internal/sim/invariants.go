package sim

import "github.com/klamm-io/klamm/internal/batch"

// checkFresh checks that an epoch and an offset name one batch only, which lets the other checks compare epochs alone.
func (r *replica) checkFresh(b batch.Batch) {
	p := r.partition
	if b.BaseOffset() < p.writtenEnd[b.LeaderEpoch()] {
		r.fail("replica divergence: %v has offset %d written twice in epoch %d", p, b.BaseOffset(), b.LeaderEpoch())
	}
	p.writtenEnd[b.LeaderEpoch()] = b.LastOffset() + 1
	r.digest(uint64(b.CRC()))
}

// commitUpTo raises a replica's high watermark, and checks that logs match below it.
func (r *replica) commitUpTo(highWatermark int64) {
	p, from := r.partition, r.log.HighWatermark()
	if highWatermark <= from {
		return
	}
	for offset := from; offset < min(highWatermark, p.end()); offset++ {
		if epoch := r.log.EpochAt(offset); epoch >= 0 && epoch != p.epochs[offset] { // a compacted log may begin with a gap
			r.fail("replica divergence: %v on broker %d shows at offset %d a record that is not the committed one", p, r.id, offset)
			return
		}
	}
	if r.leader != nil && highWatermark > p.end() {
		r.eachBatch(p.end(), highWatermark, func(b batch.Batch) { r.enter(p, b) })
		p.hasChanged = true
	}
	r.log.SetHighWatermark(highWatermark)
	switch got, want := r.log.LastStableOffset(), p.lastStableOffset(); {
	case highWatermark > p.end():
		r.fail("replica divergence: %v on broker %d shows offsets up to %d, of which no leader has committed all", p, r.id, highWatermark)
	case highWatermark == p.end() && got != max(want, r.log.StartOffset()) && want >= p.forgottenEnd:
		r.fail("regression: %v on broker %d has the last stable offset %d, not %d", p, r.id, got, want)
	}
}

// checkInvariants runs after every event.
func (w *world) checkInvariants() {
	for _, p := range w.partitions {
		if p.hasChanged {
			p.hasChanged = false
			w.checkElectable(p, p.described.ISR)
			w.checkElectable(p, p.described.ELR)
			w.checkLatestOffset(p)
		}
	}
}

// checkElectable holds every replica that the controller would elect to all committed records. It spares a broker
// whose loss the controller cannot know of yet.
func (w *world) checkElectable(p *partition, ids []int32) {
	for _, id := range ids {
		b, end := w.brokers[id-1], p.end()
		log := b.disk.logs[p.slot]
		isComplete := end == 0 || log != nil && log.EndOffset() >= end && (log.StartOffset() >= end || log.EpochAt(end-1) == p.epochs[end-1])
		if !isComplete && !b.hidesLoss() {
			w.fail("lost write: broker %d may be elected for %v, but lacks some of the %d committed records", id, p, end)
		}
	}
}

// checkLatestOffset checks that a leader that answers for the latest offset never gives less than one before it.
// The last stable offset follows from it; see commitUpTo.
func (w *world) checkLatestOffset(p *partition) {
	if r := w.leaderOf(p); r != nil && r.log.HighWatermark() >= r.leader.Began() && r.log.HighWatermark() < p.end() {
		w.fail("regression: the latest offset of %v went back from %d to %d", p, p.end(), r.log.HighWatermark())
	}
}
