package api

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// A write costs more than checking a small batch. So when a producer's requests have queued up, their batches are
// gathered, and a partition's share one write. Nothing waits for a request that has not arrived.
const (
	maxGatheredRequests = 32
	maxGatheredItems    = 2048 // topics and partitions, whether or not they exist
)

// gathering is the requests whose appends one connection has postponed.
type gathering struct {
	batches replica.Gathering
	shares  []gatheredShare // one for each of the batches
	calls   []*produceCall
	items   int
}

type gatheredShare struct {
	call      *produceCall
	topic     *metadata.Topic
	partition *replica.Partition
	index     int // in the call's results
}

var (
	gatherings = sync.Pool{New: func() any { return new(gathering) }}
	// The number in use bounds their memory. A connection that finds too many appends at once.
	openGatherings    atomic.Int32
	maxOpenGatherings = int32(4 * runtime.GOMAXPROCS(0))
)

// gatherOrCatchUp leaves the connection with a gathering that has room for the request, or else with nothing postponed.
// A request is appended at once if it has no reply to carry an error, may have to wait for its coordinator, or may be timed
// for a quota.
func (c *conn) gatherOrCatchUp(call *wire.Call, req *produceRequest) {
	if c.gathering == nil && !call.IsFollowed() {
		return
	}
	items, largest := len(req.topics)+len(req.partitions), 0
	for i := range req.partitions {
		largest = max(largest, len(req.partitions[i].records))
	}
	if req.acks == 0 || req.transactionalID != nil || c.usage.image != nil ||
		items > maxGatheredItems || !replica.IsWorthGathering(len(call.Body), largest) {
		c.CatchUp()
		return
	}
	if g := c.gathering; g != nil {
		if len(g.calls) < maxGatheredRequests && g.items+items <= maxGatheredItems && g.batches.HasRoom(len(call.Body)) {
			g.items += items
			return
		}
		c.CatchUp()
	}
	if openGatherings.Add(1) > maxOpenGatherings {
		openGatherings.Add(-1)
		return
	}
	c.gathering = gatherings.Get().(*gathering)
	c.gathering.items = items
	c.Postpone(c.appendGathered)
}

func (c *conn) appendGathered() {
	defer openGatherings.Add(-1)
	g, now := c.gathering, time.Now()
	c.gathering = nil
	g.batches.Append(now, func(i int, produced replica.Produced, err error) {
		share := g.shares[i]
		if err := share.call.conclude(share.index, share.partition, produced, err); err != nil {
			c.describeFailure(share.call, share.topic, &share.call.results[share.index], err)
		}
	})
	// The last reply is filled in first, so that they all leave together.
	for i := len(g.calls) - 1; i >= 0; i-- {
		g.calls[i].replyOnCommit(now)
	}
	clear(g.shares)
	clear(g.calls)
	g.shares, g.calls = g.shares[:0], g.calls[:0]
	gatherings.Put(g)
}
