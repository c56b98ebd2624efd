package sim

import (
	"math/rand/v2"
	"sync"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
)

// quorum stands in for Raft: a log that loses no committed entry, under controllers that come and go.
type quorum struct {
	options controller.Options
	active  *controller.Controller // nil while there is none
	image   *metadata.Image        // after the last entry
}

var defaultSettings = sync.OnceValues(func() (*config.Node, error) { return config.Load(config.Sources{}) })

func (w *world) startQuorum() {
	node, err := defaultSettings()
	w.must(err)
	w.quorum.options = controller.Options{Node: node, Random: rand.New(rand.NewPCG(w.Seed, 1))}
	w.quorum.image = metadata.Empty()
	w.electController()
	w.commit(w.quorum.active.Found(w.quorum.image, w.newID(), "", nil))
	w.tickController()
}

func (w *world) electController() {
	w.quorum.active = controller.New(w.quorum.options, w.quorum.image, w.now)
}

func (w *world) tickController() {
	if c := w.quorum.active; c != nil {
		w.commit(c.Tick(w.quorum.image, w.now))
	}
	w.after(controller.TickInterval, w.tickController)
}

// commit stores a decision, and reports whether its controller lived to reply.
func (w *world) commit(decision controller.Decision) bool {
	if len(decision.Records) == 0 {
		return true
	}
	isDeposed := w.isStormy && w.oneIn(w.plan.lossOdds)
	if !isDeposed || w.oneIn(2) {
		w.replay(decision.Records)
	}
	if isDeposed {
		w.note("the controller is replaced in the middle of a commit")
		w.electController()
	}
	return !isDeposed
}

func (w *world) replay(records []metadata.Record) {
	before := w.quorum.image
	image, err := before.Replay(before.Index()+1, metadata.Encode(records))
	if err != nil {
		w.fail("the metadata log cannot be replayed: %v", err)
		return
	}
	w.quorum.image = image
	for _, p := range w.partitions {
		if d := p.in(image); d != p.described {
			p.described = d
			w.note("%v: leader %d, epochs %d/%d, replicas %v, ISR %v, eligible %v, last known %v",
				p, d.Leader, d.LeaderEpoch, d.PartitionEpoch, d.Replicas, d.ISR, d.ELR, d.LastKnownELR)
		}
		p.hasChanged = true
	}
	for _, b := range w.brokers {
		if r := b.running; r != nil {
			w.send(controllerID, b.id, func() { r.do(func() { r.apply(image) }) })
		}
	}
}

// ask sends a request from a broker to the controller. decide returns what the broker does on the reply, if anything.
func (r *run) ask(decide func(*controller.Controller, *metadata.Image) (controller.Decision, func())) {
	r.send(r.id, controllerID, func() {
		c := r.quorum.active
		if c == nil {
			return
		}
		decision, onReply := decide(c, r.quorum.image)
		if r.commit(decision) && onReply != nil {
			r.send(controllerID, r.id, func() { r.do(onReply) })
		}
	})
}
