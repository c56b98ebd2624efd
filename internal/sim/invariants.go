package sim

import (
	"slices"

	"github.com/klamm-io/klamm/internal/metadata"
)

// commitUpTo raises a replica's high watermark, and checks that logs match below it.
func (r *replica) commitUpTo(highWatermark int64) {
	truth := &r.committed[r.index]
	for offset := r.log.highWatermark; offset < highWatermark; offset++ {
		switch own := r.log.records[offset]; {
		case offset == int64(len(*truth)) && r.leader != nil:
			*truth = append(*truth, own)
			r.note("partition %d: broker %d commits offset %d", r.index, r.id, offset)
		case offset >= int64(len(*truth)) || (*truth)[offset] != own:
			r.fail("partition %d: broker %d shows at offset %d a record that is not the committed one", r.index, r.id, offset)
			return
		}
	}
	r.log.highWatermark = max(r.log.highWatermark, highWatermark)
}

func (w *world) checkInvariants() {
	topic := w.topic()
	if topic == nil {
		return
	}
	for index, p := range topic.Partitions() {
		w.checkElectable(index, p.ISR)
		w.checkElectable(index, p.ELR)
		w.checkLatestOffset(index, p)
	}
}

// checkElectable holds every replica that the controller would elect to all committed records. It spares a broker
// whose loss the controller cannot know of yet.
func (w *world) checkElectable(index int32, ids []int32) {
	for _, id := range ids {
		b := w.brokers[id-1]
		if w.quorum.image().Broker(id).Epoch > b.lostAfterEpoch && !b.disk.logs[index].holds(w.committed[index]) {
			w.fail("partition %d: broker %d may be elected, but lacks some of the %d committed records", index, id, len(w.committed[index]))
		}
	}
}

// checkLatestOffset checks that a leader that answers for the latest offset never gives less than one before it.
func (w *world) checkLatestOffset(index int32, p *metadata.Partition) {
	if p.Leader == metadata.NoLeader || w.brokers[p.Leader-1].running == nil {
		return
	}
	r := w.brokers[p.Leader-1].running.replicas[index]
	if r == nil || r.leader == nil || r.leader.Epoch() != p.LeaderEpoch || r.log.highWatermark < r.leader.Began() {
		return
	}
	if int(r.log.highWatermark) < len(w.committed[index]) {
		w.fail("partition %d: the latest offset went back from %d to %d", index, len(w.committed[index]), r.log.highWatermark)
	}
}

// isWhole reports whether every partition has all its replicas in sync.
func (w *world) isWhole() bool {
	for _, p := range w.topic().Partitions() {
		if p.Reassigning() || len(p.ISR) < len(p.Replicas) || slices.ContainsFunc(p.ISR, w.isStale) {
			return false
		}
	}
	return true
}

// isStale reports whether the controller has yet to learn that the run of a broker that it knows has ended.
func (w *world) isStale(id int32) bool {
	r := w.brokers[id-1].running
	return r == nil || r.epoch != w.quorum.image().Broker(id).Epoch
}

// expectCommits fails unless every partition commits some more records soon.
func (w *world) expectCommits(situation string) {
	var goal [partitions]int
	for index := range goal {
		goal[index] = len(w.committed[index]) + 5
	}
	isReached := func() bool {
		for index := range goal {
			if len(w.committed[index]) < goal[index] {
				return false
			}
		}
		return true
	}
	if !w.runUntil(progressLimit, isReached) {
		w.fail("nothing is committed %s", situation)
	}
}
