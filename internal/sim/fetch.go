package sim

import (
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
)

const fetchBackoff = 400 * time.Millisecond

type fetchRequest struct {
	isr.Fetch
	leaderEpoch, lastEpoch int32
	from                   *replica
	sentAt                 time.Time
}

type fetchResponse struct {
	isRefused     bool
	isOutOfRange  bool
	startOffset   int64
	batches       []byte
	highWatermark int64
	diverges      bool
	divergence    isr.EpochEnd
}

func (r *replica) fetch() {
	if r.described.Leader == metadata.NoLeader {
		return
	}
	if r.plan.isSynced && r.Sabotage != ClaimUnsynced {
		r.must(r.log.Sync())
	}
	r.fetchedAt = r.now
	req := &fetchRequest{
		Fetch:       isr.Fetch{Replica: r.id, BrokerEpoch: r.epoch, Offset: r.log.EndOffset()},
		leaderEpoch: r.described.LeaderEpoch, lastEpoch: r.log.LastEpoch(), from: r, sentAt: r.now,
	}
	source := r.brokers[r.described.Leader-1]
	r.send(r.id, source.id, func() {
		if process := source.running; process != nil {
			process.do(func() { process.serveFetch(req) })
		}
	})
}

func (r *run) serveFetch(req *fetchRequest) {
	held := r.replicas[req.from.partition.slot]
	if held == nil || held.leader == nil || held.leader.Epoch() != req.leaderEpoch || !held.leader.Accepts(req.Fetch) {
		r.answerFetch(req, fetchResponse{isRefused: true})
		return
	}
	log := held.log
	switch end, diverges := isr.Divergence(log, req.lastEpoch, req.Offset); {
	case isr.IsOutOfRange(log, req.lastEpoch, req.Offset), !diverges && req.Offset > log.EndOffset():
		r.answerFetch(req, fetchResponse{isOutOfRange: true, startOffset: log.StartOffset()})
		return
	case diverges && (r.Sabotage != SkipDivergenceCheck || req.Offset > log.EndOffset()):
		r.answerFetch(req, fetchResponse{diverges: true, divergence: end})
		return
	}
	held.leader.Fetched(req.Fetch, log.EndOffset(), r.now)
	held.review()
	// A follower is not always told of a new high watermark at once, so many are elected with an old one.
	if req.Offset == log.EndOffset() && (req.from.log.HighWatermark() >= log.HighWatermark() || !r.oneIn(4)) {
		held.parked[req.Replica] = req
	} else {
		held.sendBatches(req)
	}
}

func (r *replica) wakeFetches() {
	for id, req := range r.parked {
		if req != nil {
			r.parked[id] = nil
			r.later(0, func() { // by when the event has made all its writes
				if r.leader != nil && r.leader.Epoch() == req.leaderEpoch {
					r.sendBatches(req)
				}
			})
		}
	}
}

func (r *replica) sendBatches(req *fetchRequest) {
	if req.Offset < r.log.StartOffset() {
		r.answerFetch(req, fetchResponse{isOutOfRange: true, startOffset: r.log.StartOffset()})
		return
	}
	batches, _ := r.read(req.Offset, r.log.EndOffset(), pick(r.world, 1, 1<<10, 1<<20, 1<<20))
	r.answerFetch(req, fetchResponse{batches: batches, highWatermark: r.log.HighWatermark(), startOffset: r.log.StartOffset()})
}

func (r *replica) read(offset, limit int64, maxBytes int) (batches []byte, next int64) {
	found, err := r.log.Read(commitlog.ReadRequest{Offset: offset, Limit: limit, MaxBytes: maxBytes, AtLeastOne: true})
	r.must(err)
	batches, err = found.AppendTo(nil)
	r.must(err)
	return batches, found.NextOffset()
}

// eachBatch visits the batches of a stretch of the log.
func (r *replica) eachBatch(offset, limit int64, visit func(batch.Batch)) {
	for offset < limit {
		var rest []byte
		if rest, offset = r.read(offset, limit, 1<<20); len(rest) == 0 {
			return
		}
		for len(rest) > 0 {
			b, after, err := batch.Next(rest)
			r.must(err)
			visit(b)
			rest = after
		}
	}
}

func (r *run) answerFetch(req *fetchRequest, resp fetchResponse) {
	r.send(r.id, req.Replica, func() { req.from.do(func() { req.from.receive(req, resp) }) })
}

func (r *replica) receive(req *fetchRequest, resp fetchResponse) {
	isCurrent := func() bool {
		return r.isHeld() && r.described.LeaderEpoch == req.leaderEpoch && r.log.EndOffset() == req.Offset && r.log.LastEpoch() == req.lastEpoch
	}
	switch {
	case !isCurrent():
	case resp.isRefused:
		r.later(r.within(fetchBackoff), func() {
			if isCurrent() && r.fetchedAt.Equal(req.sentAt) {
				r.fetch()
			}
		})
	case resp.isOutOfRange:
		r.reset(resp.startOffset)
		r.fetch()
	case resp.diverges:
		r.truncate(isr.TruncationPoint(r.log, resp.divergence))
		r.fetch()
	default:
		r.must(r.log.AppendStamped(resp.batches, r.now))
		r.commitUpTo(min(resp.highWatermark, r.log.EndOffset()))
		r.must(r.log.AdvanceStart(min(resp.startOffset, r.log.HighWatermark())))
		if len(resp.batches) > 0 || r.fetchedAt.Equal(req.sentAt) {
			r.fetch()
		}
	}
}

func (r *replica) reset(offset int64) {
	r.note("%v: broker %d begins again at %d", r.partition, r.id, offset)
	r.must(r.log.Reset(offset))
	r.Counts[Resets]++
	r.partition.forgetBelow(offset)
	r.partition.hasChanged = true
}

func (r *replica) truncate(offset int64) {
	if offset < r.log.StartOffset() {
		r.reset(offset)
		return
	}
	r.note("%v: broker %d truncates from %d to %d", r.partition, r.id, r.log.EndOffset(), offset)
	r.must(r.log.Truncate(offset))
	r.Counts[Truncations]++
	r.partition.hasChanged = true
}
