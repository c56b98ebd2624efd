package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const stormLength = 30 * time.Second

// storm throws faults. Each seed leaves some kinds out, and has its own pace, so that rare ones get their turn.
func (w *world) storm() {
	anywhere := func(fault func(*broker)) func() { return func() { fault(pick(w, w.brokers...)) } }
	faults := slices.DeleteFunc([]func(){
		anywhere(w.killOne), anywhere(w.stopOne), anywhere(w.pauseOne), anywhere(w.cutPower), anywhere(w.wipeOne),
		anywhere(w.isolateOne), anywhere(w.estrangeOne), anywhere(w.retireOne),
		w.killAll, w.cutAllPower, w.cutLink, w.stopQuorum,
		w.reassign, w.changeMinimum, w.electPreferred, w.growInput,
	}, func(func()) bool { return w.oneIn(2) })
	pace := time.Second + w.within(9*time.Second)
	w.isStormy = true
	for end := w.now.Add(stormLength); w.now.Before(end) && w.failure == nil; {
		if w.runFor(w.within(pace)); len(faults) > 0 {
			w.Counts[Faults]++
			pick(w, faults...)()
		}
	}
}

// ambush may strike a broker that has just written, since few faults at random times would find work half done.
func (w *world) ambush(b *broker) {
	if w.isStormy && w.oneIn(w.plan.ambushOdds) {
		w.Counts[Faults]++
		fault := pick(w, w.killOne, w.cutPower, w.pauseOne, w.isolateOne, w.estrangeOne)
		w.after(w.within(pick(w, time.Microsecond, 3*w.plan.latency)), func() {
			if w.isStormy {
				fault(b)
			}
		})
	}
}

func (w *world) restartLater(b *broker) { w.after(w.within(4*time.Second), b.start) }

func (w *world) killOne(b *broker) {
	b.kill()
	w.restartLater(b)
}

// retireOne keeps a broker down for longer than tombstones are kept.
func (w *world) retireOne(b *broker) {
	if !slices.ContainsFunc(w.brokers, func(other *broker) bool { return other.running == nil }) {
		b.kill()
		w.after(w.within(stormLength), b.start)
	}
}

func (w *world) killAll() {
	for _, b := range w.brokers {
		w.killOne(b)
	}
}

func (w *world) stopOne(b *broker) {
	if r := b.running; r != nil && w.now.After(r.pausedUntil) {
		r.stop()
	}
}

func (w *world) pauseOne(b *broker) {
	if r := b.running; r != nil {
		r.pausedUntil = w.now.Add(w.within(5 * time.Second))
		w.note("broker %d pauses until %v", r.id, r.pausedUntil.Sub(start))
	}
}

// mayDamage reports whether b may lose acknowledged records now, within the contract: fewer machines than
// min.insync.replicas at a time.
func (w *world) mayDamage(b *broker) bool {
	if w.plan.allowsOneReplica {
		return false
	}
	if w.damaged != nil && w.damaged != b {
		if w.damaged.hidesLoss() ||
			slices.ContainsFunc(w.partitions, func(p *partition) bool { return len(p.described.ISR) < 2 }) {
			return false
		}
	}
	w.damaged = b
	return true
}

func (w *world) cutPower(b *broker) {
	if w.plan.isSynced || w.mayDamage(b) {
		b.losePower()
	}
}

func (w *world) cutAllPower() {
	if w.plan.isSynced {
		for _, b := range w.brokers {
			b.losePower()
		}
	}
}

func (b *broker) losePower() {
	b.note("broker %d loses power", b.id)
	if r := b.running; r != nil && b.Sabotage == ClaimCleanStop {
		b.disk.cleanEpoch = r.epoch
	}
	b.end()
	b.recoverLogs(b.disk.fs.Crash(b.random.Uint64()))
	if !b.plan.isSynced {
		b.lastLoss = b.newID()
	}
	b.restartLater(b)
}

func (w *world) wipeOne(b *broker) {
	if w.mayDamage(b) {
		w.note("broker %d gets a new disk", b.id)
		b.end()
		b.disk, b.lastLoss = w.newDisk(), w.newID()
		w.restartLater(b)
	}
}

func (w *world) cutLink() {
	nodes := int32(len(w.brokers)) + 1
	l := link{w.random.Int32N(nodes), w.random.Int32N(nodes)}
	w.note("node %d cannot reach node %d", l.from, l.to)
	w.sever(l)
}

// sever cuts links, each for a time of its own.
func (w *world) sever(links ...link) {
	least := w.within(6 * time.Second)
	for _, l := range links {
		w.network.cut[l.from][l.to] = true
		w.after(least+w.within(2*time.Second), func() { w.network.cut[l.from][l.to] = false })
	}
}

// isolateOne leaves a broker its clients.
func (w *world) isolateOne(b *broker) {
	w.note("broker %d is cut off from the other nodes", b.id)
	var links []link
	for other := range int32(len(w.brokers)) + 1 {
		links = append(links, link{b.id, other}, link{other, b.id})
	}
	w.sever(links...)
}

// estrangeOne lets a broker go on with its peers as if it still led.
func (w *world) estrangeOne(b *broker) {
	w.note("broker %d is cut off from the controller", b.id)
	w.sever(link{b.id, controllerID}, link{controllerID, b.id})
}

func (w *world) stopQuorum() {
	w.note("the quorum is down")
	w.quorum.active = nil
	w.after(w.within(6*time.Second), w.electController)
}

// reassign moves a partition, or cancels its move. The controller may refuse either.
func (w *world) reassign() {
	c, p := w.quorum.active, pick(w, w.partitions...)
	if c == nil {
		return
	}
	move := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: p.Partition}
	if !w.oneIn(4) {
		for _, i := range w.random.Perm(len(w.brokers))[:min(len(w.brokers), factor+w.random.IntN(2))] {
			move.Replicas = append(move.Replicas, int32(i)+1)
		}
	}
	w.note("%v is reassigned to %v", p, move.Replicas)
	decision, _ := c.AlterReassignments(w.quorum.image, &kmsg.AlterPartitionAssignmentsRequest{
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{move}}},
	})
	w.commit(decision)
}

func (w *world) changeMinimum() {
	if w.plan.allowsOneReplica && w.oneIn(2) {
		w.setMinimum(1)
	} else {
		w.setMinimum(2 + w.random.IntN(2))
	}
}

func (w *world) setMinimum(replicas int) {
	c := w.quorum.active
	if c == nil {
		return
	}
	w.note("min.insync.replicas is set to %d", replicas)
	req := &kmsg.IncrementalAlterConfigsRequest{}
	for topic := range w.quorum.image.Topics() {
		req.Resources = append(req.Resources, kmsg.IncrementalAlterConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic.Name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "min.insync.replicas", Value: new(strconv.Itoa(replicas))}},
		})
	}
	decision, _ := c.IncrementalAlterConfigs(w.quorum.image, req)
	w.commit(decision)
}

func (w *world) electPreferred() {
	if c := w.quorum.active; c != nil {
		decision, _ := c.ElectLeaders(w.quorum.image, &kmsg.ElectLeadersRequest{})
		w.commit(decision)
	}
}
