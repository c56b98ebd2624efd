package link

import (
	"errors"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
)

// This file holds what a copy knows of how far it is behind its source, and since when.

// lastHeard returns when the source last said all that there is to say of the partition.
func (p *partitionCopy) lastHeard() time.Time {
	if p.trouble == nil && p.loop != nil {
		if heard := time.UnixMilli(p.loop.heardMs.Load()); heard.After(p.heardAt) {
			return heard
		}
	}
	return p.heardAt
}

// observe takes in the source's high watermark.
func (p *partitionCopy) observe(sourceEnd int64) {
	now, end := time.Now(), p.partition.Log().EndOffset()
	switch {
	case end >= sourceEnd:
		p.wholeAt, p.nextAt = now, time.Time{}
	case p.nextAt.IsZero():
		if heard := p.lastHeard(); heard.After(p.wholeAt) {
			p.wholeAt = heard
		}
		p.nextAt, p.nextEnd = now, sourceEnd
	case end >= p.nextEnd:
		p.wholeAt, p.nextAt, p.nextEnd = p.nextAt, now, sourceEnd
	}
	p.sourceEnd = sourceEnd
	if end >= sourceEnd || !p.copier.link().Paused {
		p.heardAt = now
	}
}

// checkTombstones warns when batches come cleaned after the copy was out of touch, or behind, for as long as a tombstone
// lasts. A primary keeps them for its standby.
func (p *partitionCopy) checkTombstones(end int64, batches []byte) {
	policy, log := p.partition.Policy(), p.partition.Log()
	if !policy.Compacts || log.StartOffset() == end || p.warning != "" || p.copier.started.Pair != nil {
		return
	}
	since := p.lastHeard()
	if isBehind := !p.nextAt.IsZero(); isBehind && p.wholeAt.Before(since) {
		since = p.wholeAt
	}
	if since.IsZero() { // what came after the newest record may have been written at once
		newest, _, _ := log.MaxTimestamp(end)
		since = time.UnixMilli(newest.Timestamp)
	}
	if time.Since(since) <= policy.Compaction.DeleteRetention {
		return
	}
	for b, rest, err := batch.Next(batches); err == nil; b, rest, err = batch.Next(rest) {
		if b.BaseOffset() > end || b.Count() <= b.LastOffsetDelta() {
			p.warning = "the link was down or behind for longer than delete.retention.ms, and may have missed tombstones, so deleted keys may live on here. " +
				"Delete this topic to have it copied afresh"
			p.copier.Logger.Warn("a mirror may have missed tombstones", "link", p.copier.started.Name, "partition", p.partition.Name().String())
			return
		}
		end = b.LastOffset() + 1
	}
}

// silenceLimit is how long a loop may go without a reply before its partitions count as out of touch.
const silenceLimit = 4 * fetchWait

func (p *partitionCopy) status(now time.Time) admin.MirrorPartition {
	p.mu.Lock()
	defer p.mu.Unlock()
	end := p.partition.Log().HighWatermark()
	s := admin.MirrorPartition{Partition: p.original.Partition, EndOffset: end, SourceEndOffset: p.sourceEnd, Warning: p.warning}
	whole := p.wholeAt
	if heard := p.lastHeard(); p.nextAt.IsZero() && heard.After(whole) {
		whole = heard
	}
	if s.LagRecords = max(0, p.sourceEnd-end); !p.nextAt.IsZero() || now.Sub(whole) > silenceLimit {
		s.LagSeconds = now.Sub(whole).Round(time.Millisecond).Seconds()
	}
	trouble := p.trouble
	if _, isHalt := errors.AsType[*halt](trouble); isHalt {
		s.Halted = trouble.Error()
		return s
	}
	if p.loop != nil && p.loop.failure.Load() != nil {
		trouble = *p.loop.failure.Load()
	}
	if trouble != nil && !p.copier.link().Paused {
		s.Problem = trouble.Error()
	}
	return s
}
