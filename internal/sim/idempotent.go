package sim

import (
	"encoding/binary"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
)

const maxInFlight = 5

// newBatch returns a write of one or two records, whose key and value are its number.
func (w *world) newBatch(from batch.Producer, t *transaction) *write {
	wr := w.newWrite(t)
	name := binary.BigEndian.AppendUint64(nil, uint64(wr.number))
	record := batch.Record{Timestamp: w.now.UnixMilli(), Key: name, Value: name}
	var err error
	wr.batch, err = batch.Build(nil, from, batch.None, []batch.Record{record, record}[:1+w.random.IntN(2)])
	w.must(err)
	return wr
}

func produce(wr *write) handler[int64] {
	return func(r *replica, reply func(int64, error)) { r.produce(wr, reply) }
}

// produceIdempotently writes to one partition, with several batches in flight, and retries each until it is stored.
func produceIdempotently(c *client) {
	p, from := pick(c.world, c.data...), batch.Producer{ID: c.newProducerID()}
	var unanswered []*write
	for isKnown := false; c.isWanted() && !c.falter(); c.rest() {
		for n := 1 + c.random.IntN(3); n > 0 && len(unanswered) < maxInFlight; n-- {
			wr := c.newBatch(from, nil)
			from.BaseSequence, unanswered = from.BaseSequence+wr.batch.Count(), append(unanswered, wr)
		}
		if c.oneIn(3) { // with acks=1 and no producer id, as another program would
			request(c.world, c.routeTo(p), produce(c.newBatch(batch.NoProducer, nil)), func(int64, error) {})
		}
		errs := c.pipeline(p, unanswered)
		if errs[0] != nil && !isTransient(errs[0]) {
			// A log takes any first batch of a producer that it may have forgotten, which shuts out those before.
			if isKnown {
				c.checkRefusal(p, unanswered[0], errs[0])
			}
			return
		}
		for ; len(errs) > 0 && errs[0] == nil; errs = errs[1:] {
			unanswered, isKnown = unanswered[1:], true
			c.seat.successes++
		}
		if len(errs) > 0 {
			c.backOff()
		}
	}
}

// pipeline sends the batches at once, and waits for all of them.
func (c *client) pipeline(p *partition, writes []*write) []error {
	errs, left := make([]error, len(writes)), len(writes)
	for i, wr := range writes {
		c.after(c.plan.latency*2/3*time.Duration(i), func() {
			request(c.world, c.routeTo(p), produce(wr), func(offset int64, err error) {
				if errs[i] = err; err == nil {
					c.checkAcknowledged(p, wr, offset)
				}
				if left--; left == 0 {
					c.resume()
				}
			})
		})
	}
	c.park()
	return errs
}
