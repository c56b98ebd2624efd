package sim

import (
	"bytes"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// tickInterval is the longest time between two heartbeats of a broker, and between two looks at its replicas.
const tickInterval = 800 * time.Millisecond

// broker is a machine. It outlasts its processes.
type broker struct {
	*world
	id      int32
	disk    *disk
	skew    time.Duration // of the clock that its coordinators read
	running *run          // nil while it is down
	// lastLoss is an id from when it last lost data. Those of its later runs are higher.
	lastLoss protocol.UUID
}

// hidesLoss reports whether the controller knows it by a run from before it lost data.
func (b *broker) hidesLoss() bool {
	return bytes.Compare(b.quorum.image.Broker(b.id).Incarnation[:], b.lastLoss[:]) < 0
}

// run is one process of a broker.
type run struct {
	*broker
	registration controller.Registration
	epoch        int64           // 0 until it has registered
	image        *metadata.Image // nil until it has applied its registration
	replicas     [maxPartitions]*replica
	pausedUntil  time.Time
}

// do runs work in the process, once it is awake, unless it has ended.
func (r *run) do(work func()) {
	switch {
	case r.running != r:
	case r.now.Before(r.pausedUntil):
		r.later(r.pausedUntil.Sub(r.now)+r.within(time.Millisecond), work)
	default:
		work()
	}
}

func (r *run) later(delay time.Duration, work func()) { r.after(delay, func() { r.do(work) }) }

func (b *broker) start() {
	if b.running != nil {
		return
	}
	b.note("broker %d starts", b.id)
	r := &run{broker: b, registration: controller.Registration{CleanEpoch: b.disk.cleanEpoch, StartedMs: b.now.UnixMilli(), Broker: metadata.Broker{
		ID: b.id, Incarnation: b.newID(), Dirs: []protocol.UUID{b.disk.id}, Features: metadata.SupportedFeatures(),
	}}}
	b.running, b.disk.cleanEpoch = r, -1
	r.tick()
}

func (r *run) tick() {
	if r.epoch == 0 {
		r.register()
	} else {
		r.heartbeat()
	}
	for _, replica := range r.replicas {
		if replica != nil {
			replica.tick()
		}
	}
	r.later(tickInterval/2+r.within(tickInterval/2), r.tick)
}

func (r *run) register() {
	r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
		if !r.isStormy && r.running != r { // it could still dismiss a successor, which is a fault like any other
			return controller.Decision{}, nil
		}
		decision, epoch, err := c.Register(image, r.registration, r.now)
		if err != nil {
			return decision, nil
		}
		return decision, func() {
			r.epoch = max(r.epoch, epoch)
			r.heartbeat()
		}
	})
}

// heartbeat also brings the metadata, should a change have been lost on its way.
func (r *run) heartbeat() {
	beat, known := controller.Heartbeat{BrokerID: r.id, BrokerEpoch: r.epoch}, r.image
	if r.image != nil {
		if self := r.image.Broker(r.id); self.Fenced {
			beat.AppliedEpoch = self.Epoch
		}
		beat.LogEnds = r.leaderlessLogs()
	}
	r.ask(func(c *controller.Controller, image *metadata.Image) (decision controller.Decision, onReply func()) {
		due, err := c.Heartbeat(image, beat, r.now)
		if due {
			decision = c.Tick(image, r.now)
		}
		switch {
		case err != nil: // its registration has been replaced, so the process stops, and is started again
			onReply = func() { r.kill(); r.after(time.Second, r.start) }
		case image != known:
			onReply = func() { r.apply(image) }
		}
		return decision, onReply
	})
}

func (r *run) leaderlessLogs() (ends []controller.LogEnd) {
	for _, replica := range r.replicas {
		if replica != nil && replica.described.Leader == metadata.NoLeader {
			ends = append(ends, controller.LogEnd{
				TopicID: replica.topicID, Partition: replica.partition.Partition, LeaderEpoch: replica.described.LeaderEpoch,
				LastEpoch: replica.log.LastEpoch(), EndOffset: replica.log.EndOffset(),
			})
		}
	}
	return ends
}

// apply takes a later image, and may skip some as a snapshot does.
func (r *run) apply(image *metadata.Image) {
	if self := image.Broker(r.id); self == nil || self.Epoch != r.epoch || r.image != nil && image.Index() <= r.image.Index() {
		return
	}
	r.image = image
	for _, p := range r.partitions {
		if topic := image.Topic(p.Topic); topic != nil {
			r.applyPartition(p, isr.View{Image: image, Topic: topic, Partition: topic.Partition(p.Partition)})
		}
	}
}

func (r *run) applyPartition(p *partition, view isr.View) {
	isAssigned := slices.Contains(view.Partition.Replicas, r.id) && view.Partition.Dir(r.id) == r.disk.id
	if !isAssigned || r.isLeftOver(p, view.Partition) {
		if old := r.replicas[p.slot]; old != nil {
			old.resign()
		}
		r.replicas[p.slot] = nil
		r.removeLog(p)
	}
	if !isAssigned {
		return
	}
	if r.replicas[p.slot] == nil {
		r.replicas[p.slot] = &replica{run: r, partition: p, topicID: view.Topic.ID, log: r.ensureLog(p)}
	}
	r.replicas[p.slot].assume(view)
}

// isLeftOver reports whether a replica that is being added has a compacted log from before, for which no tombstone
// has waited.
func (r *run) isLeftOver(p *partition, described *metadata.Partition) bool {
	held := r.replicas[p.slot]
	return r.plan.compactionOdds > 0 && described.Leader != metadata.NoLeader && slices.Contains(described.Adding, r.id) &&
		!slices.Contains(described.Claimants(), r.id) &&
		(held == nil || held.described.Leader == metadata.NoLeader || !slices.Contains(held.described.Adding, r.id))
}

// kill ends the process. The machine keeps what it wrote, synced or not.
func (b *broker) kill() {
	if b.running != nil {
		b.end()
		b.recoverLogs(b.disk.fs)
	}
}

func (b *broker) end() {
	r := b.running
	if r == nil {
		return
	}
	b.note("broker %d ends", b.id)
	b.running = nil
	if since := b.now; b.oneIn(2) {
		b.send(b.id, controllerID, func() {
			if c := b.quorum.active; c != nil {
				c.Refused(b.id, r.epoch, since)
			}
		})
	}
}

// stop is a controlled shutdown, which goes ahead even if the controller does not answer.
func (r *run) stop() {
	epoch := r.epoch
	if epoch == 0 {
		return
	}
	r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
		decision, _ := c.HandOver(image, r.id, epoch) // a refusal comes with no records
		return decision, nil
	})
	r.later(r.within(time.Second), func() {
		r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
			decision, _ := c.ShutDown(image, r.id, epoch)
			return decision, nil
		})
		for _, l := range r.disk.logs {
			r.takeCheckpoint(l)
		}
		r.kill()
		r.disk.cleanEpoch = epoch
		r.restartLater(r.broker)
	})
}
