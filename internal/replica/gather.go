package replica

import (
	"time"

	"github.com/klamm-io/klamm/internal/batch"
)

const (
	// maxGatheredBatchBytes is about where copying a batch twice costs as much as the write that it saves.
	maxGatheredBatchBytes = 8 << 10
	maxGatheredBytes      = 512 << 10
)

// Gathering holds the small batches of several requests, so that those of one partition can share a write. Each gets the
// outcome that it would have had from Produce. The zero value is empty.
type Gathering struct {
	copies  []byte
	batches []gathered
	last    map[*Partition]int // its place in batches

	run    []*gathered
	joined []byte
}

type gathered struct {
	partition *Partition // nil once it is stored
	produce   Produce
	next      int // the place of the partition's next, or 0
	admitted  batch.Batch
	produced  Produced
	err       error
}

// IsWorthGathering reports whether a request of that size, with that largest batch, can gain from a Gathering.
func IsWorthGathering(requestBytes, largestBatchBytes int) bool {
	return requestBytes <= maxGatheredBytes/2 && largestBatchBytes <= maxGatheredBatchBytes
}

// HasRoom reports whether a request of that size fits.
func (g *Gathering) HasRoom(requestBytes int) bool {
	return len(g.copies)+requestBytes <= maxGatheredBytes
}

// Add takes a copy of the records.
func (g *Gathering) Add(p *Partition, produce Produce) {
	if g.last == nil {
		g.last = map[*Partition]int{}
	}
	from := len(g.copies)
	g.copies = append(g.copies, produce.Records...)
	produce.Records = g.copies[from:len(g.copies):len(g.copies)]
	if last, ok := g.last[p]; ok {
		g.batches[last].next = len(g.batches)
	}
	g.last[p] = len(g.batches)
	g.batches = append(g.batches, gathered{partition: p, produce: produce})
}

// Append stores the batches, reports on each by the order in which they were added, and leaves the Gathering empty.
func (g *Gathering) Append(now time.Time, report func(i int, produced Produced, err error)) {
	for i := range g.batches {
		first := &g.batches[i]
		if first.partition != nil {
			g.appendFrom(first, now)
		}
		report(i, first.produced, first.err)
	}
	clear(g.batches)
	clear(g.last)
	g.copies, g.batches = g.copies[:0], g.batches[:0]
}

// appendFrom stores all of one partition's batches, in runs that continue each other.
func (g *Gathering) appendFrom(b *gathered, now time.Time) {
	for p := b.partition; ; b = &g.batches[b.next] {
		b.admitted, b.err = p.admit(b.produce, now)
		b.partition = nil
		if len(g.run) > 0 && !b.continues(g.run[len(g.run)-1]) {
			g.appendRun(p, now)
		}
		if g.run = append(g.run, b); b.next == 0 {
			g.appendRun(p, now)
			return
		}
	}
}

// continues leaves out a batch that has grown in being encoded again, which bounds a run's memory.
func (b *gathered) continues(previous *gathered) bool {
	return b.err == nil && previous.err == nil && b.produce.Acks == previous.produce.Acks &&
		len(b.admitted) <= len(b.produce.Records) && b.admitted.Continues(previous.admitted) &&
		b.admitted.IsLogAppendTime() == previous.admitted.IsLogAppendTime()
}

func (g *Gathering) appendRun(p *Partition, now time.Time) {
	isStored := len(g.run) > 1 && g.appendJoined(p, now)
	for _, b := range g.run {
		if !isStored {
			b.produced, b.err = p.store(b.admitted, b.err, b.produce, now)
		}
		b.admitted = nil
	}
	g.run = g.run[:0]
}

// appendJoined stores the whole run or nothing. After a refusal or a retry, each batch needs an answer of its own.
func (g *Gathering) appendJoined(p *Partition, now time.Time) (isStored bool) {
	g.joined = g.joined[:0]
	for _, b := range g.run {
		g.joined = append(g.joined, b.admitted...)
	}
	whole, err := p.store(g.joined, nil, g.run[0].produce, now)
	if err != nil || whole.isRetry {
		return false
	}
	for _, b := range g.run {
		b.produced = whole
		b.produced.EndOffset = whole.FirstOffset + int64(b.admitted.Count())
		whole.FirstOffset = b.produced.EndOffset
	}
	return true
}
