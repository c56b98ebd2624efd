package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	stormLength   = time.Minute
	progressLimit = time.Minute
)

// found starts every node, and creates the topic.
func (w *world) found() {
	w.startQuorum()
	for _, b := range w.brokers {
		b.start()
	}
	w.runUntil(progressLimit, func() bool {
		return !slices.ContainsFunc(w.brokers, func(b *broker) bool { return !w.quorum.image().Broker(b.id).Active() })
	})
	decision, resp := w.quorum.active.CreateTopics(w.quorum.image(), &kmsg.CreateTopicsRequest{
		Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topicName, NumPartitions: partitions, ReplicationFactor: factor}},
	})
	if w.commit(decision); resp.Topics[0].ErrorCode != 0 {
		w.fail("cannot create the topic: error %d", resp.Topics[0].ErrorCode)
	}
}

// storm throws faults. Each seed leaves some kinds out, and has its own pace, so that rare ones get their turn.
func (w *world) storm() {
	faults := slices.DeleteFunc([]func(){
		w.killOne, w.killAll, w.stopOne, w.pauseOne, w.cutPower, w.cutAllPower, w.wipeOne,
		w.cutLink, w.isolateOne, w.stopQuorum, w.reassign, w.changeMinimum, w.electPreferred,
	}, func(func()) bool { return w.oneIn(3) })
	pace := time.Second + w.within(8*time.Second)
	w.network.isLossy = !w.oneIn(4)
	for end := w.now.Add(stormLength); w.now.Before(end) && w.failure == nil && len(faults) > 0; {
		w.runUntil(w.within(pace), func() bool { return false })
		faults[w.random.IntN(len(faults))]()
	}
}

func (w *world) heal() {
	w.note("the faults end")
	w.network.isLossy = false
	w.runUntil(10*time.Second, func() bool { return false }) // each fault has set a time for its own end
	w.setMinimum(2)
	if !w.runUntil(progressLimit, w.isWhole) {
		w.fail("the cluster does not become whole again")
	}
	w.expectCommits("in a healthy cluster")
}

// loseOneForGood holds one fault for ever, since healing at random hides livelocks.
func (w *world) loseOneForGood() {
	w.isolate(w.anyBroker().id)
	w.expectCommits("with one broker cut off")
}

func (w *world) restartLater(b *broker) { w.after(time.Second+w.within(5*time.Second), b.start) }

func (w *world) killOne() {
	b := w.anyBroker()
	b.kill()
	w.restartLater(b)
}

func (w *world) killAll() {
	for _, b := range w.brokers {
		b.kill()
		w.restartLater(b)
	}
}

func (w *world) stopOne() {
	if r := w.anyBroker().running; r != nil && w.now.After(r.pausedUntil) {
		r.stop()
		w.after(4*time.Second+w.within(5*time.Second), r.start)
	}
}

func (w *world) pauseOne() {
	if r := w.anyBroker().running; r != nil {
		r.pausedUntil = w.now.Add(w.within(3 * time.Second))
		w.note("broker %d pauses until %v", r.id, r.pausedUntil.Sub(start))
	}
}

// mayDamage reports whether b may lose acknowledged records now, within the contract: fewer machines than
// min.insync.replicas at a time.
func (w *world) mayDamage(b *broker) bool {
	if w.damaged != nil && w.damaged != b {
		image := w.quorum.image()
		if image.Broker(w.damaged.id).Epoch <= w.damaged.lostAfterEpoch {
			return false
		}
		for _, p := range w.topic().Partitions() {
			if len(p.ISR) < 2 {
				return false
			}
		}
	}
	w.damaged = b
	return true
}

func (w *world) cutPower() {
	if b := w.anyBroker(); w.isSynced || w.mayDamage(b) {
		b.losePower()
	}
}

func (w *world) cutAllPower() {
	if w.isSynced {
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
	b.kill()
	for i := range b.disk.logs {
		log := &b.disk.logs[i]
		log.truncate(log.synced + b.random.Int64N(log.EndOffset()-log.synced+1))
	}
	if !b.isSynced {
		b.lostAfterEpoch = b.quorum.image().Cluster().LastBrokerEpoch
	}
	b.restartLater(b)
}

func (w *world) wipeOne() {
	if b := w.anyBroker(); w.mayDamage(b) {
		w.note("broker %d gets a new disk", b.id)
		b.kill()
		b.disk, b.lostAfterEpoch = w.newDisk(), w.quorum.image().Cluster().LastBrokerEpoch
		w.restartLater(b)
	}
}

func (w *world) cutLink() {
	nodes := int32(len(w.brokers)) + 1
	l := link{w.random.Int32N(nodes), w.random.Int32N(nodes)}
	w.note("node %d cannot reach node %d", l.from, l.to)
	w.network.cut[l] = true
	w.mendLater(l)
}

func (w *world) mendLater(l link) {
	w.after(w.within(9*time.Second), func() { delete(w.network.cut, l) })
}

func (w *world) isolateOne() {
	for _, l := range w.isolate(w.anyBroker().id) {
		w.mendLater(l)
	}
}

func (w *world) isolate(id int32) (links []link) {
	w.note("broker %d is cut off", id)
	for other := range int32(len(w.brokers)) + 1 {
		links = append(links, link{id, other}, link{other, id})
	}
	for _, l := range links {
		w.network.cut[l] = true
	}
	return links
}

func (w *world) stopQuorum() {
	w.note("the quorum is down")
	w.quorum.active = nil
	w.after(w.within(6*time.Second), w.electController)
}

// reassign moves a partition, or cancels its move. The controller may refuse either.
func (w *world) reassign() {
	c := w.quorum.active
	if c == nil {
		return
	}
	move := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: w.random.Int32N(partitions)}
	if !w.oneIn(4) {
		for _, i := range w.random.Perm(len(w.brokers))[:factor] {
			move.Replicas = append(move.Replicas, int32(i)+1)
		}
	}
	w.note("partition %d is reassigned to %v", move.Partition, move.Replicas)
	decision, _ := c.AlterReassignments(w.quorum.image(), &kmsg.AlterPartitionAssignmentsRequest{
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topicName, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{move}}},
	})
	w.commit(decision)
}

func (w *world) changeMinimum() { w.setMinimum(2 + w.random.IntN(2)) }

func (w *world) setMinimum(replicas int) {
	c := w.quorum.active
	if c == nil {
		return
	}
	w.note("min.insync.replicas is set to %d", replicas)
	decision, _ := c.IncrementalAlterConfigs(w.quorum.image(), &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topicName,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "min.insync.replicas", Value: new(strconv.Itoa(replicas))}},
		}},
	})
	w.commit(decision)
}

func (w *world) electPreferred() {
	if c := w.quorum.active; c != nil {
		decision, _ := c.ElectLeaders(w.quorum.image(), &kmsg.ElectLeadersRequest{})
		w.commit(decision)
	}
}
