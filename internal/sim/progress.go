package sim

import (
	"slices"
	"time"
)

const progressLimit = time.Minute

// found starts every node, creates the topics, and starts the clients.
func (w *world) found() {
	w.note("%+v", w.plan)
	w.startQuorum()
	for _, b := range w.brokers {
		b.start()
	}
	w.runUntil(progressLimit, func() bool {
		return !slices.ContainsFunc(w.brokers, func(b *broker) bool { return !w.quorum.image.Broker(b.id).Active() })
	})
	w.createTopics()
	if w.plan.allowsOneReplica {
		w.setMinimum(1)
	}
	w.startClients()
}

func (w *world) heal() {
	w.note("the faults end")
	w.isStormy, w.network = false, network{}
	if w.quorum.active == nil {
		w.electController()
	}
	w.setMinimum(2)
	for _, b := range w.brokers {
		b.start()
	}
	w.expectProgress("in a healthy cluster")
	if !w.runUntil(progressLimit, w.isWhole) {
		w.fail("stall: the cluster does not become whole again")
	}
}

// loseOneForGood holds one fault for ever, since healing at random hides livelocks.
func (w *world) loseOneForGood() {
	w.network.lost = pick(w, w.brokers...)
	w.note("broker %d is cut off for good", w.network.lost.id)
	w.runFor(w.plan.latency) // for the replies that are on their way
	w.expectProgress("with one broker cut off")
}

// isWhole reports whether every partition has all its replicas in sync.
func (w *world) isWhole() bool {
	return !slices.ContainsFunc(w.partitions, func(p *partition) bool {
		d := p.described
		return d.Reassigning() || len(d.ISR) < len(d.Replicas) || slices.ContainsFunc(d.ISR, w.isStale)
	})
}

// isStale reports whether the controller has yet to learn that the run of a broker that it knows has ended.
func (w *world) isStale(id int32) bool {
	r := w.brokers[id-1].running
	return r == nil || r.epoch != w.quorum.image.Broker(id).Epoch
}

// expectProgress fails unless soon every transaction that is open now has ended, every client has got more work done,
// and the group has shared out its partitions.
func (w *world) expectProgress(situation string) {
	var ends []int64
	for _, p := range w.partitions {
		ends = append(ends, p.end())
	}
	for _, s := range w.seats {
		s.successes = 0
	}
	hindrance := func() (subject any, plight string) {
		for _, s := range w.seats {
			if s.successes == 0 && !w.isSpare(s) {
				return s.latest, "gets nothing done"
			}
		}
		for _, p := range w.partitions {
			if r := w.leaderOf(p); r == nil || r.log.LastStableOffset() < ends[p.slot] {
				return p, "has a last stable offset that stands still"
			}
		}
		if w.offsets != nil && !w.isSharedOut() {
			return "the group", "does not share out its partitions"
		}
		return nil, ""
	}
	if !w.runUntil(progressLimit, func() bool { subject, _ := hindrance(); return subject == nil }) {
		subject, plight := hindrance()
		w.fail("stall: %v %s %s", subject, plight, situation)
	}
}

// isSpare reports whether a seat's process is a member that may have got no partition.
func (w *world) isSpare(s *seat) bool {
	return len(w.members) > int(w.inputs) && slices.ContainsFunc(w.members, func(m *member) bool { return m.seat == s && m.owned == 0 })
}

func (w *world) isSharedOut() bool {
	var owned inputSet
	for _, m := range w.members {
		if owned&m.owned != 0 {
			return false
		}
		owned |= m.owned
	}
	return owned == w.allInputs()
}
