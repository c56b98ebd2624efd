package sim

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const heartbeatInterval = 500 * time.Millisecond

// broker is a machine. It outlasts its processes.
type broker struct {
	*world
	id      int32
	disk    *disk
	running *run // nil while it is down
	// lostAfterEpoch is the last broker epoch that had been given out when it last lost data.
	lostAfterEpoch int64
}

type disk struct {
	id         protocol.UUID
	logs       [partitions]log
	cleanEpoch int64
}

func (w *world) newID() (id protocol.UUID) {
	binary.BigEndian.PutUint64(id[8:], w.unique())
	return id
}

func (w *world) newDisk() *disk { return &disk{id: w.newID(), cleanEpoch: -1} }

// run is one process of a broker.
type run struct {
	*broker
	epoch       int64           // 0 until it has registered
	image       *metadata.Image // nil until it has applied its registration
	replicas    [partitions]*replica
	pausedUntil time.Time
}

// do runs work in the process, once it is awake, unless it has ended.
func (r *run) do(work func()) {
	switch {
	case r.running != r:
	case r.now.Before(r.pausedUntil):
		r.after(r.pausedUntil.Sub(r.now)+r.within(time.Millisecond), func() { r.do(work) })
	default:
		work()
	}
}

func (r *run) every(longest time.Duration, work func()) {
	r.after(longest/2+r.within(longest/2), func() {
		r.do(func() {
			work()
			r.every(longest, work)
		})
	})
}

func (b *broker) start() {
	if b.running != nil {
		return
	}
	b.note("broker %d starts", b.id)
	r := &run{broker: b}
	registration := controller.Registration{CleanEpoch: b.disk.cleanEpoch, Broker: metadata.Broker{
		ID: b.id, Incarnation: b.newID(), Dirs: []protocol.UUID{b.disk.id}, Features: metadata.SupportedFeatures(),
	}}
	b.running, b.disk.cleanEpoch = r, -1
	r.every(heartbeatInterval, func() {
		if r.epoch == 0 {
			r.register(registration)
		} else {
			r.heartbeat()
		}
	})
	r.every(200*time.Millisecond, r.pullMetadata)
	r.every(150*time.Millisecond, func() {
		for _, replica := range r.replicas {
			if replica != nil {
				replica.tick()
			}
		}
	})
}

func (r *run) register(registration controller.Registration) {
	r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
		decision, epoch, err := c.Register(image, registration, r.now)
		if err != nil {
			return decision, nil
		}
		return decision, func() { r.epoch = max(r.epoch, epoch) }
	})
}

func (r *run) heartbeat() {
	beat := controller.Heartbeat{BrokerID: r.id, BrokerEpoch: r.epoch}
	if r.image != nil {
		if self := r.image.Broker(r.id); self.Fenced {
			beat.AppliedEpoch = self.Epoch
		}
		beat.LogEnds = r.leaderlessLogs()
	}
	r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
		due, err := c.Heartbeat(image, beat, r.now)
		switch {
		case err != nil:
			// Its registration has been replaced, so the process stops, and is started again.
			return controller.Decision{}, func() { r.kill(); r.after(time.Second, r.start) }
		case due:
			return c.Tick(image, r.now), nil
		}
		return controller.Decision{}, nil
	})
}

func (r *run) leaderlessLogs() (ends []controller.LogEnd) {
	for index, replica := range r.replicas {
		if replica != nil && replica.described.Leader == metadata.NoLeader {
			ends = append(ends, controller.LogEnd{
				TopicID: r.image.Topic(topicName).ID, Partition: int32(index), LeaderEpoch: replica.described.LeaderEpoch,
				LastEpoch: replica.log.lastEpoch(), EndOffset: replica.log.EndOffset(),
			})
		}
	}
	return ends
}

// pullMetadata brings a later image, though not always the latest, and may skip some as a snapshot does.
func (r *run) pullMetadata() {
	r.ask(func(_ *controller.Controller, _ *metadata.Image) (controller.Decision, func()) {
		images := r.quorum.images
		image := images[max(0, len(images)-1-r.random.IntN(3))]
		return controller.Decision{}, func() { r.apply(image) }
	})
}

func (r *run) apply(image *metadata.Image) {
	if self := image.Broker(r.id); self == nil || self.Epoch != r.epoch || r.image != nil && image.Index() <= r.image.Index() {
		return
	}
	r.image = image
	topic := image.Topic(topicName)
	if topic == nil {
		return
	}
	for index, p := range topic.Partitions() {
		if !slices.Contains(p.Replicas, r.id) || p.Dir(r.id) != r.disk.id {
			r.replicas[index], r.disk.logs[index] = nil, log{}
			continue
		}
		if r.replicas[index] == nil {
			r.replicas[index] = &replica{run: r, index: index, log: &r.disk.logs[index]}
		}
		r.replicas[index].assume(topic, p)
	}
}

// kill ends the process. The machine keeps what it wrote, synced or not.
func (b *broker) kill() {
	r := b.running
	if r == nil {
		return
	}
	b.note("broker %d ends", b.id)
	b.running = nil
	for i := range b.disk.logs {
		b.disk.logs[i].highWatermark = b.random.Int64N(b.disk.logs[i].highWatermark + 1) // from a checkpoint of any age
	}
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
	r.after(r.within(time.Second), func() {
		r.do(func() {
			r.ask(func(c *controller.Controller, image *metadata.Image) (controller.Decision, func()) {
				decision, _ := c.ShutDown(image, r.id, epoch)
				return decision, nil
			})
			for i := range r.disk.logs {
				r.disk.logs[i].sync()
			}
			r.kill()
			r.disk.cleanEpoch = epoch
		})
	})
}
