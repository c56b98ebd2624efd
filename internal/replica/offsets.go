package replica

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/isr"
)

// The timestamps that ListOffsets gives a meaning of their own.
const (
	Latest        = -1
	Earliest      = -2
	MaxTimestamp  = -3
	EarliestLocal = -4
	// These two ask about tiered storage. There is none, so they find nothing.
	LatestTiered          = -5
	EarliestPendingUpload = -6
)

// Visibility is how much of a log a reader may see.
type Visibility int8

const (
	// SeeReplicated ends at the high watermark: a consumer with read_uncommitted.
	SeeReplicated Visibility = iota
	// SeeStable ends at the last stable offset: a consumer with read_committed.
	SeeStable
	// SeeAll ends at the log end: a follower.
	SeeAll
)

func (p *Partition) visibleEnd(visibility Visibility) int64 {
	switch visibility {
	case SeeAll:
		return p.log.EndOffset()
	case SeeStable:
		return p.log.LastStableOffset()
	default:
		return p.log.HighWatermark()
	}
}

// OffsetQuery is one partition of a ListOffsets request.
type OffsetQuery struct {
	Timestamp   int64
	LeaderEpoch int32
	Visibility  Visibility
	// AnyReplica lets a follower answer, for debugging.
	AnyReplica bool
}

// NoOffset is the answer where no record matches.
var NoOffset = commitlog.Timed{Offset: -1, Timestamp: -1, LeaderEpoch: -1}

// ListOffset finds an offset by time.
func (p *Partition) ListOffset(query OffsetQuery) (commitlog.Timed, error) {
	end, isSettled, err := p.queryEnd(query)
	if err != nil {
		return NoOffset, err
	}
	var found commitlog.Timed
	var ok bool
	switch query.Timestamp {
	case Earliest, EarliestLocal:
		found = commitlog.Timed{Offset: p.log.StartOffset(), Timestamp: -1, LeaderEpoch: end.LeaderEpoch}
		if found.Offset < p.log.EndOffset() {
			found.LeaderEpoch = p.log.EpochAt(found.Offset)
		}
		return found, nil
	case LatestTiered, EarliestPendingUpload:
		return NoOffset, nil
	case Latest:
		found, ok = end, isSettled
	case MaxTimestamp:
		found, ok, err = p.log.MaxTimestamp(end.Offset)
	default:
		found, ok, err = p.log.OffsetForTime(query.Timestamp, end.Offset)
	}
	switch {
	case err != nil:
		return NoOffset, err
	case ok:
		return found, nil
	case !isSettled:
		return NoOffset, kerr.OffsetNotAvailable
	}
	return NoOffset, nil
}

// queryEnd returns the end of what the query may see. A new leader's end is not settled while it may be lower
// than one that its predecessor gave out.
func (p *Partition) queryEnd(query OffsetQuery) (end commitlog.Timed, isSettled bool, err error) {
	p.mu.Lock()
	defer p.unlock()
	if query.AnyReplica {
		err = p.checkEpoch(query.LeaderEpoch)
	} else {
		err = p.checkLeader(query.LeaderEpoch)
	}
	if err = cmp.Or(p.checkRead(), err); err != nil {
		return NoOffset, false, err
	}
	isSettled = query.Visibility == SeeAll || p.leader == nil || p.log.HighWatermark() >= p.leader.Began()
	return commitlog.Timed{Offset: p.visibleEnd(query.Visibility), Timestamp: -1, LeaderEpoch: p.leaderEpoch}, isSettled, nil
}

// EndOfEpoch answers OffsetForLeaderEpoch: where the log's largest epoch that is not above the given one ends.
func (p *Partition) EndOfEpoch(epoch, currentLeaderEpoch int32) (isr.EpochEnd, error) {
	p.mu.Lock()
	defer p.unlock()
	undefined := isr.EpochEnd{Epoch: -1, EndOffset: -1}
	if err := cmp.Or(p.checkRead(), p.checkLeader(currentLeaderEpoch)); err != nil {
		return undefined, err
	}
	switch {
	case epoch == -1 || epoch > p.leaderEpoch:
		return undefined, nil
	case epoch == p.leaderEpoch:
		// The log's history has this epoch only once something is written in it.
		return isr.EpochEnd{Epoch: epoch, EndOffset: p.log.EndOffset()}, nil
	}
	return isr.EndOfEpoch(p.log, epoch), nil
}

// markerSearchBatches bounds the search for a record among transaction markers and emptied batches.
const markerSearchBatches = 64

// TimeAt returns the timestamp of the first committed record at or after an offset, if there is one with a time.
func (p *Partition) TimeAt(offset int64) (at time.Time, ok bool) {
	offset, limit := max(offset, p.log.StartOffset()), p.log.HighWatermark()
	for i := 0; i < markerSearchBatches && offset < limit && !ok; i++ {
		found, err := p.log.Read(commitlog.ReadRequest{Offset: offset, Limit: limit, AtLeastOne: true})
		if err != nil || found.Size() == 0 {
			return at, false
		}
		stored, err := found.AppendTo(nil)
		if err != nil {
			return at, false
		}
		if b, _, err := batch.Next(stored); err == nil && !b.IsControl() {
			_ = b.Records(func(r *batch.Record) error { // a damaged batch is the scrub's to report
				if !ok && r.Offset >= offset && r.Timestamp >= 0 {
					at, ok = time.UnixMilli(r.Timestamp), true
				}
				return nil
			})
		}
		offset = found.NextOffset()
	}
	return at, ok
}
