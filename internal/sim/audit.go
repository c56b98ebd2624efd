package sim

import (
	"reflect"
	"slices"
	"sort"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/coordinator"
)

// This file holds the checks that read a whole log. They run at random times, and on every replica at the end.

func (w *world) auditAll() {
	for _, b := range w.brokers {
		if b.running == nil {
			continue
		}
		for _, r := range b.running.replicas {
			if r != nil {
				r.audit(0)
			}
		}
	}
}

func (r *replica) audit(from int64) {
	switch leader := r.leaderOf(r.partition); {
	case r.partition.Topic == dataTopic:
		r.checkCommittedRead(max(from, r.log.StartOffset()))
	case leader == nil:
	case r.partition == r.transactions:
		checkReplay(r, leader.txns)
	default:
		checkReplay(r, leader.groups)
	}
}

// checkReplay checks that a replica that has the leader's whole log, however compacted, would load the same state.
func checkReplay[M coordinator.Machine](r *replica, live *shard[M]) {
	if live.unavailable() != nil || r.log.EndOffset() != live.log.EndOffset() || r.log.LastEpoch() != live.log.LastEpoch() {
		return
	}
	r.Counts[ComparedReplays]++
	if got, want := live.role.describe(replay(r, live.role), live.machine), live.role.describe(live.machine, live.machine); !reflect.DeepEqual(got, want) {
		r.fail("replay: %v on broker %d gives\n%+v, but the coordinator has\n%+v", r.partition, r.id, got, want)
	}
}

// checkCommittedRead reads as a consumer with read_committed does, and must get just the writes that count.
func (r *replica) checkCommittedRead(from int64) {
	p, stable := r.partition, r.log.LastStableOffset()
	due := p.entries[sort.Search(len(p.entries), func(i int) bool { return p.entries[i].offset >= from }):]
	passOver := func(below int64) {
		for ; len(due) > 0 && due[0].offset < below; due = due[1:] {
			if due[0].isVisible || due[0].settledAt == 0 {
				r.fail("lost write: a committed read of %v on broker %d passes over offset %d", p, r.id, due[0].offset)
			}
		}
	}
	if len(due) == 0 {
		return
	}
	r.readCommitted(due[0].offset, stable, func(b batch.Batch) {
		if passOver(b.BaseOffset()); len(due) == 0 || due[0].offset != b.BaseOffset() || due[0].write != r.writeIn(b) {
			r.fail("replica divergence: %v on broker %d has another write at %d than the committed one", p, r.id, b.BaseOffset())
			return
		}
		if !due[0].isVisible {
			r.fail("aborted read: a committed read of %v on broker %d gets offset %d", p, r.id, b.BaseOffset())
		}
		due = due[1:]
	})
	passOver(stable)
}

// readCommitted fetches in stretches of any length, and filters each by its own list of aborted transactions.
func (r *replica) readCommitted(offset, stable int64, deliver func(batch.Batch)) {
	for offset < stable {
		_, next := r.read(offset, stable, 1+r.random.IntN(4000))
		if next == offset {
			return
		}
		listed, err := r.log.Aborted(offset, next)
		if r.must(err); r.Sabotage == IgnoreAbortedList {
			listed = nil
		}
		isAborting := map[int64]bool{}
		r.eachBatch(offset, next, func(b batch.Batch) {
			listed = slices.DeleteFunc(listed, func(t commitlog.AbortedTransaction) bool {
				isAborting[t.ProducerID] = isAborting[t.ProducerID] || t.FirstOffset <= b.LastOffset()
				return t.FirstOffset <= b.LastOffset()
			})
			if marker, isMarker := b.Marker(); isMarker && !marker.Commit {
				delete(isAborting, marker.ProducerID)
			} else if !b.IsControl() && b.Count() > 0 && (!b.IsTransactional() || !isAborting[b.ProducerID()]) {
				deliver(b)
			}
		})
		offset = next
	}
}
