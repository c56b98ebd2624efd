package link

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/fetcher"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// maxFetchBytes is what one round trip can carry: at 100 ms, 160 MB/s from each broker of the source.
	maxFetchBytes = 16 << 20
	minFetchBytes = 16 << 10
	fetchWait     = 500 * time.Millisecond

	// tendInterval is how often the source's leaders are looked up without a sign that one has changed.
	tendInterval = 2 * time.Second
	// minTendPause keeps a lasting fault from taking a core.
	minTendPause = 20 * time.Millisecond
)

// copier copies the partitions of one link that this broker leads, with a fetch loop for each broker of the source.
// One goroutine tends it, and does all that a loop cannot wait for.
type copier struct {
	*run
	wake chan struct{}
	// isLost is set by a sign that a leader of the source has changed.
	isLost atomic.Bool
	meter  meter

	// These belong to the tending goroutine.
	loops     map[string]*loop // by address
	locate    locator
	locatedAt time.Time
	tended    *metadata.Image
	led       []*metadata.Topic // those with a partition in copies

	mu     sync.Mutex
	copies map[protocol.PartitionID]*partitionCopy
}

// loop is a fetch loop, with what it last heard.
type loop struct {
	*fetcher.Loop
	sinks   int
	heardMs atomic.Int64
	failure atomic.Pointer[error]
}

func newCopier(r *run) *copier {
	return &copier{run: r, wake: make(chan struct{}, 1), loops: map[string]*loop{}, tended: metadata.Empty()}
}

func (c *copier) all() []*partitionCopy {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.copies))
}

func (c *copier) lose() {
	if !c.isLost.Swap(true) {
		flow.Nudge(c.wake)
	}
}

func (c *copier) tendForever() {
	ticker := time.NewTicker(tendInterval / 2)
	defer ticker.Stop()
	for c.ctx.Err() == nil {
		began := time.Now()
		c.tend()
		flow.Pause(c.ctx, max(minTendPause, min(time.Since(began), maxRetryPause/4)))
		select {
		case <-c.wake:
		case <-ticker.C:
		case <-c.ctx.Done():
		}
	}
	for _, l := range c.loops {
		l.Close()
	}
}

func (c *copier) tend() {
	if image := c.image(); image != c.tended {
		c.takeLeaders(image)
	}
	copies := c.all()
	if len(copies) > 0 && (c.isLost.Swap(false) || time.Since(c.locatedAt) >= tendInterval) {
		locate, err := c.locator(c.ctx, c.led)
		if c.locatedAt = time.Now(); err == nil {
			c.locate = locate
		}
		if c.ctx.Err() == nil {
			c.report("finding the source's leaders", err)
		}
	}
	for _, p := range copies {
		if c.locate != nil {
			c.route(p)
		}
		p.followStart()
	}
	for address, l := range c.loops {
		if l.sinks == 0 {
			c.running.Go(l.Close)
			delete(c.loops, address)
		}
	}
	c.raiseEpochs(copies)
	c.findBounds(copies)
}

// takeLeaders makes copies hold the partitions that the image has this broker lead.
func (c *copier) takeLeaders(image *metadata.Image) {
	link, copies, leaders := c.linkIn(image), map[protocol.PartitionID]*partitionCopy{}, map[int32]bool{}
	c.tended, c.led = image, nil
	for _, t := range c.mirrors(image) {
		before := len(copies)
		for index, described := range t.Partitions() {
			id := protocol.PartitionID{TopicID: t.ID, Partition: index}
			partition, err := c.Replicas.Find(t, index)
			if leaders[described.Leader] = true; described.Leader != c.NodeID || err != nil {
				continue
			}
			if copies[id] = c.copies[id]; copies[id] == nil || copies[id].partition != partition {
				copies[id] = newPartitionCopy(c, partition, originalOf(link, t, index))
				c.isLost.Store(true)
			}
		}
		if len(copies) > before {
			c.led = append(c.led, t)
		}
	}
	for id, p := range c.copies {
		if copies[id] != p {
			c.move(p, nil, leader{}, nil)
		}
	}
	// Each broker that leads any of the link's partitions gets an equal share of its bandwidth.
	c.meter.setRate(float64(link.BytesPerSecond) / float64(max(1, len(leaders))))
	if len(copies) == 0 {
		c.report("finding the source's leaders", nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies = copies
}

// route gives a partition to the loop of its original's leader.
func (c *copier) route(p *partitionCopy) {
	to, err := c.locate(p.original)
	if err != nil {
		c.move(p, nil, leader{}, err)
		return
	}
	if c.loops[to.address] == nil {
		c.loops[to.address] = c.startLoop(to.address)
	}
	c.move(p, c.loops[to.address], to, nil)
}

// move takes nil, and the reason, for no loop.
func (c *copier) move(p *partitionCopy, to *loop, at leader, reason error) {
	from, hasChanged := p.setRoute(to, at, reason)
	if !hasChanged {
		return
	}
	if from != nil {
		from.Remove(p.original.PartitionID)
		from.sinks--
	}
	if to != nil {
		to.Add(p.original.PartitionID, p)
		to.sinks++
	}
}

func (c *copier) startLoop(address string) *loop {
	l, fetchBytes := &loop{}, int32(maxFetchBytes)
	if rate := c.started.BytesPerSecond; rate > 0 {
		fetchBytes = int32(min(max(rate/8, minFetchBytes), maxFetchBytes))
	}
	l.Loop = fetcher.Start(fetcher.Options{
		Dial: c.meter.count(c.source.dial), Address: address, Logger: c.Logger, ReplicaID: fetcher.Link,
		MaxWait: fetchWait, MinBytes: 1, MaxBytes: fetchBytes, PartitionMaxBytes: fetchBytes, MaxBackoff: fetchWait, Timeout: sourceTimeout,
		Pace: c.meter.pace,
		Heard: func(err error) {
			if err != nil {
				l.failure.Store(&err)
				c.lose()
				return
			}
			l.heardMs.Store(time.Now().UnixMilli())
			l.failure.Store(nil)
		},
	})
	return l
}

func (c *copier) raiseEpochs(copies []*partitionCopy) {
	var raises []controller.EpochRaise
	for _, p := range copies {
		if epoch := p.neededEpoch.Swap(0); epoch > 0 {
			raises = append(raises, controller.EpochRaise{Replica: p.partition.ID(), Epoch: epoch})
		}
	}
	if raises != nil {
		ctx, cancel := context.WithTimeout(c.ctx, tendInterval)
		defer cancel()
		_, _ = c.change(ctx, controller.LinkChange{Raise: raises}) // a copy that still needs it asks again
	}
}

// findBounds asks where the originals start and end, for the copies that have fallen outside them, and for all while
// a pause keeps fetches from telling.
func (c *copier) findBounds(copies []*partitionCopy) {
	isPaused := c.link().Paused
	copies = slices.DeleteFunc(copies, func(p *partitionCopy) bool { return !p.needsBounds(isPaused) })
	if len(copies) == 0 || c.locate == nil {
		return
	}
	var originals []original
	for _, p := range copies {
		originals = append(originals, p.original)
	}
	ctx, cancel := context.WithTimeout(c.ctx, 2*tendInterval)
	defer cancel()
	found := c.source.boundsOf(ctx, c.locate, originals)
	for _, p := range copies {
		p.takeBounds(found[p.original])
	}
}
